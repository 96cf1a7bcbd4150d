package upstream

import (
	"slices"
	"strconv"

	"tiercache/internal/acl"
	"tiercache/internal/resp"
)

// Spec describes one command or subcommand.
type Spec struct {
	// Name is in lower case; a subcommand's is like "object|encoding".
	Name string
	// Arity counts the name too. A negative one is a minimum.
	Arity              int
	ReadOnly, Blocking bool `json:",omitzero"`
	Write, NoMulti     bool `json:",omitzero"`
	// Foreign says that it is a module's, or one whose keys cannot be found, so it may touch any.
	Foreign bool `json:",omitzero"`
	// Categories are those of Redis's ACL, with no @.
	Categories  []string         `json:",omitzero"`
	Keys        []KeySpec        `json:",omitzero"`
	Subcommands map[string]*Spec `json:"-"`
	// Unlisted, if set, describes any subcommand that is not among them.
	Unlisted *Spec `json:"-"`
}

// KeySpec locates some of a command's keys, as COMMAND's key specifications do.
type KeySpec struct {
	// The search begins at Index or, with a Keyword, just after it; the keyword
	// is looked for from Index on, or backwards from the end if Index is negative.
	Index   int
	Keyword string `json:",omitzero"`
	// From there the keys run to Last, which counts from the end if negative,
	// and covers only a 1/Limit share of what is left. With Counted, the
	// argument at CountAt says how many there are from First on.
	Last, Limit    int  `json:",omitzero"`
	Counted        bool `json:",omitzero"`
	CountAt, First int  `json:",omitzero"`
	Step           int
	// Needs is the most that a user needs for them. NotKeys says that they only choose a slot.
	Needs   acl.Permission `json:",omitzero"`
	NotKeys bool           `json:",omitzero"`
}

// Accepts reports whether the command takes this many arguments, its name included.
func (s *Spec) Accepts(args int) bool { return args == s.Arity || s.Arity < 0 && args >= -s.Arity }

// AppendKeys appends the positions in args of the command's keys.
func (s *Spec) AppendKeys(positions []int, args [][]byte) []int {
	for i := range s.Keys {
		positions = s.Keys[i].AppendKeys(positions, args)
	}
	return positions
}

// AppendKeys appends the positions of those that k locates.
func (k *KeySpec) AppendKeys(positions []int, args [][]byte) []int {
	first, last := k.span(args, len(args))
	for at := first; at > 0 && at <= min(last, len(args)-1); at += max(k.Step, 1) {
		positions = append(positions, at)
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
		if resp.IsWord(args[at], k.Keyword) {
			return at + 1
		}
	}
	return 0
}
