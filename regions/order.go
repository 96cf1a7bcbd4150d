package regions

import (
	"strconv"

	"tiercache/internal/resp"
)

// Order is one command from a region. Regions are upgraded one at a time, so its forms never change:
//
//	TIERCACHE REGION sender                                  a probe, which is no Order
//	TIERCACHE REGION sender DEL db key...
//	TIERCACHE REGION sender GROUP db loader-glob group...
//	TIERCACHE REGION sender PURGE|DOUBT|GAP|HAS db loader-glob glob
type Order struct {
	Act Act
	// Pattern has no Glob for a Delete.
	Pattern Pattern
	Names   []string
}

// words is the arguments after the sender.
func (o Order) words() []string {
	words := []string{o.Act.String(), strconv.Itoa(o.Pattern.DB)}
	if o.Act != Delete {
		words = append(words, o.Pattern.Glob)
	}
	return append(words, o.Names...)
}

// ParseOrder reads the arguments after the sender, and keeps no reference to them.
func ParseOrder(words [][]byte) (o Order, ok bool) {
	if len(words) < 3 {
		return o, false
	}
	for o.Act < acts && !resp.IsWord(words[0], o.Act.String()) {
		o.Act++
	}
	db, err := strconv.ParseUint(string(words[1]), 10, 31)
	if o.Pattern.DB, words = int(db), words[2:]; o.Act != Delete {
		o.Pattern.Glob, words = string(words[0]), words[1:]
	}
	for _, name := range words {
		o.Names = append(o.Names, string(name))
	}
	return o, err == nil && o.Act < acts && (len(words) == 1 || len(words) > 1 && !o.Act.purges())
}
