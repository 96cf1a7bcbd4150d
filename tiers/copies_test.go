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
	asked   [askHeard + 1]atomic.Int64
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
	holder.loseRedis()
	asker.loseRedis()
	return r, writer, asker, holder
}

// adopts returns the end of an adoption of plainKey.
func (l *lender) adopts(from *lender) <-chan error {
	ended := make(chan error, 1)
	w := wish{key: local.KeyOf(0, plainKey)}.entire()
	go func() { ended <- l.adopt(l.t.Context(), []*adoption{{wish: w, holder: from.Peers.Name()}}) }()
	return ended
}

// borrows reports whether it is lent plainKey, when it says that it hears those writers.
func (l *lender) borrows(from *lender, writers []string) (got bool) {
	w := wish{key: local.KeyOf(0, plainKey), want: value.WantString}
	_ = l.fetch(l.t.Context(), from.Peers.Name(), writers, []wish{w}, func(_ int, lent *lent) { got = lent != nil })
	return got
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
	if !asker.borrows(holder, asker.Peers.Heard()) || asker.borrows(holder, append(asker.Peers.Heard(), "a-writer-that-only-the-asker-hears")) {
		t.Error("it must lend if it hears every node that the asker does, and only then")
	}
}

func TestNodeLendsNothingThatItAdoptedWithoutAWritersWord(t *testing.T) {
	_, writer, asker, holder := newPartialOutage(t)
	asker.must(<-asker.adopts(holder))
	if !holder.borrows(asker, holder.Peers.Heard()) {
		t.Fatal("it does not lend an adopted copy")
	}
	asker.copies.passOverAllBut([]string{asker.Peers.Name(), holder.Peers.Name()})
	if holder.borrows(asker, []string{writer.Peers.Name()}) || asker.HasCopy(local.KeyOf(0, plainKey)) {
		t.Error("the copy has outlived the return of a node that was not asked")
	}
}

func TestCopyIsNotAdoptedFromANodeThatReachesRedis(t *testing.T) {
	r, writer, asker, _ := newPartialOutage(t)
	r.await("the writer has a copy", func() bool { writer.get(plainKey).is("old"); return writer.HasCopy(local.KeyOf(0, plainKey)) })
	asker.must(<-asker.adopts(writer))
	r.redis.Do("SET", plainKey, "new") // of which only Redis tells, as of a script's undeclared key
	if asker.HasCopy(local.KeyOf(0, plainKey)) {
		t.Error("it keeps a copy that its holder could have kept current")
	}
}

// Were it to, nodes that borrow from each other would soon refuse each other's copies.
func TestOutageDoesNotAgeAsCopiesPassBetweenNodes(t *testing.T) {
	_, _, asker, holder := newPartialOutage(t)
	began := func(l *lender) local.Time {
		return l.offer(wish{key: local.KeyOf(0, plainKey)}, local.Now()).heardUntil
	}
	first := began(holder)
	asker.must(<-asker.adopts(holder))
	if got := began(asker); got < first {
		t.Errorf("it began %v earlier for the adopter", first.Sub(got))
	}
}

func TestLaterReadDoesNotPutOffTheEndOfABorrowing(t *testing.T) {
	_, _, asker, holder := newPartialOutage(t)
	holder.replies.shut()
	q := &asker.copies.borrower
	q.batches = borrowingBatches // so both wait in the queue
	first := asker.get(plainKey)
	asker.get("plain:2")
	q.queue[0].began = local.Now().Add(-asker.longestBorrowing())
	go asker.runBorrowings()
	first.is("LOADING")
}

// newArrival returns a node whose peer holds one kept reply and no value, and the start of its arrival.
func newArrival(t *testing.T) (r *rig, n *node, arrive func()) {
	r = newRig(t, 2)
	peer, n, key := r.nodes[0], r.nodes[1], local.KeyOf(0, "list:1")
	r.await("the nodes know each other", func() bool { return len(peer.lenders()) == 1 && len(n.lenders()) == 1 })
	replies := value.Replies(nil).With(value.AppendQuestion(nil, 2, "llen", nil), []byte(":1\r\n"))
	peer.L1.PutNoted(key, nil, replies, local.Facts{Born: local.Now(), Expires: local.Never, Source: peer.link(key).Source(), Kind: value.Exists}, local.Never)
	return r, n, func() { n.Arrive(func(string, [][]byte) (Asked, bool) { return Asked{}, true }) }
}

func TestArrivalWithNoValueToReadLeavesTheLinkWorking(t *testing.T) {
	r, n, arrive := newArrival(t)
	r.redis.Do("SET", plainKey, "old")
	arrive()
	r.await("the node has arrived", n.Arrived)
	n.get(plainKey).is("old")
}

func TestArrivalEndsOnTimeWhileRedisHoldsAReply(t *testing.T) {
	r, n, arrive := newArrival(t)
	held := n.proxy.HoldOn(testbed.ToServer, "llen")
	arrive()
	held.Wait()
	n.cancel() // as at longestArrival
	r.await("the node has given up", n.Arrived)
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
		decode(message).wishes()
		decode(message).hotKeys("")
		value.ParseQuestion(message)
		if l := decodeLent(message, 1, 1); l != nil {
			again := decodeLent(encodeLent(l, 1), 1, 1)
			if again == nil || string(again.body) != string(l.body) || string(again.replies) != string(l.replies) {
				t.Errorf("%+v became %+v", l, again)
			}
		}
	})
}

func TestLentRepliesAreNotCopiedOnceForEach(t *testing.T) {
	var replies value.Replies
	for i := range value.MostReplies {
		replies = replies.With(value.AppendQuestion(nil, 2, "lindex", [][]byte{fmt.Append(nil, i)}), []byte(":1\r\n"))
	}
	record := encodeLent(&lent{kind: value.Exists, replies: replies, expires: local.Never}, 1)
	// Parsing a question takes two, and copying the others two more.
	if each := testing.AllocsPerRun(1, func() { decodeLent(record, 1, 1) }) / value.MostReplies; each > 3 {
		t.Errorf("%.1f allocations for each reply", each)
	}
}
