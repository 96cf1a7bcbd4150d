package watch

import (
	"context"
	"errors"
	"maps"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
)

// How far a stream has come, as it tells the other nodes.

// checkpoint is a promise: for these targets, every change up to Position has been deleted or purged.
type checkpoint struct {
	Position position `json:"position"`
	Shapes   shapes   `json:"shapes"`
}

// later prefers a, unless b is further on in the same log. Either may be nil.
func later(a, b *checkpoint) *checkpoint {
	if a == nil || b != nil && b.Position.covers(a.Position) {
		return b
	}
	return a
}

// holdGrain bounds the checkpoints that wait, to a few for each second of debounce and settle.
const holdGrain = 250 * time.Millisecond

// applied is the batches that a stream has dealt with. A delete that debounce puts off, or that
// settle is yet to repeat, would die with this node. So a successor replays from before it.
// See TestDebouncedDeleteOutlivesItsFollower.
type applied struct {
	start   position
	latest  *checkpoint // nil until the gap before the stream is closed
	holding bool        // debounce is putting off one of its deletes
	current time.Time
	final   *checkpoint // nothing is left to do for it
	waiting []heldCheckpoint
}

type heldCheckpoint struct {
	*checkpoint
	until time.Time
}

// add takes a batch, after which the deletes that were due at released have been made.
func (a *applied) add(b batch, released time.Time, holding bool) {
	a.latest, a.holding, a.current = &b.end, holding, b.current
	if a.final == nil {
		a.final = &checkpoint{a.start, b.end.Shapes}
		a.final.Position.Offset = min(a.start.Offset, b.end.Position.Offset)
	}
	var until time.Time
	for t := range b.targets {
		if l := t.loader.Load(); l != nil && l.Conf.Debounce+l.Conf.Settle > 0 {
			if due := released.Add(l.Conf.Debounce + l.Conf.Settle + holdGrain); due.After(until) {
				until = due
			}
		}
	}
	if last := len(a.waiting) - 1; last >= 0 && !until.Add(-holdGrain).After(a.waiting[last].until) {
		a.waiting[last].checkpoint = a.latest
	} else {
		a.waiting = append(a.waiting, heldCheckpoint{a.latest, until})
	}
	for len(a.waiting) > 0 && a.waiting[0].until.Before(released) {
		a.final, a.waiting = a.waiting[0].checkpoint, a.waiting[1:]
	}
}

// streamState is a snapshot of a stream.
type streamState struct {
	checkpoint *checkpoint // nil until the stream has begun to apply changes
	// proof is for a successor that this stream will outlast. It is nil while a delete is put off.
	proof   *checkpoint
	failure *fault // nil until it has ended
	blind   error
	unheard []targetID
	spent   bool
	lag     time.Duration
	current time.Time
}

func (s streamState) following() bool { return s.checkpoint != nil && s.failure == nil }

func (s *stream) state() streamState {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := streamState{failure: s.failure, blind: s.blind, unheard: s.unheard, spent: s.spent, current: s.applied.current}
	if s.applied.latest != nil && (s.failure == nil || !errors.Is(s.failure, errUnreplayable)) {
		if state.checkpoint = s.stillWanted(s.applied.final); !s.applied.holding {
			state.proof = s.stillWanted(s.applied.latest)
		}
	}
	if time.Since(s.lastDone) < 2*cluster.JobHeartbeat {
		state.lag = s.lastLag
	}
	if !s.prompt() && !state.current.IsZero() {
		state.lag = max(state.lag, time.Since(state.current))
	}
	if !s.applying.IsZero() {
		state.lag = max(state.lag, time.Since(s.applying))
	}
	return state
}

// stillWanted is c without the targets that a reload has removed.
func (s *stream) stillWanted(c *checkpoint) *checkpoint {
	c = &checkpoint{c.Position, maps.Clone(c.Shapes)}
	for _, t := range s.plan.targets {
		if t.loader.Load() == nil {
			delete(c.Shapes, t.id)
		}
	}
	return c
}

// checkpointAt waits until the stream has applied everything up to p. It
// returns nil if it will not, and at once if it has yet to close its own gap:
// two new streams must not vouch for each other.
func (s *stream) checkpointAt(ctx context.Context, p position) *checkpoint {
	s.awaited.Add(1)
	defer s.awaited.Add(-1)
	for change.Poke(s.wake); ; {
		advanced := s.advanced.Next()
		state := s.state()
		if !state.following() || state.checkpoint.Position.Log != p.Log {
			return nil
		}
		if state.proof != nil && state.proof.Position.covers(p) {
			return state.proof
		}
		select {
		case <-advanced:
		case <-s.ended:
		case <-ctx.Done():
			return nil
		}
	}
}
