package watch

import (
	"context"
	"slices"
	"time"
)

// A stream's first purge must not be the last word on a commit that it ran ahead of:
//
//	database: logs a commit, and waits for a standby before it shows it
//	stream:   starts after that commit, and purges
//	reader:   loads the old row, which then stays until its TTL
//
// Postgres does not tell such a commit from a transaction that will run for hours. So the
// purge waits only for as long as most take, and is repeated as the others end.
//
// See TestFirstPurgeWaitsUntilEarlierCommitsAreVisible and TestLongTransactionHoldsUpNoDelete.

// earlierPatience is how long the first purge waits, and the least time between its repeats.
const earlierPatience = 500 * time.Millisecond

// awaitEarlierCommits returns the transactions that outlast its patience.
func (s *stream) awaitEarlierCommits(ctx context.Context) ([]string, error) {
	earlier, err := query(ctx, s.source.committing)
	deadline := time.Now().Add(earlierPatience)
	for pause := time.Millisecond; len(earlier) > 0 && err == nil && time.Now().Before(deadline); pause = min(2*pause, 100*time.Millisecond) {
		earlier, err = s.stillRunning(ctx, earlier, pause)
	}
	return earlier, err
}

// purgeAfter purges whenever some of earlier have ended, since the rest may never do so.
func (s *stream) purgeAfter(ctx context.Context, earlier []string, targets []*target) error {
	for len(earlier) > 0 {
		left, err := s.stillRunning(ctx, earlier, earlierPatience)
		if err != nil {
			return err
		}
		if len(left) < len(earlier) {
			s.mu.Lock()
			s.pending.purgeAll(targets, purgeGap)
			s.mu.Unlock()
			s.setPurgePending(len(left) > 0)
		}
		earlier = left
	}
	return nil
}

func (s *stream) setPurgePending(pending bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.purgePending = pending
	s.advance(s.read)
}

// stillRunning returns those of ids that have not ended after a pause.
func (s *stream) stillRunning(ctx context.Context, ids []string, pause time.Duration) ([]string, error) {
	if !sleep(ctx, pause) {
		return nil, ctx.Err()
	}
	now, err := query(ctx, s.source.committing)
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !slices.Contains(now, id) }), err
}
