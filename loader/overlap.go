package loader

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// overlap looks for a key that both patterns match, by walking their automata
// in step. It errs towards finding one: it does not model max_len or a regex's
// assertions, and compares min and max only between patterns of one shape.
func overlap(a, b *pattern) (example string, found bool) {
	if literalsDiffer(a, b) || disjointRanges(a, b) {
		return "", false
	}
	type pair struct{ a, b position }
	type visit struct {
		pair
		key string
	}
	left, right := newAutomaton(a), newAutomaton(b)
	seen := map[pair]bool{}
	var queue []visit
	reach := func(from pair, key string) {
		inRight := right.closure(from.b)
		for _, x := range left.closure(from.a) {
			for _, y := range inRight {
				if next := (pair{x, y}); !seen[next] {
					seen[next] = true
					queue = append(queue, visit{next, key})
				}
			}
		}
	}
	reach(pair{left.start(0), right.start(0)}, "")
	for ; len(queue) > 0; queue = queue[1:] {
		v := queue[0]
		if left.ended(v.a) || right.ended(v.b) {
			if left.ended(v.a) && right.ended(v.b) {
				return v.key, true
			}
			continue
		}
		// Two sets of ranges meet only if one holds a lower bound of the other.
		for _, r := range slices.Concat([]rune{'1', 'a'}, left.lowerBounds(v.a), right.lowerBounds(v.b), []rune{0, 1, '\n' + 1}) {
			if left.accepts(v.a, r) && right.accepts(v.b, r) {
				reach(pair{left.after(v.a), right.after(v.b)}, v.key+string(r))
				break
			}
		}
	}
	return "", false
}

// literalsDiffer reports whether the patterns want different text in the same
// place. That decides most pairs, at a small part of the automata's cost.
func literalsDiffer(a, b *pattern) bool {
	if x, y := a.ending(), b.ending(); !strings.HasSuffix(x, y) && !strings.HasSuffix(y, x) {
		return true
	}
	x, y := a.prefix, b.prefix
	for i := 0; x == y && i < min(len(a.params), len(b.params)); i++ {
		p, q := &a.params[i], &b.params[i]
		if p.last || q.last || p.typ != q.typ || p.suffix[0] != q.suffix[0] || p.suffix[0] >= utf8.RuneSelf {
			return false // the two parameters may end in different places
		}
		x, y = p.suffix, q.suffix
	}
	return !strings.HasPrefix(x, y) && !strings.HasPrefix(y, x)
}

// ending is the literal text that all of the pattern's keys end with.
func (p *pattern) ending() string {
	if len(p.params) == 0 {
		return p.prefix
	}
	return p.params[len(p.params)-1].suffix
}

// disjointRanges reports whether the patterns split keys alike, and some
// integer parameter has no value that suits both.
func disjointRanges(a, b *pattern) bool {
	sameShape := a.prefix == b.prefix && slices.EqualFunc(a.params, b.params, func(x, y param) bool {
		return x.typ == y.typ && x.suffix == y.suffix
	})
	if !sameShape {
		return false
	}
	for i, x := range a.params {
		if y := b.params[i]; x.max < y.min || y.max < x.min {
			return true
		}
	}
	return false
}

// An automaton is a pattern's literals and parameters, in order, as regexp programs.
type automaton []piece

type piece struct {
	prog *syntax.Prog
	stop rune // a character that the piece cannot hold, or -1
}

type position struct {
	piece int
	pc    uint32
}

var typeSyntax = map[paramType]string{
	typeInt:  `0|-?[1-9][0-9]{0,18}`,
	typeUUID: `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`,
	typeText: `(?s).+`,
}

func newAutomaton(p *pattern) automaton {
	m := automaton{newPiece(regexp.QuoteMeta(p.prefix), -1)}
	for i, q := range p.params {
		expr, stop := typeSyntax[q.typ], rune(-1)
		if q.typ == typeText && q.regex != nil {
			expr = q.regex.String()
		}
		if q.typ == typeText && i < len(p.params)-1 {
			stop, _ = utf8.DecodeRuneInString(q.suffix)
		}
		m = append(m, newPiece(expr, stop), newPiece(regexp.QuoteMeta(q.suffix), -1))
	}
	return m
}

// newPiece takes an expression that is known to compile.
func newPiece(expr string, stop rune) piece {
	parsed, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		panic(err)
	}
	prog, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		panic(err)
	}
	return piece{prog, stop}
}

func (m automaton) start(piece int) position {
	if piece == len(m) {
		return position{piece: piece}
	}
	return position{piece, uint32(m[piece].prog.Start)}
}

func (m automaton) ended(at position) bool        { return at.piece == len(m) }
func (m automaton) inst(at position) *syntax.Inst { return &m[at.piece].prog.Inst[at.pc] }
func (m automaton) after(at position) position    { return position{at.piece, m.inst(at).Out} }

func (m automaton) accepts(at position, r rune) bool {
	return r != m[at.piece].stop && m.inst(at).MatchRune(r)
}

func (m automaton) lowerBounds(at position) []rune {
	runes := m.inst(at).Rune
	bounds := []rune{m[at.piece].stop + 1}
	for i := 0; i < len(runes); i += 2 {
		bounds = append(bounds, runes[i])
	}
	if len(runes) == 1 { // one letter, perhaps in any case
		for r := unicode.SimpleFold(runes[0]); r != runes[0]; r = unicode.SimpleFold(r) {
			bounds = append(bounds, r)
		}
	}
	return bounds
}

// closure lists the positions that read a character or end the key, and that
// can be reached from a position without reading one.
func (m automaton) closure(from position) []position {
	var found []position
	seen := map[position]bool{}
	var walk func(position)
	walk = func(at position) {
		if seen[at] {
			return
		}
		seen[at] = true
		if m.ended(at) {
			found = append(found, at)
			return
		}
		switch inst := m.inst(at); inst.Op {
		case syntax.InstMatch:
			walk(m.start(at.piece + 1))
		case syntax.InstAlt, syntax.InstAltMatch:
			walk(m.after(at))
			walk(position{at.piece, inst.Arg})
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			walk(m.after(at))
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			found = append(found, at)
		case syntax.InstFail:
		}
	}
	walk(from)
	return found
}
