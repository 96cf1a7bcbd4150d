package watch

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/change"
)

const (
	firstRetry, lastRetry = 50 * time.Millisecond, 2 * time.Second
	// replayLimit is the longest gap that is replayed; after a longer one a purge is right sooner.
	replayLimit = 10 * time.Minute
	// slowStart is when a stream that is still opening is reported as down.
	slowStart = silenceLimit + time.Second
)

// standing is how far a node's stream of one database is, as the other candidates see it.
type standing struct {
	Wants []targetID `json:"wants"`
	// Checkpoint is nil unless its stream is running.
	Checkpoint *checkpoint   `json:"checkpoint,omitempty"`
	Lag        time.Duration `json:"lag"`
	// Behind is the age of the oldest change that may not have been dealt with, but for the targets in Unheard.
	Behind  time.Duration `json:"behind,omitempty"`
	Unheard []targetID    `json:"unheard,omitempty"`
	// Reserve says that it holds a bookmark for whoever follows next.
	Reserve bool `json:"reserve,omitempty"`
	// Cause is why its stream is not up, if it has tried.
	Cause string `json:"cause,omitempty"`
}

type candidate = cluster.Candidate[standing]

// wants reports whether the node is configured to watch all of ids.
func (s standing) wants(ids []targetID) bool {
	return !slices.ContainsFunc(ids, func(id targetID) bool { return !slices.Contains(s.Wants, id) })
}

// follows reports whether the node has a running stream for all of ids.
func (s standing) follows(ids []targetID) bool {
	return s.Checkpoint != nil && !slices.ContainsFunc(ids, func(id targetID) bool {
		_, covered := s.Checkpoint.Shapes[id]
		return !covered
	})
}

// follower keeps a stream of one database running while this node is elected to. Watcher.mu guards it.
type follower struct {
	w        *Watcher
	database string
	log      *slog.Logger
	counters counters
	plan     *plan
	maxLag   time.Duration
	election *cluster.Job[standing]

	current *stream
	// previous, which follows an older plan or is spent, goes on until current is running.
	previous *stream
	failure  *fault // of the last attempt; nil once a stream runs
	retry    time.Duration
	retryAt  time.Time

	ranking  []candidate // those of the last election that watch all that this node does
	resume   *checkpoint // the latest heard of, from any node
	resumeAt time.Time
	// unreplayable says that the log could not be read from the last checkpoint.
	unreplayable     bool
	reserve, lasting *bookmark
	logged           Stats
	loggedLate       bool
}

func newFollower(w *Watcher, database string) *follower {
	f := &follower{w: w, database: database, log: w.log.With("database", database)}
	f.election = cluster.NewContinuousJob(w.cluster.Sharing(database), "watch:"+database,
		func() standing { w.mu.Lock(); defer w.mu.Unlock(); return f.standing() },
		func(n candidate) cluster.Health { w.mu.Lock(); defer w.mu.Unlock(); return f.health(n) })
	return f
}

// health counts this node's own stream of an older plan as up: to stop it would leave a gap.
func (f *follower) health(n candidate) cluster.Health {
	switch ids := f.plan.ids(); {
	case n.State.follows(ids) || n.Self && n.State.Checkpoint != nil:
		return cluster.Up
	case !n.Self && !n.State.wants(ids):
		return cluster.Unfit
	case n.State.Cause != "":
		return cluster.Failing
	default:
		return cluster.Pending
	}
}

func (f *follower) setPlan(p *plan) {
	f.maxLag = p.database.WatchMaxLag
	sameServer := f.plan != nil && f.plan.login == p.login && f.plan.database.WatchSlot == p.database.WatchSlot
	if sameServer && slices.Equal(f.plan.targets, p.targets) {
		return
	}
	if f.plan != nil && f.plan.database.WatchSlot != p.database.WatchSlot {
		f.warnOfSlot()
	}
	if !sameServer {
		f.keepBookmarks(false, false)
	}
	f.plan, f.retryAt = p, time.Time{}
	if f.current != nil && f.current.state().following() {
		f.previous, f.current = f.current, f.previous
	}
	f.end(&f.current)
}

