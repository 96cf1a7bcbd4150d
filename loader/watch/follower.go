package watch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"
)

const (
	firstRetry, lastRetry = 50 * time.Millisecond, 2 * time.Second
	// replayLimit is the longest gap that is replayed; after a longer one a purge is right sooner.
	replayLimit = 10 * time.Minute
	// slowStart is when a stream that is still opening is reported as down.
	slowStart = silenceLimit + time.Second
)

// follower decides whether this node follows one database, and keeps a stream
// running while it should. Watcher.mu guards it.
type follower struct {
	w        *Watcher
	database string
	log      *slog.Logger
	counters counters
	plan     *plan

	current *stream
	// previous, which follows an older plan or is spent, goes on until current is running.
	previous *stream
	failure  *fault // of the last attempt; nil once a stream runs
	retry    time.Duration
	retryAt  time.Time

	peers    []standing
	resume   *checkpoint // the latest heard of, from any node
	resumeAt time.Time
	logged   Stats
}

func newFollower(w *Watcher, database string) *follower {
	return &follower{w: w, database: database, log: w.log.With("database", database)}
}

func (f *follower) setPlan(p *plan) {
	if f.plan != nil && f.plan.database.WatchURL == p.database.WatchURL && slices.Equal(f.plan.targets, p.targets) {
		return
	}
	f.plan, f.retryAt = p, time.Time{}
	if f.current != nil && f.current.state().following() {
		f.previous, f.current = f.current, f.previous
	}
	f.end(&f.current)
}

func (f *follower) step(replies []reply) {
	ids := f.plan.ids()
	f.peers = f.peers[:0]
	for _, r := range replies {
		if peer, watches := r.Databases[f.database]; watches && f.w.cluster.Sharing(f.database).Includes(peer.Node) && (peer.wants(ids) || peer.follows(ids)) {
			f.peers = append(f.peers, peer)
			if peer.follows(ids) {
				f.resume, f.resumeAt = peer.Checkpoint, time.Now()
			}
		}
	}
	f.review()
	switch {
	case !f.shouldFollow():
		f.stop()
	case f.current == nil && !time.Now().Before(f.retryAt) && f.w.leaveBy.IsZero():
		f.begin()
	}
	f.logChange()
}

// shouldFollow gives the database to its owner. Another node follows while the
// owner is leaving, lacks the watch in its configuration, or cannot open a stream.
func (f *follower) shouldFollow() bool {
	self, ids := f.standing(), f.plan.ids()
	var ahead []standing
	served := false
	for _, peer := range f.peers {
		if peer.outranks(self) {
			if peer.follows(ids) {
				return false
			}
			ahead = append(ahead, peer)
		}
		served = served || peer.follows(ids) && !peer.Leaving
	}
	switch {
	case self.Checkpoint != nil || self.Owner && len(ahead) == 0:
		return true
	case served:
		return false
	default:
		// One stand-in is enough, and a database that is struggling is spared the rest.
		return len(ahead) == 0 || len(ahead) == 1 && ahead[0].Cause != ""
	}
}

func (f *follower) begin() {
	if time.Since(f.resumeAt) > replayLimit {
		f.resume = nil
	}
	f.current = &stream{
		plan: f.plan, sink: f.w.sink, log: f.log, counters: &f.counters, notify: f.w.announce,
		witnesses: func(ctx context.Context, start position) []checkpoint { return f.w.allProofs(ctx, f.database, start) },
	}
	f.current.start(f.resume)
}

