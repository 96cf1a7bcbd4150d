package watch

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tiercache/cluster"
	"tiercache/internal/change"
)

const (
	// inspectEvery bounds how long a change that is not in the stream, such as DDL on Postgres, goes unseen.
	inspectEvery = 2 * time.Second
	// maxCommits bounds the transactions that wait to become visible.
	maxCommits = 500_000
	// queryAttempts lets a query on the side lose its connection without costing a purge.
	queryAttempts = 2
)

// checkpoint is a promise: for these targets, every change up to Position has been deleted or purged.
type checkpoint struct {
	Position position `json:"position"`
	Shapes   shapes   `json:"shapes"`
}

// batch is what was read while the previous batch was being applied.
type batch struct {
	changes
	commits []commit
	end     checkpoint
}

// stream is one attempt at following a database, from connecting until it fails or is stopped.
type stream struct {
	plan     *plan
	sink     Sink
	log      *slog.Logger
	counters *counters
	// witnesses returns the checkpoints of other streams, once they have reached start.
	witnesses func(ctx context.Context, start position) []checkpoint
	// notify says that the outcome of state has changed.
	notify func()

	source     source
	started    time.Time
	stop       context.CancelFunc
	ended      chan struct{}
	wake       chan struct{}
	inspecting sync.Mutex
	warned     map[string]bool // guarded by inspecting

	mu           sync.Mutex
	pending      batch
	read         position      // how far the source has come
	purgePending bool          // the first purge may have to be repeated
	applied      *checkpoint   // nil until the gap before the stream is closed
	advanced     change.Signal // applied has changed
	failure      *fault        // why it ended
	blind        error         // why a table's changes do not arrive
	spent        bool          // a new stream should take over
	applying     time.Time     // the oldest commit in the batch being applied
	lastLag      time.Duration
	lastDone     time.Time
}

// start runs the stream in the background, replaying from resume if it can. resume may be nil.
func (s *stream) start(resume *checkpoint) {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.started = time.Now()
	s.ended, s.wake = make(chan struct{}), make(chan struct{}, 1)
	go func() {
		err := s.run(ctx, resume)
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

func (s *stream) run(ctx context.Context, resume *checkpoint) (err error) {
	if s.source, err = newSource(s.plan); err != nil {
		return err
	}
	defer s.source.close()
	if err := s.refresh(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	var from *position
	if resume != nil {
		from = &resume.Position
	}
	start, resumed, err := s.source.open(ctx, from)
	if err != nil {
		return asFault(causeRefused, err)
	}
	s.reached(start)
	group.Go(func() error { return s.source.read(ctx, s) })
	group.Go(func() error { return s.keepInspecting(ctx) })
	group.Go(func() error {
		var proofs []checkpoint
		if resumed {
			proofs = []checkpoint{*resume}
		} else {
			proofs = s.witnesses(ctx, start)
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
	if len(c.targets) > 0 {
		s.pending.merge(c)
		s.pending.commits = append(s.pending.commits, id)
	}
	s.advance(end)
	return nil
}

func (s *stream) reached(p position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(p)
}

// advance needs mu. While a purge is pending, checkpoints cover nothing, so that a successor waits for it or does its own.
func (s *stream) advance(p position) {
	s.read, s.pending.end.Position = p, p
	if s.purgePending {
		s.pending.end.Position = position{Log: p.Log}
	}
	change.Poke(s.wake)
}

// keepInspecting outlasts a query that fails: a lock that holds up the catalog does not hold up the stream.
func (s *stream) keepInspecting(ctx context.Context) error {
	for sleep(ctx, inspectEvery) {
		err := s.refresh(ctx)
		if f, failed := errors.AsType[*fault](err); failed && f.cause == causeUnreachable && ctx.Err() == nil {
			s.mu.Lock()
			s.blind = f
			s.mu.Unlock()
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// refresh purges the targets whose tables have changed in a way that the stream does not show.
func (s *stream) refresh(ctx context.Context) error {
	s.inspecting.Lock()
	defer s.inspecting.Unlock()
	found, err := query(ctx, s.source.inspect)
	if err != nil {
		return err
	}
	if err := found.failure(stops); err != nil {
		return err
	}
	warned := map[string]bool{}
	for _, f := range found.findings {
		if f.Err != nil && f.severity == degrades {
			if warned[f.What] = true; !s.warned[f.What] {
				s.log.Warn("the change stream is degraded", "cause", f.Err, "remedy", f.Remedy)
			}
		}
	}
	s.warned = warned

	now := found.shapes(s.plan)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blind, s.spent = found.failure(blinds), found.spent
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

// streamState is a snapshot of a stream.
type streamState struct {
	checkpoint *checkpoint // nil until the stream has begun to apply changes
	failure    *fault      // nil until it has ended
	blind      error
	spent      bool
	lag        time.Duration
}

func (s streamState) following() bool { return s.checkpoint != nil && s.failure == nil }

func (s *stream) state() streamState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := streamState{failure: s.failure, blind: s.blind, spent: s.spent}
	if s.applied != nil && (s.failure == nil || !errors.Is(s.failure, errUnreplayable)) {
		state.checkpoint = &checkpoint{s.applied.Position, maps.Clone(s.applied.Shapes)}
		for _, t := range s.plan.targets {
			if t.loader.Load() == nil {
				delete(state.checkpoint.Shapes, t.id)
			}
		}
	}
	if time.Since(s.lastDone) < 2*cluster.JobHeartbeat {
		state.lag = s.lastLag
	}
	if !s.applying.IsZero() {
		state.lag = max(state.lag, time.Since(s.applying))
	}
	return state
}

// checkpointAt waits until the stream has applied everything up to p. It
// returns nil if it will not, and at once if it has yet to close its own gap:
// two new streams must not vouch for each other.
func (s *stream) checkpointAt(ctx context.Context, p position) *checkpoint {
	for {
		advanced := s.advanced.Next()
		state := s.state()
		if !state.following() || state.checkpoint.Position.Log != p.Log {
			return nil
		}
		if state.checkpoint.Position.covers(p) {
			return state.checkpoint
		}
		select {
		case <-advanced:
		case <-s.ended:
		case <-ctx.Done():
			return nil
		}
	}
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
