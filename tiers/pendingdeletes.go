package tiers

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tiercache/internal/backlog"
	"tiercache/internal/change"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

const (
	maxPendingDeletes = backlog.Most
	deletesAtOnce     = backlog.AtOnce
	// deleteRetry is the wait after a round that deleted nothing, as when Redis is a replica.
	deleteRetry = 200 * time.Millisecond
)

// pendingDeletes are the loader keys whose write Redis did not take. Every node keeps
// them, and trusts Redis for such a key only after deleting it there:
//
//	writer: commits price 12, and sends DEL while Redis is down
//	Redis:  restarts from a snapshot that holds price 10
//	reader: finds 10 in Redis
//
// See TestDeleteInAnOutageOutlivesTheSnapshotAndItsNode.
type pendingDeletes struct {
	// overflow takes over the keys when there are too many. Redis must be distrusted for them when it returns.
	overflow func(iter.Seq[local.Key])
	// deleted follows each batch that Redis has taken.
	deleted func(*upstream.Link, []local.Key)

	count atomic.Int64
	added change.Signal

	mu   sync.RWMutex
	keys backlog.Set[local.Key]
}

func (d *pendingDeletes) has(key local.Key) bool {
	if d.count.Load() == 0 {
		return false
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	_, waiting := d.keys.Get(key)
	return waiting
}

func (d *pendingDeletes) list() []local.Key {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(d.keys.Keys())
}

func (d *pendingDeletes) add(key local.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, waiting := d.keys.Get(key); !waiting && d.keys.Len() == maxPendingDeletes {
		d.overflow(d.keys.Keys())
		d.keys.Clear()
	}
	d.keys.Add(key, time.Now())
	d.count.Store(int64(d.keys.Len()))
	d.added.Notify()
}

// run deletes the keys from each master as soon as it is up, until ctx ends.
func (d *pendingDeletes) run(ctx context.Context, redis *upstream.Redis, log *slog.Logger) {
	warn := rate.Sometimes{Interval: time.Minute}
	for d.added.Await(ctx, func() bool { return d.count.Load() > 0 }) && ctx.Err() == nil {
		added, redisChanged := d.added.Next(), redis.Changed.Next()
		batches, progress := d.nextBatches(redis), false
		for link, batch := range batches {
			if err := d.send(link, batch); err == nil {
				progress = true
			} else {
				warn.Do(func() {
					log.Warn("Redis does not take deletes, so it is not used for those keys until it has", "addr", link.Master().Addr(), "cause", err)
				})
			}
		}
		if progress {
			continue
		}
		change.Pause(ctx, deleteRetry, redisChanged) // or each new key would cost a look at them all
		if len(batches) == 0 {
			select {
			case <-added:
			case <-redisChanged:
			case <-ctx.Done():
			}
		}
	}
}

// nextBatches picks keys whose links are up, with their serial numbers.
func (d *pendingDeletes) nextBatches(redis *upstream.Redis) map[*upstream.Link]map[local.Key]uint64 {
	if !slices.ContainsFunc(redis.Links(), func(l upstream.LinkState) bool { return l.Up }) {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	byLink, picked := make(map[*upstream.Link]map[local.Key]uint64), 0
	for key, e := range d.keys.All() { // starts at random, so a master that refuses hides no other's keys
		link := redis.Link(key)
		if link.Down() {
			continue
		}
		if byLink[link] == nil {
			byLink[link] = make(map[local.Key]uint64)
		}
		byLink[link][key] = e.Serial
		if picked++; picked == deletesAtOnce {
			break
		}
	}
	return byLink
}

func (d *pendingDeletes) send(link *upstream.Link, batch map[local.Key]uint64) error {
	names := make([]string, 0, len(batch))
	for key := range batch {
		names = append(names, key.Name())
	}
	if err := link.Erase(names); err != nil {
		return err
	}
	d.remove(batch)
	d.deleted(link, slices.Collect(maps.Keys(batch)))
	return nil
}

// remove forgets the keys that were not added again while their batch was under way.
func (d *pendingDeletes) remove(batch map[local.Key]uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, serial := range batch {
		d.keys.Remove(key, serial)
	}
	d.count.Store(int64(d.keys.Len()))
}
