package upstream

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"tiercache/internal/resp"
)

// Catalog is Redis's own account of its commands, modules' included.
type Catalog struct{ commands map[string]*Spec }

// Spec describes one command or subcommand.
type Spec struct {
	// Name is in lower case; a subcommand's is like "object|encoding".
	Name string
	// Arity counts the name too. A negative one is a minimum.
	Arity              int
	ReadOnly, Blocking bool
	Write, NoMulti     bool
	Keys               []KeySpec
	Subcommands        map[string]*Spec
}

// KeySpec locates some of a command's keys, as COMMAND's key specifications do.
type KeySpec struct {
	// The search begins at Index or, with a Keyword, just after it; the keyword
	// is looked for from Index on, or backwards from the end if Index is negative.
	Index   int
	Keyword string
	// From there the keys run to Last, which counts from the end if negative,
	// and covers only a 1/Limit share of what is left. With Counted, the
	// argument at CountAt says how many there are from First on.
	Last, Limit    int
	Counted        bool
	CountAt, First int
	Step           int
}

// Lookup finds a command by its name in lower case.
func (c *Catalog) Lookup(name []byte) *Spec { return c.commands[string(name)] }

// Empty reports that Redis would not list its commands.
func (c *Catalog) Empty() bool { return len(c.commands) == 0 }

func parseCatalog(reply resp.Value) *Catalog { return &Catalog{parseSpecs(reply)} }

func parseSpecs(list resp.Value) map[string]*Spec {
	specs := make(map[string]*Spec)
	for _, command := range list.Elements() {
		fields := command.Elements()
		if len(fields) < 10 {
			continue
		}
		spec := &Spec{Name: strings.ToLower(fields[0].String()), Arity: number(fields[1])}
		for _, flag := range fields[2].Elements() {
			switch flag.String() {
			case "readonly":
				spec.ReadOnly = true
			case "write":
				spec.Write = true
			case "blocking":
				spec.Blocking = true
			case "no_multi":
				spec.NoMulti = true
			}
		}
		for _, keys := range fields[8].Elements() {
			if parsed, ok := parseKeySpec(keys); ok {
				spec.Keys = append(spec.Keys, parsed)
			}
		}
		if len(fields[9].Elements()) > 0 {
			spec.Subcommands = parseSpecs(fields[9])
		}
		specs[spec.Name[strings.IndexByte(spec.Name, '|')+1:]] = spec
	}
	return specs
}

func number(v resp.Value) int {
	n, _ := v.Int()
	return int(n)
}

func parseKeySpec(v resp.Value) (spec KeySpec, ok bool) {
	begin, find := v.Field("begin_search"), v.Field("find_keys")
	switch fields := begin.Field("spec"); begin.Field("type").String() {
	case "index":
		spec.Index = number(fields.Field("index"))
	case "keyword":
		spec.Keyword, spec.Index = fields.Field("keyword").String(), number(fields.Field("startfrom"))
	default:
		return spec, false
	}
	fields := find.Field("spec")
	spec.Step = number(fields.Field("keystep"))
	switch find.Field("type").String() {
	case "range":
		spec.Last, spec.Limit = number(fields.Field("lastkey")), number(fields.Field("limit"))
	case "keynum":
		spec.Counted, spec.CountAt, spec.First = true, number(fields.Field("keynumidx")), number(fields.Field("firstkey"))
	default:
		return spec, false
	}
	return spec, true
}

// Accepts reports whether the command takes this many arguments, its name included.
func (s *Spec) Accepts(args int) bool { return args == s.Arity || s.Arity < 0 && args >= -s.Arity }

// AppendKeys appends the positions in args of the command's keys.
func (s *Spec) AppendKeys(positions []int, args [][]byte) []int {
	for i := range s.Keys {
		first, last := s.Keys[i].span(args, len(args))
		for at := first; at > 0 && at <= min(last, len(args)-1); at += max(s.Keys[i].Step, 1) {
			positions = append(positions, at)
		}
	}
	return positions
}

// KeyTest is AppendKeys for a request of count arguments, of which only the first have come.
// It returns nil if those do not say where the keys are.
func (s *Spec) KeyTest(head [][]byte, count int) (isKey func(at int) bool) {
	spans := make([][3]int, len(s.Keys))
	for i, k := range s.Keys {
		first, last := k.span(head, count)
		if spans[i] = [3]int{first, last, max(k.Step, 1)}; first == 0 || k.Keyword != "" {
			return nil
		}
	}
	return func(at int) bool {
		return slices.ContainsFunc(spans, func(s [3]int) bool { return at >= s[0] && at <= s[1] && (at-s[0])%s[2] == 0 })
	}
}

// span returns 0 for first if the arguments, which begin a request of total, hold no such keys.
func (k *KeySpec) span(args [][]byte, total int) (first, last int) {
	first = k.begin(args)
	switch {
	case first == 0:
		return 0, 0
	case k.Counted:
		if first+k.CountAt >= len(args) {
			return 0, 0
		}
		count, _ := strconv.Atoi(string(args[first+k.CountAt]))
		first += k.First
		return first, first + (min(max(count, 0), total)-1)*max(k.Step, 1)
	case k.Last >= 0:
		return first, first + k.Last
	case k.Limit > 1:
		return first, first + (total-first)/k.Limit + k.Last
	}
	return first, total + k.Last
}

func (k *KeySpec) begin(args [][]byte) int {
	if k.Keyword == "" {
		return k.Index
	}
	at, step := k.Index, 1
	if at < 0 {
		at, step = len(args)+at, -1
	}
	for ; at > 0 && at < len(args); at += step {
		if bytes.EqualFold(args[at], []byte(k.Keyword)) {
			return at + 1
		}
	}
	return 0
}
