package tiers

import (
	"errors"
	"slices"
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

// delete is a client's DEL of keys in one database, for the node's own use.
func (t *Tiers) delete(keys []local.Key, repeated bool) {
	if t.Redis == nil {
		for _, key := range keys {
			t.forget(key, repeated)
		}
		return
	}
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
		c := &Command{Call: upstream.Call{Wire: wire, Count: 1}, Via: link, DB: group[0].DB(), Writes: group, Effect: Deletes, repeated: repeated}
		if !tryRedis || link.Down() {
			c.Via = unreachable{}
		}
		all.Add(1)
		t.Forward(c, &all)
	}
	finished := make(chan struct{})
	go func() {
		all.Wait()
		close(finished)
	}()
	return finished
}

type unreachable struct{}

func (unreachable) Send(call *upstream.Call) { call.Receiver.Received(nil, errStalled) }

func keysOf(l *loader.Loader, names []string) []local.Key {
	keys := make([]local.Key, len(names))
	for i, name := range names {
		keys[i] = local.KeyOf(l.Conf.DB, name)
	}
	return keys
}

// watchSink is the write path, as the change stream uses it.
type watchSink struct{ t *Tiers }

func (s watchSink) Delete(l *loader.Loader, names []string) {
	if len(names) > 0 {
		s.t.delete(keysOf(l, names), false)
	}
}

func (s watchSink) Purge(l *loader.Loader, keepStale bool) {
	s.t.announcePurge(newPurge(l.Name, "*", keepStale))
	if l.Conf.Settle > 0 {
		s.t.settles.addPurge(l)
	}
}

// warmStore is the read path, as the warm-up uses it.
type warmStore struct{ t *Tiers }

// Unsettled waits for the purge with which a change stream starts. See TestWarmUpOutlastsTheStreamsPurges.
func (s warmStore) Unsettled(l *loader.Loader) bool {
	if len(l.Conf.Watch) == 0 {
		return false
	}
	underWay := func(p *purge) bool { return p.loader == l.Name && !p.stuck() }
	return !s.t.Watcher.Ready() || s.t.RedisUp() && slices.ContainsFunc(s.t.purges.pending(), underWay)
}

func (s warmStore) Has(l *loader.Loader, names []string) ([]bool, error) {
	var (
		has      = make([]bool, len(names))
		failures = make([]error, len(names))
		all      sync.WaitGroup
	)
	for i, key := range keysOf(l, names) {
		link := s.t.link(key)
		if link == nil {
			e := s.t.L1.Peek(key)
			has[i] = e != nil && withinTTL(e, local.Now())
			continue
		}
		if link.Down() {
			failures[i] = errStalled
			break
		}
		all.Add(1)
		link.Read(&upstream.Call{Receiver: upstream.ReceiverFunc(func(replies []resp.Value, err error) {
			if failures[i] = err; err == nil {
				has[i] = upstream.ParseRead(upstream.WantTTL, replies, 0).Kind == local.Exists
			}
			all.Done()
		})}, key.Name(), upstream.WantTTL)
	}
	all.Wait()
	for _, err := range failures {
		if err != nil {
			return nil, err
		}
	}
	return has, nil
}

func (s warmStore) Warm(l *loader.Loader, name string) error {
	key := local.KeyOf(l.Conf.DB, name)
	b := s.t.bindingOf(key)
	if b == nil {
		return errLoaderDiffers
	}
	link := s.t.link(key)
	terms := loadTerms{due: whenAbsent, background: true, forRedis: link != nil && link.Fillable()}
	ended := make(awaitedLoad, 1)
	s.t.askOwner(key, b, terms, ended)
	if result := <-ended; result.err != nil {
		return errors.New(resp.Value(result.err).String())
	}
	return nil
}
