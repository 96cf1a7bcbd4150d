package tiers

import (
	"iter"
	"sync"
	"time"

	"tiercache/internal/resp"
	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// LifeMillis draws a TTL for one of a loader's keys.
func LifeMillis(l *loader.Loader) int64 {
	return max(l.Conf.Jitter.Shorten(l.Conf.TTL).Milliseconds(), 1)
}

// WaitGroup is a Notifier to wait on.
type WaitGroup struct{ sync.WaitGroup }

// Notify is Done.
func (w *WaitGroup) Notify() { w.Done() }

func (t redisL2) delete(keys []local.Key, repeated bool) {
	// Nobody needs Redis's reply, so a delete that has to wait for it is remembered instead.
	select {
	case <-t.startDelete(keys, repeated, true):
	case <-time.After(t.timeout):
		<-t.startDelete(keys, repeated, false)
	}
}

func (t *Tiers) startDelete(keys []local.Key, repeated, tryRedis bool) (done <-chan struct{}) {
	var all WaitGroup
	for _, group := range upstream.Group(t.Redis, keys, local.Key.Name) {
		wire := resp.AppendBulk(resp.AppendHeader(nil, '*', 1+len(group)), "UNLINK")
		for _, key := range group {
			wire = resp.AppendBulk(wire, key.Name())
		}
		link := t.link(group[0])
		c := &Command{Request: Request{Wire: wire, Count: 1, Whole: true, Changes: Changes{Writes: group, Effect: Deletes}}}
		c.nodesOwn = true
		if c.DB, c.repeated, c.Via = group[0].DB(), repeated, (unreachable{}); tryRedis && !link.Down() {
			c.Via = link.Writes()
		}
		for _, key := range group {
			if t.bindingOf(key).computes() {
				c.Computed = append(c.Computed, ComputedChange{Key: key, Act: ActDelete})
			}
		}
		all.Add(1)
		t.forward(c, nil, &all)
	}
	finished := make(chan struct{})
	go func() {
		all.Wait()
		close(finished)
	}()
	return finished
}

// deleteLater remembers a delete that Redis has not taken, and invalidates the key.
func (t *Tiers) deleteLater(key local.Key, b *binding) {
	t.pendingDeletes.add(key)
	t.invalidate(key, b)
}

// purgeInstead purges the keys' loaders from Redis. The copies stay, since they have had every invalidation.
func (t *Tiers) purgeInstead(keys iter.Seq[local.Key]) {
	purged := make(map[*binding]bool)
	for key := range keys {
		if b := t.bindingOf(key); b != nil && !purged[b] {
			purged[b] = true
			t.log.Warn("too many deletes are waiting for Redis, so the loader will be purged from it", "loader", b.Name)
			t.purges.add(loaderPurge(b.Name), []*binding{b})
		}
	}
}

type unreachable struct{}

func (unreachable) Send(call *upstream.Call) {
	call.Sent = local.Now()
	call.Receiver.Received(nil, errStalled)
}

func keysOf(l *loader.Loader, names []string) []local.Key {
	keys := make([]local.Key, len(names))
	for i, name := range names {
		keys[i] = local.KeyOf(l.Conf.DB, name)
	}
	return keys
}

func namesOf(keys []local.Key) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.Name()
	}
	return names
}
