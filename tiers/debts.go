package tiers

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

const (
	maxDebts     = 100_000
	repaidAtOnce = 1000
	// refusedPause is the wait after a Redis that is up, such as a replica, has refused deletes.
	refusedPause = 200 * time.Millisecond
)

// debts are the loader keys whose write Redis did not take. Every node keeps
// them, and trusts Redis for such a key only after deleting it there:
//
//	writer: commits price 12, and sends DEL while Redis is down
//	Redis:  restarts from a snapshot that holds price 10
//	reader: finds 10 in Redis
//
// See TestDeleteInAnOutageOutlivesTheSnapshotAndItsNode.
type debts struct {
	count atomic.Int64
	warn  rate.Sometimes

	mu     sync.RWMutex
	owed   map[local.Key]uint64 // the serial number of the key's latest debt
	serial uint64
}

func (d *debts) has(key local.Key) bool {
	if d.count.Load() == 0 {
		return false
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.owed[key] != 0
}

func (d *debts) list() []local.Key {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Keys(d.owed))
}

// owe remembers a delete, and invalidates the key.
func (t *Tiers) owe(key local.Key, b *binding) {
	defer t.invalidate(key, b)
	if t.Redis == nil {
		return
	}
	d := &t.debts
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.owed) >= maxDebts {
		t.tradeDebtsForPurges()
	}
	if d.owed == nil {
		d.owed = make(map[local.Key]uint64)
	}
	d.serial++
	d.owed[key] = d.serial
	d.count.Store(int64(len(d.owed)))
}

// tradeDebtsForPurges purges from Redis each loader that has debts. The copies stay, since they have had every invalidation.
func (t *Tiers) tradeDebtsForPurges() {
	names := make(map[string]bool)
	for key := range t.debts.owed {
		if b := t.bindingOf(key); b != nil {
			names[b.Name] = true
		}
	}
	for name := range names {
		t.log.Warn("too many deletes are waiting for Redis, so the loader will be purged from it", "loader", name)
		t.distrustUntilScanned(newPurge(name, "*", true))
	}
	t.debts.owed = nil
}

// repay deletes the owed keys from each master that is up.
func (t *Tiers) repay() {
	for t.debts.count.Load() > 0 && slices.ContainsFunc(t.Redis.Links(), func(l upstream.LinkState) bool { return l.Up }) {
		repaid := false
		for link, serials := range t.payableDebts() {
			names := make([]string, 0, len(serials))
			for key := range serials {
				names = append(names, key.Name())
			}
			if err := link.Erase(names); err != nil {
				t.debts.warn.Do(func() {
					t.log.Warn("Redis does not take deletes, so it is not used for those keys until it has", "addr", link.Master().Addr(), "cause", err)
				})
				continue
			}
			t.debts.cancel(serials)
			t.announceDeletes(link, slices.Collect(maps.Keys(serials)))
			repaid = true
		}
		if !repaid {
			pause(t.ctx, refusedPause)
			return
		}
	}
}

func (t *Tiers) payableDebts() map[*upstream.Link]map[local.Key]uint64 {
	t.debts.mu.RLock()
	defer t.debts.mu.RUnlock()
	byLink, seen := make(map[*upstream.Link]map[local.Key]uint64), 0
	for key, serial := range t.debts.owed { // starts at random, so no master's debts hide another's
		if link := t.link(key); !link.Down() {
			if byLink[link] == nil {
				byLink[link] = make(map[local.Key]uint64)
			}
			byLink[link][key] = serial
		}
		if seen++; seen == repaidAtOnce {
			break
		}
	}
	return byLink
}

// cancel forgets the debts that were not renewed while they were being repaid.
func (d *debts) cancel(repaid map[local.Key]uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, serial := range repaid {
		if d.owed[key] == serial {
			delete(d.owed, key)
		}
	}
	d.count.Store(int64(len(d.owed)))
}
