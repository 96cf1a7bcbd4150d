package loader

import (
	"cmp"
	"context"
	"regexp"
	"strings"
)

// textAffinity matches the declared types whose columns do not turn text into numbers.
var textAffinity = regexp.MustCompile(`^$|^ANY$|CHAR|CLOB|TEXT|BLOB`)

// compare goes by the columns' affinities and collations.
func (c *sqliteConn) compare(ctx context.Context, l *Loader) ([]comparison, error) {
	defer c.db.SetInterrupt(c.db.SetInterrupt(ctx))
	all := l.comparisonsOfWording(caselessASCII())
	for _, query := range l.keySources() {
		c.forgetAll() // a statement learns of a migration only when it runs
		s, err := c.prepare(query)
		if err == nil {
			err = l.eachTextColumn(all, s.names, func(i int, w wording) (found comparison, err error) {
				var collation string
				if table := s.ColumnTableName(i); table != "" {
					_, collation, _, _, _, _ = c.db.TableColumnMetadata(s.ColumnDatabaseName(i), table, s.ColumnOriginName(i)) // a table-valued function has none
				}
				switch strings.ToUpper(cmp.Or(w.collation, collation)) {
				case "NOCASE":
					found.letters = caselessASCII()
				case "RTRIM":
					found.padded = true
				}
				if declared := s.declared[i]; strings.Contains(declared, "INT") || !textAffinity.MatchString(declared) {
					found.kind = asNumber
				}
				return found, nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
