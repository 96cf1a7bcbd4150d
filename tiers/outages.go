package tiers

import (
	"context"
	"sync/atomic"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/tiers/local"
)

// A node that has lost Redis keeps asking its peers until when they heard it, and says so with each copy that it lends:
//
//	holder: loses Redis, which goes on taking writes, and later dies
//	asker:  starts, and cannot know that the holder's outage began before Redis's
//
// The holder remembers it, since those who heard Redis last may all be restarted.
// See TestNodeThatStartsRefusesCopiesThatLostRedisEarly.

// nextComparison is a local.Time, and local.Never while one is under way.
type outages struct{ nextComparison atomic.Int64 }

// compareOutagesSoon does that twice in a timeout. It never blocks.
func (t *Tiers) compareOutagesSoon() {
	next := &t.copies.nextComparison
	if due := next.Load(); int64(local.Now()) < due || !t.InOutageWithPeers() || !next.CompareAndSwap(due, int64(local.Never)) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(t.ctx, t.Peers.Timeout())
		defer cancel()
		asked := local.Now()
		t.compareOutages(ctx)
		next.Store(int64(asked.Add(t.Peers.Timeout() / 2)))
	}()
}

func (t *Tiers) compareOutages(ctx context.Context) {
	asked, latest := local.Now(), make(map[string]local.Time)
	for _, a := range t.Peers.AskEach(ctx, cluster.Copies, t.lenders(), t.copiesRequest(askHeard)) {
		for d := decode(a.Reply); d.More(); {
			name, until := string(d.Text()), d.time(asked)
			latest[name] = max(latest[name], min(until, asked))
		}
	}
	for _, m := range t.Redis.Masters() {
		m.HeardByOther(latest[m.SharedName()])
	}
}

// serveHeard replies with each master's name, and until when this node heard it.
func (t *Tiers) serveHeard() (reply []byte) {
	for _, m := range t.Redis.Masters() {
		reply = appendTime(fields.AppendText(reply, m.SharedName()), m.Link(0).HeardUntil(), local.Now())
	}
	return reply
}
