package tiers

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// A script may write keys that it does not declare, and only Redis's reports name them:
//
//	client: runs a script that sets job:1, and has its reply
//	client: reads job:1, and is given the copy, since the report is still on its way
//
// So its reply waits until every node has had the reports so far. See TestScriptsUndeclaredWriteIsSeenEverywhere.
//
// Before a replica, so does a reply that hands its client a job or a lock:
//
//	producer: sets job:1 on the master, and pushes its name
//	worker:   pops the name from the master, and is told by the replica that there is no job:1
//
// That reply is never withheld, since the job has left its queue. See TestClientThatIsHandedWorkReadsWhatCameBeforeIt.

// barrier lets the scripts that end during one round of asking the peers share the next.
type barrier struct {
	mu      sync.Mutex
	asking  bool
	waiting []func()
	// at includes all that wait, unless it is unknown.
	at upstream.Position
}

// awaitReports adds the two waits of a script, or of a reply that has handed something over: for this node, and for the others.
//
// Before a replica they begin once that has the script's writes, or the master has taken its place. If the master goes first,
// the script is not acknowledged, as if the master had gone a moment earlier, and every node goes on reading its replica.
func (c *Command) awaitReports(handed bool) {
	t := c.t
	c.waits.Add(2)
	then := func(at upstream.Position, lost bool) {
		switch {
		case !lost:
			t.afterReportsHere(c.readEarlierSets)
			t.afterReportsElsewhere(at, c.finish)
		case !c.Undeclared:
			t.distrustReplica()
			c.finish()
			t.Peers.Broadcast(cluster.Tiers, []byte{noteUnmarked}, c.finish)
		case handed || c.Rest != nil: // it cannot be taken back
			t.afterScriptHere(at, c.readEarlierSets)
			t.afterReportsElsewhere(at, c.finish)
		default:
			c.Reply, c.Failed = ErrUncertain, true
			c.readEarlierSets()
			c.finish()
		}
	}
	if handed {
		t.Redis.CatchUp(lostAfter(t.Config().Timeout(), then))
	} else {
		t.Redis.CatchUp(then)
	}
}

// lostAfter keeps a job from waiting for a silent master until its client gives up.
func lostAfter(limit time.Duration, then func(upstream.Position, bool)) func(upstream.Position, bool) {
	timer := time.AfterFunc(limit, func() { then(upstream.Position{}, true) })
	return func(at upstream.Position, lost bool) {
		if timer.Stop() {
			then(at, lost)
		}
	}
}

// afterScriptHere runs then once this node can serve nothing older than a script that has ended.
func (t *Tiers) afterScriptHere(at upstream.Position, then func()) {
	t.Redis.AfterReplica(at, func() { t.afterReportsHere(then) })
}

// afterReportsHere runs then once this node has had the reports of every write so far.
func (t *Tiers) afterReportsHere(then func()) {
	if !t.Config().Upstream.Tracking { // there are none, so any copy may be outdated
		t.L1.Reconfirm()
	}
	masters := t.Redis.Masters()
	if len(masters) == 1 {
		masters[0].AfterReports(then)
		return
	}
	var left atomic.Int32
	left.Store(int32(len(masters)))
	for _, m := range masters {
		m.AfterReports(func() {
			if left.Add(-1) == 0 {
				then()
			}
		})
	}
}

// readEarlierSets replaces the copies that the client's SETs have left, and lets it have the script's reply.
// Redis sends one report for a SET and a script that follows at once. See TestScriptThatUndoesASetLeavesNoCopy.
func (c *Command) readEarlierSets() {
	for _, key := range c.earlierSets {
		b := c.t.bindingOf(key)
		if c.t.invalidate(key, b); b == nil {
			c.t.read(&Read{Key: key, Want: value.WantString, done: Unawaited{}})
		}
	}
	c.finish()
}

// afterReportsElsewhere is the same for the other nodes.
func (t *Tiers) afterReportsElsewhere(at upstream.Position, then func()) {
	if t.Peers.Alone() {
		then()
		return
	}
	b := &t.barrier
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case len(b.waiting) == 0 || at.Includes(b.at):
		b.at = at
	case !b.at.Includes(at):
		b.at = upstream.Position{}
	}
	if b.waiting = append(b.waiting, then); !b.asking {
		b.asking = true
		go t.askForReports()
	}
}

func (t *Tiers) askForReports() {
	for b := &t.barrier; ; {
		b.mu.Lock()
		round, at := b.waiting, b.at
		b.waiting, b.asking = nil, len(round) > 0
		b.mu.Unlock()
		if len(round) == 0 {
			return
		}
		t.askPeersForReports(at)
		for _, then := range round {
			then()
		}
	}
}

func (t *Tiers) askPeersForReports(at upstream.Position) {
	ctx, cancel := context.WithTimeout(t.ctx, t.Peers.Timeout())
	defer cancel()
	others := slices.DeleteFunc(t.Peers.Members(), func(m cluster.Member) bool { return m.Self || m.Lagging })
	for _, answer := range t.Peers.AskEach(ctx, cluster.Barrier, others, appendPosition(nil, at)) {
		// One that cannot say so has had the reports by the timeout, or else has no fresh copies.
		if errors.Is(answer.Err, cluster.ErrUnreachable) {
			<-ctx.Done()
		}
	}
}

func (t *Tiers) serveBarrier(_ context.Context, request []byte) ([]byte, error) {
	heard := make(chan struct{})
	d := decode(request)
	t.afterScriptHere(d.position(), func() { close(heard) })
	<-heard
	return nil, nil
}