// step acts on the last election, which began at asked.
func (f *follower) step(asked time.Time) {
	f.ranking = f.election.Ranking()
	f.noteCurrent(asked)
	f.ranking = slices.DeleteFunc(f.ranking, func(n candidate) bool { return f.health(n) == cluster.Unfit })
	for _, n := range f.ranking {
		if !n.Self && f.health(n) == cluster.Up {
			f.hear(n.State.Checkpoint)
		}
	}
	if f.review(); time.Since(f.resumeAt) > replayLimit {
		f.resume = nil
	}
	switch {
	case !f.election.Elected():
		f.stop()
	case f.current == nil && !time.Now().Before(f.retryAt) && f.w.leaveBy.IsZero():
		f.begin()
	}
	if f.plan.database.Engine == conf.Postgres {
		f.keepBookmarks(f.isStandby(), f.plan.database.WatchSlot != "" && f.standing().Checkpoint != nil)
	}
	f.logChange()
	f.logLateness()
}

func (f *follower) hear(c *checkpoint) { f.resume, f.resumeAt, f.unreplayable = c, time.Now(), false }

// served reports whether some node's stream is running, this one's included.
func (f *follower) served() bool {
	return f.standing().Checkpoint != nil || slices.ContainsFunc(f.ranking, func(n candidate) bool { return !n.Self && f.health(n) == cluster.Up })
}

func (f *follower) begin() {
	from := origin{
		resume: f.resume, recall: f.plan.database.WatchSlot != "" && !f.unreplayable,
		witnesses: func(ctx context.Context, start position) []checkpoint { return f.w.allProofs(ctx, f.database, start) },
	}
	if f.failure == nil && f.served() { // a replay would repeat deletes and purges
		from.resume, from.recall, from.needsWitness = nil, false, true
		from.relieves = f.previous != nil && f.previous.state().spent
	}
	f.current = &stream{plan: f.plan, sink: f.w.sink, log: f.log, counters: &f.counters, notify: f.election.Announce}
	f.current.start(from)
}

// review takes note of what the streams have done since the last step.
func (f *follower) review() {
	for _, s := range f.streams() {
		state := s.state()
		if state.checkpoint != nil {
			f.hear(state.checkpoint)
		}
		if state.failure != nil && errors.Is(state.failure, errUnreplayable) {
			f.resume, f.unreplayable = nil, true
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
		time.AfterFunc(f.retry, func() { change.Poke(f.w.wake) })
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

func (f *follower) close() {
	f.stop()
	f.keepBookmarks(false, false)
	f.election.Close()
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
	self := standing{Wants: f.plan.ids(), Reserve: f.reserve != nil && f.reserve.held.Load()}
	for _, s := range f.streams() {
		if state := s.state(); state.following() {
			self.Checkpoint, self.Lag, self.Behind, self.Unheard = state.checkpoint, state.lag, time.Since(state.current), state.unheard
		}
	}
	if trouble := f.trouble(); trouble != nil {
		self.Cause = trouble.cause
	}
	return self
}

func (f *follower) stats() Stats {
	ids, best := f.plan.ids(), candidate{Node: f.w.cluster.Name(), Self: true, State: f.standing()}
	own := best.State
	for i, n := range f.ranking {
		if n.Self {
			n.State = own
		}
		if i == 0 || n.State.follows(ids) && !best.State.follows(ids) {
			best = n
		}
	}
	stats := Stats{
		Database: f.database, Follower: best.Node, Self: best.Self,
		Up: best.State.follows(ids) && best.State.Cause == "", Lag: best.State.Lag, Cause: best.State.Cause,
		Changes: f.counters.changes.Load(), Keys: f.counters.keys.Load(), Purges: f.counters.purges.Load(), Late: f.late(),
	}
	if !stats.Up && stats.Cause == "" {
		stats.Cause = causeStarting
	}
	return stats
}

const causeStarting = "the stream is starting"

func (f *follower) attempted() bool { return f.stats().Cause != causeStarting }

// awaitsSuccessor reports whether this node has a stream that a peer can be expected to take over.
func (f *follower) awaitsSuccessor() bool {
	return f.standing().Checkpoint != nil && slices.ContainsFunc(f.ranking, func(n candidate) bool { return !n.Self && !n.Leaving })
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
	case now.Cause == causeStarting:
		f.log.Info("the change stream is starting", "follower", now.Follower)
	case now.Self && trouble != nil && trouble.remedy != "":
		f.log.Warn("the change stream is down", "cause", trouble.Error(), "remedy", trouble.remedy)
	case now.Self && trouble != nil:
		f.log.Warn("the change stream is down", "cause", trouble.Error())
	default:
		f.log.Warn("the change stream is down", "cause", now.Cause, "follower", now.Follower)
	}
}
