package acl

import (
	"strings"

	"tiercache/internal/glob"
)

// Pattern is a glob of keys.
type Pattern struct {
	glob string
	// prefix is the text before the first special character, and onlyPrefix says that just a * follows.
	prefix     string
	onlyPrefix bool
}

func newPattern(text string) Pattern {
	prefix := text
	if at := strings.IndexAny(text, `*?[\`); at >= 0 {
		prefix = text[:at]
	}
	return Pattern{text, prefix, text == prefix+"*"}
}

func (p *Pattern) matches(name string) bool {
	return strings.HasPrefix(name, p.prefix) && (p.onlyPrefix || glob.Match(p.glob[len(p.prefix):], name[len(p.prefix):]))
}

// covers is true only if p matches every key that the other glob does.
func (p *Pattern) covers(other string) bool {
	return other == p.glob || p.onlyPrefix && strings.HasPrefix(other, p.prefix)
}

// Patterns is the keys that any of them matches.
type Patterns []Pattern

// Match is on the hit path.
func (patterns Patterns) Match(name string) bool {
	for i := range patterns {
		if patterns[i].matches(name) {
			return true
		}
	}
	return false
}
