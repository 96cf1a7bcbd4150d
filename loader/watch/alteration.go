package watch

import (
	"slices"
	"strings"
)

// alteration is what an ALTER TABLE does, if it keeps every row and changes no column that it does not name.
type alteration struct {
	// words are those of its clauses that drop, rename or redefine a column.
	words []string
	// moves says that a column may have another place afterwards.
	moves bool
}

func (a alteration) mentions(column string) bool {
	return slices.Contains(a.words, strings.ToLower(column))
}

// alteration reports false for any other statement, and for one that it is not sure of.
func (s statement) alteration() (a alteration, understood bool) {
	if s.begins("alter", "online", "table") {
		s = s[1:]
	} else if !s.begins("alter", "table") {
		return a, false
	}
	if s = s[2:]; s.begins("if", "exists") {
		s = s[2:]
	}
	if len(s) > 2 && s[1] == "." {
		s = s[2:]
	}
	if len(s) == 0 {
		return a, false
	}
	for _, clause := range s[1:].clauses() {
		if !a.add(clause) {
			return alteration{}, false
		}
	}
	return a, true
}

// clauses splits at the commas that are outside parentheses.
func (s statement) clauses() (clauses []statement) {
	start, depth := 0, 0
	for i, word := range s {
		switch {
		case word == "(":
			depth++
		case word == ")":
			depth--
		case word == "," && depth <= 0:
			clauses, start = append(clauses, s[start:i]), i+1
		}
	}
	return append(clauses, s[start:])
}

// harmlessOptions gives the number of words of each, strings aside. With more, another option follows.
var harmlessOptions = map[string]int{"algorithm": 2, "lock": 2, "auto_increment": 2, "comment": 1, "force": 1, "disable": 2, "enable": 2}

func (a *alteration) add(clause statement) (understood bool) {
	if len(clause) == 0 {
		return false
	}
	verb, object := clause[0], ""
	if len(clause) > 1 {
		object = clause[1]
	}
	ofIndex := len(clause) > 2 && slices.Contains([]string{"index", "key", "foreign", "constraint", "check", "primary"}, object)
	switch {
	case object == "system", object == "period", object == "partition" && verb != "add":
		return false
	case harmlessOptions[verb] == len(clause), slices.Equal(clause, statement{"engine", "innodb"}), ofIndex && (verb == "drop" || verb == "rename"):
		return true
	case verb == "drop", verb == "modify", verb == "change", verb == "alter", clause.begins("rename", "column"):
		a.words = append(a.words, clause...)
	case verb != "add":
		return false
	}
	a.moves = a.moves || verb == "drop" || clause.has("first") || clause.has("after")
	return true
}
