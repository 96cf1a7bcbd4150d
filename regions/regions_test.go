package regions

import (
	"bufio"
	"bytes"
	"io"
	"log/slog"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unique"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/backlog"
	"tiercache/internal/testbed"
)

var prices, stocks = unique.Make(Pattern{0, "price:*"}), unique.Make(Pattern{3, "stock:*"})

func price(id int) Change { return Change{prices, Delete, "price:" + strconv.Itoa(id)} }

// node has one region, to which only the test sends. Its notes wait until the test delivers them.
type node struct {
	*Regions
	*region
	name  string
	notes [][]byte
}

func (n *node) Name() string                              { return n.name }
func (*node) Members() []cluster.Member                   { return nil }
func (*node) Register(cluster.ServiceID, cluster.Service) {}
func (n *node) Broadcast(_ cluster.ServiceID, note []byte, _ func()) {
	n.notes = append(n.notes, note)
}

func newNode(name string) *node {
	n, log := &node{name: name}, slog.New(slog.DiscardHandler)
	n.Regions, n.region = New(n, log), newRegion("us", nil, n, log)
	n.all.Store(&[]*region{n.region})
	return n
}

func (n *node) deliver(to ...*node) {
	for _, note := range n.notes {
		for _, peer := range to {
			peer.noted(n.name, note)
		}
	}
	n.notes = nil
}

// among has the node look at its ledgers, as one of these members.
func (n *node) among(now time.Time, names ...string) {
	var members []cluster.Member
	for _, name := range names {
		members = append(members, cluster.Member{Name: name, Self: name == n.name})
	}
	n.showProgress()
	n.takeOver(members, now)
}

func (n *node) wantOwn(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for c := range n.own.Keys() {
		got = append(got, c.Act.String()+" "+c.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("%s is to send %q, want %q", n.name, got[:min(len(got), 10)], want)
	}
}

func TestAnswerToOneDeleteDoesNotStandForALaterOne(t *testing.T) {
	a, b, c := newNode("a"), newNode("b"), newNode("c")
	a.Send(price(1), price(2))
	batch := a.nextBatches(t.Context())[0]
	a.Send(price(1))
	b.Send(price(2))
	b.deliver(c)
	_ = a.answered("", batch, nil)
	a.wantOwn(t, "DEL price:1")
	a.deliver(c)
	c.among(time.Now(), "c")
	c.wantOwn(t, "DEL price:1", "DEL price:2")
}

func TestTakeoverLeavesTheLinesThatItLacks(t *testing.T) {
	a, b, c := newNode("a"), newNode("b"), newNode("c")
	a.Send(price(1))
	a.deliver(c)
	a.Send(price(2))
	a.deliver(b, c)
	now := time.Now()
	c.among(now, "b", "c")
	c.wantOwn(t)
	b.among(now, "b", "c")
	b.deliver(c)
	c.among(now.Add(takeoverTurn), "b", "c")
	b.wantOwn(t, "DEL price:2")
	c.wantOwn(t, "DEL price:1")
}

func TestNodeThatReachesTheRegionRelievesOneThatDoesNot(t *testing.T) {
	a, b := newNode("a"), newNode("b")
	a.Send(price(1))
	a.deliver(b)
	b.among(time.Now().Add(time.Hour), "b", "a")
	b.wantOwn(t)
	b.cameUp("")
	b.among(b.upSince, "b", "a")
	b.wantOwn(t)
	b.among(time.Now().Add(2*stalled), "b", "a")
	b.deliver(a)
	b.wantOwn(t, "DEL price:1")
	if a.wantOwn(t); len(a.nextBatches(t.Context())) > 0 {
		t.Error("a still sends it")
	}
}

func TestLedgerIsLeftToANodeThatTheRegionAnswers(t *testing.T) {
	for name, answer := range map[string]error{"it has much to send": nil, "it is refused": noPerm} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := newNode("a"), newNode("b")
				a.cameUp("")
				b.cameUp("")
				var batches [][]line
				for id := range 30 {
					a.Send(price(id))
					batches = append(batches, a.nextBatches(t.Context())...)
				}
				for _, batch := range batches {
					time.Sleep(stalled / 2)
					_ = a.answered("", batch, answer)
					a.among(time.Now(), "b", "a")
					a.deliver(b)
					b.among(time.Now(), "b", "a")
					b.wantOwn(t)
				}
			})
		})
	}
}

func TestLoneNodeThatIsStoppingWaitsForAllButWhatIsRefused(t *testing.T) {
	a := newNode("a")
	a.cameUp("")
	a.Send(price(1))
	_ = a.answered("", a.nextBatches(t.Context())[0], noPerm)
	if !a.drained() {
		t.Error("it waits for a delete that is refused")
	}
	if a.Send(Change{stocks, Delete, "stock:1"}); a.drained() {
		t.Error("a refusal has it give up another loader's delete")
	}
	if a.wentDown("", io.EOF); a.drained() {
		t.Error("it tries no other address")
	}
}

var noPerm = replyError("NOPERM No permissions to access a key")

