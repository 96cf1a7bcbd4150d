package tiers

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/testbed"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

const plainKey = "plain:1"

// lender is a node whose replies with copies can be held up, and whose requests are counted.
type lender struct {
	*node
	replies gate
	asked   [askHotKeys + 1]atomic.Int64
}

// joinLender adds a node with a gate of each kind.
func (r *rig) joinLender() *lender {
	l, addr := &lender{node: &node{t: r.t, proxy: testbed.StartProxy(r.t, r.redis.Addr)}}, testbed.FreeClusterAddr(r.t)
	r.seed = cmp.Or(r.seed, addr)
	l.build(fmt.Appendf(nil, rigConfig, l.proxy.Addr, addr, r.seed, r.db.URL, testbed.PausePoint))
	notes, copies := l.service(), l.copiesService()
	notes.OnNote = func(from string, note []byte) { l.notes.pass(); l.notedFrom(from, note); l.applied.Add(1) }
	copies.OnRequest = func(ctx context.Context, request []byte) ([]byte, error) {
		l.asked[request[0]].Add(1)
		reply, err := l.serveCopies(ctx, request)
		if request[0] == askLend {
			l.replies.pass()
		}
		return reply, err
	}
	l.Peers.Register(cluster.Tiers, notes)
	l.Peers.Register(cluster.Copies, copies)
	l.start()
	r.t.Cleanup(l.replies.open)
	r.nodes = append(r.nodes, l.node)
	r.await("the node reaches Redis", l.RedisUp)
	return l
}

// newPartialOutage leaves the holder with a copy of plainKey, and only the writer with Redis.
func newPartialOutage(t *testing.T) (r *rig, writer, asker, holder *lender) {
	r = newRig(t, 0)
	writer, asker, holder = r.joinLender(), r.joinLender(), r.joinLender()
	for _, n := range r.nodes {
		r.await("the nodes hear and know each other", func() bool { return len(n.Peers.Heard()) == 3 && len(n.lenders()) == 2 })
	}
	r.redis.Do("SET", plainKey, "old")
	r.await("the holder has a copy", func() bool { holder.get(plainKey).is("old"); return holder.HasCopy(local.KeyOf(0, plainKey)) })
	asker.loseRedis()
	holder.loseRedis()
	return r, writer, asker, holder
}

// adopts returns the end of an adoption of plainKey.
func (l *lender) adopts(from *lender) <-chan error {
	ended := make(chan error, 1)
	w := wish{key: local.KeyOf(0, plainKey)}.entire()
	go func() { ended <- l.adopt(l.t.Context(), []*adoption{{wish: w, holder: from.Peers.Name()}}) }()
	return ended
}

func TestCopyIsNotAdoptedFromANodeThatAwaitsAnInvalidation(t *testing.T) {
	r, writer, asker, holder := newPartialOutage(t)
	holder.notes.shut()
	del := writer.del(plainKey)
	r.await("only the asker has the invalidation", func() bool { return holder.notes.reached.Load() && asker.applied.Load() > 0 })
	adopted := asker.adopts(holder)
	r.await("the adoption waits for the writer, or has ended", func() bool { return writer.asked[askDelivered].Load() > 0 || len(adopted) > 0 })
	asker.get(plainKey).is("old") // the write is not acknowledged yet
	holder.notes.open()
	del.is("1")
	asker.must(<-adopted)
	asker.get(plainKey).is("LOADING")
}

func TestCopyThatAnInvalidationOvertookIsNotAdopted(t *testing.T) {
	r, writer, asker, holder := newPartialOutage(t)
	holder.replies.shut()
	adopted := asker.adopts(holder)
	r.await("the copy is on its way", holder.replies.reached.Load)
	writer.del(plainKey).is("1")
	holder.replies.open()
	asker.must(<-adopted)
	asker.get(plainKey).is("LOADING")
}

func TestReadJoinsNoBorrowingThatHasLeft(t *testing.T) {
	r, writer, asker, holder := newPartialOutage(t)
	holder.notes.shut()
	holder.replies.shut()
	del := writer.del(plainKey)
	r.await("only the asker has the invalidation", func() bool { return holder.notes.reached.Load() && asker.applied.Load() > 0 })
	first := asker.get(plainKey)
	r.await("the copy is on its way", holder.replies.reached.Load)
	holder.notes.open()
	del.is("1")
	second := asker.get(plainKey)
	holder.replies.open()
	first.is("old")
	second.is("LOADING")
}