// review takes note of what the streams have done since the last step.
func (f *follower) review() {
	for _, s := range f.streams() {
		state := s.state()
		if state.checkpoint != nil {
			f.resume, f.resumeAt = state.checkpoint, time.Now()
		}
		if state.failure != nil && errors.Is(state.failure, errUnreplayable) {
			f.resume = nil
		}
	}
	if f.previous != nil && !f.previous.state().following() {
		f.end(&f.previous)
	}
	if f.current == nil {
		return
	}
	switch state, age := f.current.state(), time.Since(f.current.started); {
	case state.failure != nil:
		if age > slowStart {
			f.retry = 0
		}
		f.retry = min(max(2*f.retry, firstRetry), lastRetry)
		f.failure, f.retryAt = state.failure, time.Now().Add(f.retry)
		time.AfterFunc(f.retry, func() { poke(f.w.wake) })
		f.end(&f.current)
	case state.following():
		f.failure = nil
		f.end(&f.previous)
		if state.spent {
			f.previous, f.current = f.current, nil
		}
	case age > slowStart:
		f.failure = &fault{cause: "the stream is slow to start", remedy: "wait for the write transactions that are running, and for commits that lack a standby"}
	}
}

// streams lists the older first.
func (f *follower) streams() []*stream {
	return slices.DeleteFunc([]*stream{f.previous, f.current}, func(s *stream) bool { return s == nil })
}

func (f *follower) stop() {
	f.end(&f.previous)
	f.end(&f.current)
	f.failure = nil
}

func (f *follower) end(s **stream) {
	if *s != nil {
		f.w.stopping.Go((*s).close)
		*s = nil
	}
}

// trouble is why this node's own stream is not up, or nil if it is or has not tried.
func (f *follower) trouble() *fault {
	s := f.current
	if f.previous != nil && f.previous.plan == f.plan && f.previous.state().following() {
		s = f.previous // its successor adds nothing
	}
	if s == nil {
		return f.failure
	}
	switch state := s.state(); {
	case state.failure != nil:
		return state.failure
	case !state.following():
		return f.failure
	case state.blind != nil:
		return asFault(causeBroken, state.blind)
	}
	return nil
}

func (f *follower) standing() standing {
	_, owner := f.w.cluster.Sharing(f.database).Owner("watch:" + f.database)
	self := standing{Node: f.w.cluster.Name(), Owner: owner, Leaving: !f.w.leaveBy.IsZero(), Wants: f.plan.ids()}
	for _, s := range f.streams() {
		if state := s.state(); state.following() {
			self.Checkpoint, self.Lag = state.checkpoint, state.lag
		}
	}
	if trouble := f.trouble(); trouble != nil {
		self.Cause = trouble.cause
	}
	return self
}

func (f *follower) stats() Stats {
	ids, self := f.plan.ids(), f.standing()
	best := self
	for _, peer := range f.peers {
		if a, b := peer.follows(ids), best.follows(ids); a && !b || a == b && peer.outranks(best) {
			best = peer
		}
	}
	stats := Stats{
		Database: f.database, Follower: best.Node, Self: best.Node == self.Node,
		Up: best.follows(ids) && best.Cause == "", Lag: best.Lag, Cause: best.Cause,
		Changes: f.counters.changes.Load(), Keys: f.counters.keys.Load(), Purges: f.counters.purges.Load(),
	}
	if !stats.Up && stats.Cause == "" {
		stats.Cause = causeStarting
	}
	return stats
}

const causeStarting = "the stream is starting"

func (f *follower) settled() bool { return f.stats().Cause != causeStarting }

// awaitsSuccessor reports whether this node has a stream that a peer can be expected to take over.
func (f *follower) awaitsSuccessor() bool {
	return f.standing().Checkpoint != nil && slices.ContainsFunc(f.peers, func(peer standing) bool { return !peer.Leaving })
}

func (f *follower) logChange() {
	now := f.stats()
	if now.Cause == f.logged.Cause && (now.Follower == f.logged.Follower || !now.Up) || now.Cause == causeStarting && !f.logged.Up {
		return
	}
	f.logged = now
	switch trouble := f.trouble(); {
	case now.Up:
		f.log.Info("the change stream is up", "follower", now.Follower, "self", now.Self)
	case now.Self && trouble != nil && trouble.remedy != "":
		f.log.Warn("the change stream is down", "cause", trouble.Error(), "remedy", trouble.remedy)
	case now.Self && trouble != nil:
		f.log.Warn("the change stream is down", "cause", trouble.Error())
	default:
		f.log.Warn("the change stream is down", "cause", now.Cause, "follower", now.Follower)
	}
}
