package watch

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"tiercache/internal/change"
	"tiercache/loader/connect"
)

const (
	// inspectEvery bounds how long a change that is not in the stream, such as DDL on Postgres, goes unseen.
	inspectEvery = 2 * time.Second
	// maxCommits bounds the transactions that wait to become visible.
	maxCommits = 500_000
	// queryAttempts lets a query on the side lose its connection without costing a purge.
	queryAttempts = 2
)

// batch is what was read while the previous batch was being applied.
type batch struct {
	changes
	commits []commit
	end     checkpoint
	// current is a time before which every commit is in this batch or an earlier one.
	current time.Time
}

// milestone is where the log ended at a time.
type milestone struct {
	offset uint64
	at     time.Time
}

// origin is what a stream knows of those before it.
type origin struct {
	// resume, unless nil, is where to replay from. With recall, the checkpoint that is kept for a restart is tried too.
	resume *checkpoint
	recall bool
	// witnesses returns the checkpoints of other streams, once they have reached start.
	witnesses func(ctx context.Context, start position) []checkpoint
	// needsWitness has the stream end if there is none, since the next can replay.
	needsWitness bool
	// relieves says that the stream before is spent, so a copy of its slot would hold back the same WAL.
	relieves bool
}

// stream is one attempt at following a database, from connecting until it fails or is stopped.
type stream struct {
	plan     *plan
	sink     Sink
	log      *slog.Logger
	counters *counters
	// notify says that the outcome of state has changed.
	notify func()

	source     source
	started    time.Time
	stop       context.CancelFunc
	ended      chan struct{}
	wake       chan struct{}
	inspecting sync.Mutex
	inspector  inspector       // guarded by inspecting
	warned     map[string]bool // likewise
	debouncers map[*target]*debouncer
	awaited    atomic.Int32 // by successors, for whom no delete is put off

	mu           sync.Mutex
	pending      batch
	read         position   // how far the source has come
	ahead        *milestone // the oldest that it has yet to reach
	slow         bool       // the last took long to reach
	purgePending bool       // the first purge may have to be repeated
	applied      applied
	advanced     change.Signal // applied has changed
	failure      *fault        // why it ended
	blind        error         // why a table's changes do not arrive
	unheard      []targetID    // those that this affects
	spent        bool          // a new stream should take over
	applying     time.Time     // the oldest commit in the batch being applied
	lastLag      time.Duration
	lastDone     time.Time
}

// start runs the stream in the background.
func (s *stream) start(from origin) {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.started = time.Now()
	s.ended, s.wake = make(chan struct{}), make(chan struct{}, 1)
	s.debouncers = map[*target]*debouncer{}
	for _, t := range s.plan.targets {
		s.debouncers[t] = &debouncer{}
	}
	go func() {
		err := s.run(ctx, from)
		s.mu.Lock()
		s.failure = asFault(causeBroken, err)
		s.mu.Unlock()
		close(s.ended)
		s.notify()
	}()
}

func (s *stream) close() {
	s.stop()
	<-s.ended
}

func (s *stream) run(ctx context.Context, from origin) error {
	s.source = newSource(s.plan)
	defer s.source.close()
	s.inspector = inspector{source: s.source, plan: s.plan}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if from.recall {
		from.resume = later(from.resume, recall(ctx, s.sink, s.plan.database.WatchSlot))
	}
	var resume *position
	if from.resume != nil {
		resume = &from.resume.Position
	}
	start, resumed, err := s.source.open(ctx, resume, from.needsWitness && !from.relieves)
	if err != nil {
		return asFault(causeRefused, err)
	}
	s.applied.start = start
	s.reached(start)
	group.Go(func() error { return s.source.read(ctx, s) })
	group.Go(func() error { return s.keepInspecting(ctx) })
	group.Go(func() error { return s.keepGroupsReady(ctx) })
	group.Go(func() error {
		var proofs []checkpoint
		if resumed {
			proofs = []checkpoint{*from.resume}
		} else if proofs = from.witnesses(ctx, start); len(proofs) == 0 && from.needsWitness {
			return &fault{cause: "the follower before did not hand over"}
		}
		if purged := s.purgeUnproven(proofs); len(purged) > 0 {
			earlier, err := s.awaitEarlierCommits(ctx)
			if err != nil {
				s.salvage(changes{})
				return err
			}
			s.setPurgePending(len(earlier) > 0)
			group.Go(func() error { return s.purgeAfter(ctx, earlier, purged) })
		}
		return s.keepApplying(ctx)
	})
	return group.Wait()
}