func TestNodeThatMissedAWriteLendsNothing(t *testing.T) {
	_, _, asker, holder := newPartialOutage(t)
	lends := func(writers []string) (got bool) {
		w := wish{key: local.KeyOf(0, plainKey), want: value.WantString}
		_ = asker.fetch(t.Context(), holder.Peers.Name(), writers, []wish{w}, func(_ int, l *lent) { got = l != nil })
		return got
	}
	if !lends(asker.Peers.Heard()) || lends(append(asker.Peers.Heard(), "a-writer-that-only-the-asker-hears")) {
		t.Error("it must lend if it hears every node that the asker does, and only then")
	}
}

func TestAdoptedCopyEndsWhenAPartitionHeals(t *testing.T) {
	_, writer, asker, holder := newPartialOutage(t)
	const parted = "a-node-out-of-reach"
	asker.takenOnBy(parted, []byte{1}, false)
	asker.must(<-asker.adopts(holder))
	key := local.KeyOf(0, plainKey)
	if asker.takenOnBy(writer.Peers.Name(), []byte{1}, false); !asker.HasCopy(key) {
		t.Fatal("a new session with a node that had given its word cost the copy")
	}
	if asker.takenOnBy(parted, []byte{1}, false); asker.HasCopy(key) {
		t.Error("the copy has outlived the return of a node that was not asked")
	}
}

func TestAdoptedCopyEndsWithItsOutage(t *testing.T) {
	settings := conf.L1{Memory: 1 << 20, MaxAge: time.Hour, StaleIfError: time.Hour}
	c, key := local.New(settings), local.KeyOf(0, plainKey)
	defer c.Close()
	source := c.NewSource()
	served := func() (hit, outlives bool) {
		reader := c.NewReader()
		reader.Begin()
		e, _ := reader.Hit(0, []byte(plainKey), c.Hash(key))
		return e != nil, c.Outlives(c.Peek(key), local.Now())
	}
	adopt := func() {
		c.Put(key, []byte("$0\r\n\r\n"), local.Facts{Born: local.Now(), Expires: local.Never, Source: source.ID(), Kind: value.String, Unconfirmed: true, Marks: local.Borrowed}, local.Never)
	}
	want := func(when string, want bool) {
		t.Helper()
		if hit, outlives := served(); hit != want || outlives != want {
			t.Errorf("%s: a hit is %v and Outlives %v, want %v", when, hit, outlives, want)
		}
	}
	source.Down(local.Now())
	adopt()
	want("in its outage", true)
	source.Up() // as after a freeze, which loses no report of the node's own copies
	want("once Redis is back", false)
	source.Down(local.Now() + 1)
	want("in the next outage", false)
	adopt()
	c.Backdate(source.ID(), local.Now().Add(-settings.StaleIfError))
	want("stale_if_error after its holder's outage began", false)
}

func FuzzCopyMessages(f *testing.F) {
	q := value.AppendQuestion(nil, 2, "lindex", [][]byte{[]byte("0")})
	f.Add(encodeLent(&lent{kind: value.Hash, body: []byte("*2\r\n$1\r\na\r\n$1\r\nb\r\n"), replies: value.Replies(nil).With(q, []byte(":1\r\n")), expires: local.Never}, 1))
	f.Add(encodeLent(&lent{kind: value.String, body: []byte("$1\r\na\r\n"), expires: 9, ends: 1}, 5))
	f.Add(appendWishes(nil, []wish{{key: local.KeyOf(1, "a"), question: string(q), pattern: 7}}))
	f.Add([]byte(q))
	f.Fuzz(func(t *testing.T, message []byte) {
		(&decoder{rest: message}).wishes()
		(&decoder{rest: message}).hotKeys("")
		value.ParseQuestion(message)
		if l := decodeLent(message, 1); l != nil {
			again := decodeLent(encodeLent(l, 1), 1)
			if again == nil || string(again.body) != string(l.body) || string(again.replies) != string(l.replies) {
				t.Errorf("%+v became %+v", l, again)
			}
		}
	})
}