type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

func TestHandoverThatIsOvertakenLeavesNoBacklog(t *testing.T) {
	a, joiner := newNode("a"), newNode("joiner")
	a.Send(price(1))
	a.notes = nil
	handover := a.handover()
	_ = a.answered("", a.nextBatches(t.Context())[0], nil)
	a.Send(price(2))
	a.deliver(joiner)
	joiner.noted("a", handover)
	a.among(time.Now(), "a", "joiner")
	a.deliver(joiner)
	joiner.among(time.Now(), "joiner")
	joiner.wantOwn(t, "DEL price:2")
}

func TestHandoverHasEveryLedgerAndMendsMissedNotes(t *testing.T) {
	a, b, joiner := newNode("a"), newNode("b"), newNode("joiner")
	a.Send(price(1))
	a.deliver(b)
	b.Send(price(2))
	b.deliver(joiner)
	_ = b.answered("", b.nextBatches(t.Context())[0], nil)
	b.add([]Change{price(3)}, time.Now().Add(-time.Hour))
	joiner.noted("b", b.handover())
	joiner.among(time.Now(), "joiner")
	if joiner.wantOwn(t, "DEL price:1", "DEL price:3"); joiner.stats().Lag < time.Hour {
		t.Errorf("the lag is %v", joiner.stats().Lag)
	}
}

func TestDeletesPastTheirBoundBecomeAPurgeOfTheirLoader(t *testing.T) {
	a, b := newNode("a"), newNode("b")
	many := []Change{{stocks, Delete, "stock:1"}}
	for id := len(many); id < backlog.Most; id++ {
		many = append(many, price(id))
	}
	if a.Send(many...); a.stats().Backlog != backlog.Most {
		t.Fatalf("at the bound, %+v", a.stats())
	}
	a.deliver(b)
	b.Send(price(0))
	b.wantOwn(t, "DEL price:0") // it is within its share
	a.Send(price(0))
	a.wantOwn(t, "DEL stock:1", "PURGE *")
	if a.deliver(b); b.stats().Backlog != 3 || len(a.unsent) != 2 {
		t.Errorf("past the bound, a has %d to send, and b has %+v", len(a.unsent), b.stats())
	}
	b.Send(Change{stocks, Delete, strings.Repeat("x", batchBytes+1)})
	b.wantOwn(t, "DEL price:0", "PURGE *")
}

func TestManyNarrowPurgesBecomeOne(t *testing.T) {
	a := newNode("a")
	for id := 0; id <= backlog.Most/purgeWeight; id++ {
		a.Send(Change{prices, Purge, price(id).Name + "*"})
	}
	a.wantOwn(t, "PURGE *")
}

// The region here answers nothing after the first probe, so every delete must come while those before it are unanswered.
func TestBatchDoesNotWaitForTheLastOnesReply(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	rs := New(&node{name: "sender"}, slog.New(slog.DiscardHandler))
	defer rs.Close()
	rs.Configure(map[string]*conf.Region{"us": {Addrs: []string{listener.Addr().String()}}})
	var most atomic.Int32 // deletes on one connection
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				probed, arrived := false, int32(0)
				for words := bufio.NewScanner(conn); words.Scan(); {
					switch word := words.Text(); {
					case word == "hello":
						_, _ = conn.Write([]byte("-ERR unknown command\r\n"))
					case word == "sender" && !probed:
						_, _ = conn.Write([]byte("+OK\r\n"))
						probed = true
					case word == "DEL":
						arrived++
						most.Store(max(most.Load(), arrived))
					}
				}
			}()
		}
	}()
	id := 0
	testbed.Eventually(t, "five batches are unanswered on one connection", func() bool {
		id++
		rs.Send(price(id))
		return most.Load() >= 5
	})
}

func FuzzOrder(f *testing.F) {
	for _, seed := range []string{"DEL 0 a b", "group 3 a:*:* x y", "PURGE 0 a:* *", "GAP 0 a:*", "DOUBT -1 a:* a:1* more"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		order, ok := ParseOrder(bytes.Split(text, []byte(" ")))
		if !ok {
			return
		}
		again, ok := ParseOrder(bytes.Split([]byte(strings.Join(order.words(), " ")), []byte(" ")))
		if !ok || !reflect.DeepEqual(again, order) || len(order.Names) == 0 || order.Pattern.DB < 0 {
			t.Errorf("%+v came back as %+v", order, again)
		}
	})
}

func FuzzSections(f *testing.F) {
	a := newNode("a")
	a.Send(price(1), Change{stocks, Doubt, "*"})
	f.Add(a.handover())
	f.Fuzz(func(t *testing.T, note []byte) {
		newNode("b").noted("a", note)
		now := time.Now()
		for _, s := range decodeSections(note, now) {
			again, rest := appendSection(nil, s, now)
			if got := decodeSections(again, now); len(rest) == 0 && !reflect.DeepEqual(got, []section{s}) {
				t.Errorf("%+v came back as %+v", s, got)
			}
		}
	})
}
