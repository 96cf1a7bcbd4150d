package upstream

import (
	"slices"
	"strings"
)

// Which key prefixes Redis reports on. It compares every written key with every
// prefix, and sends each match to each node, so they should be both few and narrow.

const (
	// fewPrefixes is the number past which prefixes that begin alike are joined.
	fewPrefixes = 8
	// mostPrefixes is about where comparing costs Redis as much as reporting every key.
	mostPrefixes  = 32
	longestPrefix = 64
	separators    = ":/"
)

// familyOf guesses the prefix that a key shares with others of its kind: user: for user:7:cart.
func familyOf(name string) string {
	name = name[:min(len(name), longestPrefix)]
	letters := 0
	for i := range len(name) {
		if isDigit(rune(name[i])) && letters >= 3 { // an earlier digit is a version, as in v2:user:7
			name = name[:i]
			break
		}
		if name[i]|0x20-'a' < 26 {
			letters++
		}
	}
	if i := strings.IndexFunc(name, isDigit); i >= 0 && !strings.ContainsAny(name, separators) {
		return name[:max(i, 1)]
	}
	return wholeSegments(name)
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func wholeSegments(text string) string {
	if i := strings.LastIndexAny(text, separators); i >= 0 {
		return text[:i+1]
	}
	return text
}

// cover returns sorted prefixes, none of which begins another, that cover all the given
// ones. Up to exact of them, and in any case a few, are kept as they are.
func cover(prefixes []string, exact int) []string {
	roots := rootsOf(slices.Sorted(slices.Values(prefixes)))
	for len(roots) > max(exact, fewPrefixes) {
		at, shared := 0, ""
		for i := range roots[1:] {
			if common := commonPrefix(roots[i], roots[i+1]); len(common) > len(shared) {
				at, shared = i, common
			}
		}
		if shared == "" && len(roots) <= mostPrefixes {
			break
		}
		roots[at] = wholeSegments(shared)
		slices.Sort(roots)
		roots = rootsOf(roots)
	}
	return roots
}

func rootsOf(sorted []string) []string {
	roots := sorted[:0]
	for _, prefix := range sorted {
		if len(roots) == 0 || !strings.HasPrefix(prefix, roots[len(roots)-1]) {
			roots = append(roots, prefix)
		}
	}
	return roots
}

func commonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}
