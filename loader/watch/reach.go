package watch

import (
	"slices"
	"strings"
)

// statusWidths gives, by their codes, the sizes of the status variables that MySQL writes before the list of schemas.
var statusWidths = map[byte]int{0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4}

// statusTexts is the same for those that consist of so many texts, each after its length.
var statusTexts = map[byte]int{5: 1, 6: 1, 11: 2}

// schemasReached reads from a statement's status variables the schemas of all the tables that it
// used, through views, triggers and functions too. It returns nil if the server does not say, as MariaDB never does.
func schemasReached(status []byte) []string {
	const schemaList, tooMany = 12, 254
	for len(status) > 1 {
		code, rest := status[0], status[1:]
		if code == schemaList {
			names := strings.Split(string(rest[1:]), "\x00")
			if count := int(rest[0]); count != tooMany && count > 0 && count < len(names) && !slices.Contains(names[:count], "") {
				return names[:count]
			}
			return nil
		}
		width := statusWidths[code]
		for range statusTexts[code] {
			if width < len(rest) {
				width += 1 + int(rest[width])
			}
		}
		if width == 0 || width > len(rest) {
			return nil
		}
		status = rest[width:]
	}
	return nil
}

// purgeReached deals with a change that was logged as a statement. A user with SELECT cannot
// see triggers, so any watched table counts as changed unless the server rules out its schema.
func (b *binlog) purgeReached(status []byte) {
	server, schemas := b.source.server.Load(), schemasReached(status)
	reached := func(schema string) bool {
		return schemas == nil || slices.ContainsFunc(schemas, func(s string) bool { return strings.EqualFold(s, schema) })
	}
	for _, table := range server.tables {
		if reached(table.schema) {
			b.changes.purge(table.rules, purgeIndirect)
		}
	}
	for _, c := range server.cascades {
		if reached(c.schema) {
			b.changes.purge(c.rules, purgeIndirect)
		}
	}
}