// purgeUnproven closes the gap before the stream. A target is spared only if
// another stream has applied everything up to where this one starts:
//
//	new: opens its stream at P
//	new: asks the old follower for a checkpoint at or after P
//	old: answers once it has deleted all that was committed before P
//	new: reports that it is up, and only then the old one stops
//
// So a hand-over that goes wrong in any way costs a purge, never a missed change.
// See TestHandOverWaitsForTheOldFollower.
func (s *stream) purgeUnproven(proofs []checkpoint) (purged []*target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.plan.targets {
		proven := false
		for _, proof := range proofs {
			shape, covered := proof.Shapes[t.id]
			proven = proven || covered && shape == s.pending.end.Shapes[t.id]
		}
		if !proven {
			s.pending.of(t).addPurge(purgeGap)
			purged = append(purged, t)
		}
	}
	return purged
}

func (s *stream) committed(c changes, id commit, end position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending.commits) >= maxCommits {
		return &fault{cause: "too many commits are waiting", err: errUnreplayable}
	}
	if s.pending.merge(c); len(c.targets) > 0 {
		s.pending.commits = append(s.pending.commits, id)
	}
	if s.advance(end); s.prompt() {
		s.pending.hear(id.at)
	}
	return nil
}

func (s *stream) reached(p position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.advance(p); s.ahead == nil && s.prompt() {
		s.pending.hear(time.Now())
	}
}

// prompt reports that what arrives has just been sent. A stream that is far behind has commits and
// heartbeats too, and only its milestones tell. It needs mu. See TestStreamThatIsBehindIsNotCurrent.
func (s *stream) prompt() bool {
	return !s.slow && (s.ahead == nil || time.Since(s.ahead.at) < 2*heartbeat)
}

func (b *batch) hear(at time.Time) {
	if at.After(b.current) {
		b.current = at
	}
}

// advance needs mu. While a purge is pending, checkpoints cover nothing, so that a successor waits for it or does its own.
func (s *stream) advance(p position) {
	s.read, s.pending.end.Position = p, p
	if s.purgePending {
		s.pending.end.Position = position{Log: p.Log}
	}
	if s.ahead != nil && p.Offset >= s.ahead.offset {
		s.pending.hear(s.ahead.at)
		s.slow, s.ahead = time.Since(s.ahead.at) >= 2*heartbeat, nil
	}
	change.Poke(s.wake)
}

// keepInspecting outlasts a query that fails: a lock that holds up the catalog does not hold up the stream.
func (s *stream) keepInspecting(ctx context.Context) error {
	for sleep(ctx, inspectEvery) {
		err := s.refresh(ctx)
		if f, failed := errors.AsType[*fault](err); failed && (f.cause == causeUnreachable || turnedAway(f)) && ctx.Err() == nil {
			s.mu.Lock()
			s.blind, s.slow = f, true // the way to the database may be slow for the heartbeats too
			s.mu.Unlock()
		} else if err != nil {
			return err
		}
		if connect.WrongKind(err) { // the next stream purges, which must come after every node's loads have left this host
			sleep(ctx, connect.RoleLife)
			return err
		}
	}
	return ctx.Err()
}

// refresh purges the targets whose tables have changed in a way that the stream does not show.
func (s *stream) refresh(ctx context.Context) error {
	s.inspecting.Lock()
	defer s.inspecting.Unlock()
	began := time.Now()
	found, err := query(ctx, s.inspector.inspect)
	if err != nil {
		return err
	}
	if err := found.failure(stops); err != nil {
		return err
	}
	warned := map[string]bool{}
	for _, f := range found.findings {
		if f.Err == nil {
			continue
		}
		if warned[f.What] = true; !s.warned[f.What] {
			s.log.Warn("the change stream is degraded", "cause", f.Err, "remedy", f.Remedy)
		}
	}
	s.warned = warned

	now := found.shapes
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blind, s.unheard, s.spent = found.failure(blinds), found.unheard(s.plan), found.spent
	if found.end <= s.read.Offset {
		s.pending.hear(began)
		s.slow = time.Since(began) >= 2*heartbeat
	} else if s.ahead == nil {
		s.ahead = &milestone{found.end, began}
	}
	for _, t := range s.plan.targets {
		if before, known := s.pending.end.Shapes[t.id]; known && before != now[t.id] {
			s.pending.of(t).addPurge(purgeAltered)
		}
	}
	s.pending.end.Shapes = now
	change.Poke(s.wake)
	return nil
}

// query runs one of a source's queries.
func query[T any](ctx context.Context, ask func(context.Context) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	for range queryAttempts {
		if answer, err = ask(ctx); err == nil {
			return answer, nil
		}
	}
	return answer, asFault(causeUnreachable, err)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
