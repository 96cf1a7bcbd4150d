package watch

import (
	"regexp"
	"slices"
	"strings"
)

// statement is the words, dots, commas and parentheses of a statement in the binlog, in lower case.
// It is no parser: a name in the wrong role costs a purge, and nothing else.
type statement []string

// A comment that begins /*! is code. Double quotes may hold a name, depending on sql_mode.
var statementToken = regexp.MustCompile(`(?s)/\*M?!\d*|/\*.*?\*/|(?:--\s|#)[^\n]*|'(?:[^'\\]|\\.)*'|` +
	"`((?:[^`]|``)*)`" + `|"((?:[^"\\]|\\.)*)"|([\w$\x{80}-\x{10FFFF}]+|[.,()])`)

func readStatement(text string) statement {
	var s statement
	for _, match := range statementToken.FindAllStringSubmatch(text, -1) {
		if word := strings.ReplaceAll(match[1], "``", "`") + match[2] + match[3]; word != "" {
			s = append(s, strings.ToLower(word))
		}
	}
	if i := slices.Index(s, "for"); i > 0 && s.begins("set", "statement") {
		return s[i+1:]
	}
	return s
}

func (s statement) begins(words ...string) bool {
	return len(s) >= len(words) && slices.Equal(s[:len(words)], words)
}

func (s statement) has(words ...string) bool {
	for i := range s {
		if s[i:].begins(words...) {
			return true
		}
	}
	return false
}

// changesRows includes a query, which is logged only if it calls a function that writes.
func (s statement) changesRows() bool {
	switch {
	case len(s) == 0:
		return false
	case s[0] == "analyze": // MariaDB's runs the statement that follows
		return !s.begins("analyze", "table") && (s.has("insert") || s.has("replace") || s.has("update") || s.has("delete"))
	case s[0] == "create":
		kind := slices.IndexFunc(s[1:], func(word string) bool { return word != "or" && word != "replace" && word != "temporary" })
		return kind >= 0 && s[1+kind] == "table" && s.has("select")
	}
	return slices.Contains([]string{"insert", "replace", "update", "delete", "with", "select", "do"}, s[0])
}

// changesServerTable spots the heartbeats of managed servers. Tables in the schema mysql can have no triggers.
func (s statement) changesServerTable() bool {
	return s.begins("insert", "into", "mysql", ".") || s.begins("delete", "from", "mysql", ".")
}

// effectOn gives the purge that the statement means for a table, if any.
func (s statement) effectOn(currentSchema, schema, table string) purge {
	schema, table = strings.ToLower(schema), strings.ToLower(table)
	if (s.begins("drop", "database") || s.begins("drop", "schema")) && s.has(schema) {
		return purgeEmptied
	}
	if !s.names(strings.ToLower(currentSchema), schema, table) {
		return purge{}
	}
	switch {
	case s.changesRows() && s[0] != "create":
		return purgeStatement
	case s.begins("truncate"), s.begins("rename"), s.begins("drop", "table"), s.begins("drop", "tables"),
		s.begins("create", "or", "replace", "table"), s.begins("alter") && s.has("truncate", "partition"),
		s.begins("alter") && s.has("drop", "partition"), s.begins("alter") && s.has("exchange", "partition"):
		return purgeEmptied
	case s.begins("alter"), s.begins("repair"):
		return purgeAltered
	}
	return purge{}
}

func (s statement) names(currentSchema, schema, table string) bool {
	for i, word := range s {
		in := currentSchema
		if i >= 2 && s[i-1] == "." {
			in = s[i-2]
		}
		if word == table && in == schema {
			return true
		}
	}
	return false
}
