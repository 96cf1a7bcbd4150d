package route

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/tiers/upstream"
)

var masters = map[string]*upstream.Master{"a": {}, "b": {}}

// conn is a connection that is only a name.
type conn struct{ name, fate string }

func (*conn) Send(*upstream.Call) {}
func (c *conn) Return()           { c.fate += "returned" }
func (c *conn) Close()            { c.fate += "closed" }

// conns numbers each shared connection for writes anew, as if the last had been replaced.
type conns struct {
	writers int
	loans   []*conn
	spare   int // descriptors
}

func (c *conns) Shared(_ *Need, writes bool) upstream.Sender {
	if !writes {
		return &conn{name: "reads"}
	}
	c.writers++
	return &conn{name: fmt.Sprint("writes", c.writers)}
}

func (c *conns) Borrow(*Need) Loan {
	if len(c.loans) == c.spare {
		return nil
	}
	c.loans = append(c.loans, &conn{name: fmt.Sprint("loan", len(c.loans)+1)})
	return c.loans[len(c.loans)-1]
}

// play runs steps such as "large write on b", and returns the connection that each took, and what became of the loans.
func play(steps string) string {
	available, watch := &conns{spare: 2}, &conn{name: "watch"}
	r := New(available)
	var tickets []Ticket
	var story []string
	for step := range strings.SplitSeq(steps, ", ") {
		has := func(word string) bool { return strings.Contains(step, word) }
		n := &Need{Place: upstream.Place{Master: masters["a"]}, Large: has("large"), AfterLoads: has("loader key")}
		for kind, word := range []string{Read: "read", Write: "write", Exclusive: "exclusive", Blocking: "blocking"} {
			if has(word) {
				n.Kind = Kind(kind)
			}
		}
		if has("on b") {
			n.Master = masters["b"]
		}
		if has("moved") {
			n.Generation++
		}
		if has("watched") {
			n.Own = watch
		}
		switch {
		case has("flight"), has("load "):
			r.BeginReading(Reading{Plain: has("flight"), Loader: has("load ")})
		case has("done"):
			r.Release(tickets[0], has("spoiled"))
			tickets = tickets[1:]
		case has("close"):
			r.Close()
		case !r.MayPass(n):
			story = append(story, "waits")
		default:
			if ticket, ok := r.Take(n); ok {
				tickets, story = append(tickets, ticket), append(story, ticket.Via.(*conn).name)
			} else {
				story = append(story, "refused")
			}
		}
	}
	for _, c := range append(available.loans, watch) {
		if c.fate != "" {
			story = append(story, c.name+" "+c.fate)
		}
	}
	return strings.Join(story, ", ")
}

func TestAPipelineTakesEffectInOrder(t *testing.T) {
	for steps, want := range map[string]string{
		"read, read on b, moved read":                      "reads, reads, reads",
		"read, write, done, write":                         "reads, waits, writes1",
		"flight, write, read":                              "waits, reads",
		"load begins, write, write of a loader key":        "writes1, waits",
		"write, read, write, done, done, read":             "writes1, writes1, writes1, writes1",
		"write, done, read, done, write":                   "writes1, reads, writes2",
		"write, write on b, write, read on b":              "writes1, writes2, writes1, writes2",
		"write, moved write, moved read, done, moved read": "writes1, waits, waits, reads",

		"write, large write, large read":                     "writes1, waits, waits",
		"large write, write, large read, write on b":         "loan1, loan1, loan1, waits",
		"read, large read, write":                            "reads, loan1, waits",
		"large write, write, done":                           "loan1, loan1",
		"large write, write, done, done, write":              "loan1, loan1, writes1, loan1 returned",
		"large write, write, done spoiled, done":             "loan1, loan1, loan1 closed",
		"large read, done, large read, done, large read":     "loan1, loan2, refused, loan1 returned, loan2 returned",
		"watched read, watched large write, write on b":      "watch, watch, waits",
		"write on b, watched read, done, watched read, done": "writes1, waits, watch",

		"read, exclusive, done, exclusive, read, write": "reads, waits, loan1, waits, waits",
		"load begins, blocking":                         "waits",
		"blocking, done, write":                         "loan1, writes1, loan1 returned",
		"watched exclusive, done spoiled":               "watch, watch closed",
		"blocking, close":                               "loan1, loan1 closed",
		"large write, close":                            "loan1, loan1 closed",
		"watched write, close":                          "watch",
	} {
		if got := play(steps); got != want {
			t.Errorf("%s: got %s; want %s", steps, got, want)
		}
	}
}

func TestMissesJoinTheLineOnceAClientAlternates(t *testing.T) {
	r, write := New(new(conns)), &Need{Kind: Write}
	r.Take(write)
	if r.BeginReading(Reading{Plain: true}); r.ReadsInLine() || r.MayPass(write) || !r.ReadsInLine() {
		t.Error("it does not begin with the first write that has to wait")
	}
}

func TestAReadIsBehindTheWritesOfItsKey(t *testing.T) {
	var o Order
	var first, second Written
	for hash := range uint64(MostCounted) {
		first.Add(hash)
	}
	second.Add(0)
	o.BeginWriting(&first)
	o.BeginWriting(&second)
	if !o.BehindWrite(MostCounted-1) || o.BehindWrite(MostCounted) {
		t.Error("a write of the most keys that are counted does not hold back just those")
	}
	if o.EndWriting(&first); !o.BehindWrite(0) || o.BehindWrite(1) {
		t.Error("the end of one write does not leave just the other's key")
	}
	o.EndWriting(&second)
	first.Add(MostCounted)
	if o.BeginWriting(&first); !o.BehindWrite(200) {
		t.Error("a write of one key more does not hold back every read")
	}
	if o.EndWriting(&first); o.Writing() {
		t.Error("a write is left")
	}
}
