package loader

import (
	"strings"
	"unicode/utf8"
)

// longestAffix bounds the work of MayMatch.
const longestAffix = 256

// MayMatch is false only if no key of the loader is prefix, then some text, then suffix.
func (l *Loader) MayMatch(prefix, suffix string) bool {
	own := l.pattern.prefix
	switch {
	case !strings.HasPrefix(prefix, own) && !strings.HasPrefix(own, prefix):
		return false
	case len(prefix) > longestAffix || len(suffix) > longestAffix || !utf8.ValidString(prefix) || !utf8.ValidString(suffix):
		return true
	}
	_, found := overlap(l.pattern, &pattern{prefix: prefix, params: []param{{typ: typeText, suffix: suffix}}})
	if !found {
		_, found = overlap(l.pattern, &pattern{prefix: prefix + suffix})
	}
	return found
}
