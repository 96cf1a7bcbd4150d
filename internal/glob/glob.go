// Package glob matches keys against Redis's patterns, as KEYS does: bytes, not
// runes, with no special meaning for '/'.
package glob

import "strings"

// Match reports whether name fits pattern, in time bounded by the product of their lengths.
func Match(pattern, name string) bool {
	p, n := 0, 0
	afterStar, starEnd := -1, 0
	for n < len(name) {
		if p < len(pattern) && pattern[p] == '*' {
			p++
			afterStar, starEnd = p, n
			continue
		}
		if width, ok := matchByte(pattern[p:], name[n]); ok {
			p, n = p+width, n+1
			continue
		}
		if afterStar < 0 {
			return false
		}
		starEnd++ // only the last star ever needs to take more
		p, n = afterStar, starEnd
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchByte tries the first element of pattern on c, and returns its width.
func matchByte(pattern string, c byte) (width int, ok bool) {
	switch {
	case pattern == "":
		return 0, false
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == c
	case pattern[0] != '[':
		return 1, pattern[0] == c
	}
	i := 1
	negated := i < len(pattern) && pattern[i] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern) && pattern[i] != ']'; i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			ok = ok || pattern[i] == c
		case i+2 < len(pattern) && pattern[i+1] == '-':
			ok = ok || min(pattern[i], pattern[i+2]) <= c && c <= max(pattern[i], pattern[i+2])
			i += 2
		default:
			ok = ok || pattern[i] == c
		}
	}
	return min(i+1, len(pattern)), ok != negated
}

// MayShare is false only if no name that begins with prefix fits pattern.
func MayShare(pattern, prefix string) bool {
	for i := range len(prefix) {
		if strings.HasPrefix(pattern, "*") {
			return true
		}
		width, ok := matchByte(pattern, prefix[i])
		if !ok {
			return false
		}
		pattern = pattern[width:]
	}
	return true
}
