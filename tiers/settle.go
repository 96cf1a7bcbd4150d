package tiers

import (
	"slices"
	"sync"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
)

const (
	maxSettling = 100_000 // keys of one loader; past it the loader is purged instead
	// longestSettleAtExit bounds how long a node that is stopping waits for its repeats to come due.
	longestSettleAtExit = 5 * time.Second
)

// settles holds the deletes that are to be repeated, since a load that followed
// the first may have read the old row from a lagging SQL replica.
type settles struct {
	mu       sync.Mutex
	byLoader map[string]*settling
	last     local.Time // when the last of them is due
}

type settling struct {
	keys []local.Key
	due  []local.Time // in order, as the delay is the same for all
	// purgeAt is when the next purge and the last are due. A later one must not
	// put off the next, or a steady flood of deletes would never be repeated.
	purgeAt []local.Time
}

// tradeForPurge lets one purge stand for the keys.
func (s *settling) tradeForPurge(due local.Time) {
	s.keys, s.due, s.purgeAt = nil, nil, append(s.purgeAt[:min(len(s.purgeAt), 1)], due)
}

func (s *settles) of(l *loader.Loader) (queue *settling, due local.Time) {
	if s.byLoader == nil {
		s.byLoader = make(map[string]*settling)
	}
	if s.byLoader[l.Name] == nil {
		s.byLoader[l.Name] = &settling{}
	}
	due = local.Now().Add(l.Conf.Settle)
	s.last = max(s.last, due)
	return s.byLoader[l.Name], due
}

func (s *settles) add(key local.Key, b *binding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, due := s.of(b.Loader)
	if len(queue.keys) == maxSettling {
		queue.tradeForPurge(due)
		return
	}
	queue.keys, queue.due = append(queue.keys, key), append(queue.due, due)
}

func (s *settles) addPurge(l *loader.Loader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, due := s.of(l)
	queue.tradeForPurge(due)
}

// settle repeats what is due.
func (t *Tiers) settle(now local.Time) {
	var (
		batches [][]local.Key
		purges  []*purge
	)
	t.settles.mu.Lock()
	for name, queue := range t.settles.byLoader {
		n, _ := slices.BinarySearch(queue.due, now)
		batches = slices.AppendSeq(batches, slices.Chunk(queue.keys[:n], repaidAtOnce))
		queue.keys, queue.due = queue.keys[n:], queue.due[n:]
		if n, _ := slices.BinarySearch(queue.purgeAt, now); n > 0 {
			queue.purgeAt, purges = queue.purgeAt[n:], append(purges, newPurge(name, "*", true))
		}
	}
	t.settles.mu.Unlock()
	for _, keys := range batches {
		t.delete(keys, true)
	}
	for _, p := range purges {
		t.announcePurge(p)
	}
}

func (t *Tiers) finishSettling() {
	t.settles.mu.Lock()
	wait := t.settles.last.Sub(local.Now())
	t.settles.mu.Unlock()
	if t.Redis != nil {
		time.Sleep(min(wait, longestSettleAtExit))
		t.settle(local.Never)
	}
}
