package loader

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/text/unicode/norm"
)

// An alphabet says which characters a collation takes for equal. A nil one has no such pair.
type alphabet struct {
	plain    map[rune]string // what stands for a character, unless it does itself: a for Á, ss for ß
	variants map[rune][]rune // the characters that one stands for, itself first
	// composes says that a letter and its accent equal the accented letter.
	composes bool
	// oneEmoji says that all characters beyond U+FFFF are equal.
	oneEmoji bool
	hash     uint64
}

// The alphabets of SQLite's NOCASE, and of lower() and citext.
var (
	caselessASCII = sync.OnceValue(func() *alphabet { return caselessUpTo(unicode.MaxASCII) })
	caseless      = sync.OnceValue(func() *alphabet { return caselessUpTo(0x1FFFF) })
)

func caselessUpTo(last rune) *alphabet {
	weights := map[rune]string{}
	for r := range last + 1 {
		if lower := unicode.ToLower(r); lower != r {
			weights[r], weights[lower] = string(lower), string(lower)
		}
	}
	return newAlphabet(weights)
}

// newAlphabet takes each character's weight. Texts are equal if their weights, end to end, are.
func newAlphabet(weights map[rune]string) *alphabet {
	classes, odd := map[string][]rune{}, make(map[rune]int, len(weights))
	for r, weight := range weights {
		classes[weight] = append(classes[weight], r)
		odd[r] = oddness(r, weights)
	}
	for _, class := range classes {
		slices.SortFunc(class, func(a, b rune) int { return cmp.Or(odd[a]-odd[b], int(a-b)) })
	}
	a := &alphabet{plain: map[rune]string{}, variants: map[rune][]rune{}}
	for weight, class := range classes {
		plain := plainest(weight, classes)
		if plain == string(class[0]) && len(class) > 1 {
			a.variants[class[0]] = class
		}
		for _, r := range class {
			if plain != string(r) {
				a.plain[r] = plain
				a.hash += xxhash.Sum64(fmt.Append(nil, r, plain))
			}
		}
	}
	return a
}

// oddness ranks equal characters, so that a key is in lower case and has no accents.
func oddness(r rune, weights map[rune]string) (n int) {
	if r > unicode.MaxASCII {
		n += 8
	}
	if unicode.IsMark(r) {
		n += 4
	}
	if base, _ := utf8.DecodeRuneInString(norm.NFKD.String(string(r))); base != r && weights[base] == weights[r] {
		n += 2
	}
	if unicode.ToLower(unicode.ToUpper(r)) != r {
		n++
	}
	return n
}

// plainest returns the text that stands for the characters of one weight.
func plainest(weight string, classes map[string][]rune) string {
	if strings.Trim(weight, "\x00") == "" {
		return ""
	}
	for cut := 1; cut < len(weight); cut++ {
		if head := classes[weight[:cut]]; head != nil {
			// Where accents count, é must not become e and a combining accent.
			if tail := plainest(weight[cut:], classes); tail != "" && !strings.ContainsFunc(tail, unicode.IsMark) {
				return string(head[0]) + tail
			}
		}
	}
	if class := classes[weight]; class != nil {
		return string(class[0])
	}
	return ""
}

func (a *alphabet) id() uint64 {
	if a == nil {
		return 0
	}
	return a.hash
}

func (a *alphabet) ignoresCase() bool { return a != nil && a.fold("A") == a.fold("a") }

// fold gives equal texts one spelling.
func (a *alphabet) fold(text string) string {
	if a.composes {
		text = norm.NFC.String(text)
	}
	folded := make([]byte, 0, len(text))
	for _, r := range text {
		if a.oneEmoji && r > 0xFFFF {
			r = utf8.RuneError
		}
		if plain, ok := a.plain[r]; ok {
			folded = append(folded, plain...)
		} else {
			folded = utf8.AppendRune(folded, r)
		}
	}
	return string(folded)
}

// variant looks for a text that equals folded and suits q's regex, such as AB-cd for ab-cd.
func (a *alphabet) variant(q *param, folded string) (string, bool) {
	const maxLen = 1024 // the work grows as its square
	if a == nil || q.regex == nil || len(folded) > maxLen {
		return "", false
	}
	if upper := strings.ToUpper(folded); q.admits(upper) && a.fold(upper) == folded {
		return upper, true
	}
	type path struct {
		at   position
		text string
	}
	var paths []path
	reach := func(from position, text string) {
		for _, at := range q.automaton.closure(from) {
			if !slices.ContainsFunc(paths, func(p path) bool { return p.at == at }) {
				paths = append(paths, path{at, text})
			}
		}
	}
	reach(q.automaton.start(0), "")
	for _, r := range folded {
		variants, before := a.variants[r], paths
		if paths = nil; variants == nil {
			variants = []rune{r}
		}
		for _, p := range before {
			accepted := func(v rune) bool { return !q.automaton.ended(p.at) && q.automaton.accepts(p.at, v) }
			if i := slices.IndexFunc(variants, accepted); i >= 0 {
				reach(q.automaton.after(p.at), p.text+string(variants[i]))
			}
		}
	}
	for _, p := range paths {
		if q.automaton.ended(p.at) {
			return q.first(p.text)
		}
	}
	return "", false
}
