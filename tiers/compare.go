package tiers

import (
	"context"
	"slices"
	"sync"
	"time"

	"tiercache/internal/change"
	"tiercache/loader"
	"tiercache/tiers/local"
)

const (
	keysPerLook = 256
	// maxSuspects bounds the keys that wait for another look. Past it, no more are started.
	maxSuspects = 50_000
	// mostLooks is when a key that differs each time, but is written in between, is given up.
	mostLooks = 4
	// deleteGrace is the time that an application has from its commit to its DEL.
	deleteGrace = time.Second
	suspectPoll = 20 * time.Millisecond
)

// comparison compares one loader's keys with SQL. Any write makes them differ for a moment, so a key
// that differs is only a suspect. It is wrong if it still differs once that write's delete would have come.
//
// Why two looks that see the same difference are not enough, and the key must be unwritten between them:
//
//	writer: commits 12
//	look:   finds 10 in the cache, and 12 in SQL
//	writer: deletes the key; commits 10, and deletes it
//	reader: loads 10
//	writer: commits 12
//	look:   finds 10 in the cache, and 12 in SQL
//
// See TestValueThatComesBackIsNoDifference.
type comparison struct {
	t        *Tiers
	b        *binding
	priority loader.Priority
	// report gets each key once, unless the context ends first. Its calls may overlap.
	report func([]Verification)

	looking    sync.Mutex // one look at a time, so that they do not crowd each other out of the budget
	readSize   int        // how many keys a look reads from Redis at once
	rechecking sync.WaitGroup
	cleared    change.Signal

	mu       sync.Mutex
	suspects map[local.Key]struct{}
}

func (t *Tiers) newComparison(b *binding, priority loader.Priority, report func([]Verification)) *comparison {
	return &comparison{t: t, b: b, priority: priority, report: report, suspects: make(map[local.Key]struct{})}
}

// start takes the first look at those of the keys that are not suspects already, and leaves later looks to the background.
func (c *comparison) start(ctx context.Context, keys []local.Key) {
	for keys := range slices.Chunk(keys, keysPerLook) {
		if !c.cleared.Await(ctx, c.hasRoom) {
			return
		}
		if keys = c.unsuspected(keys); len(keys) == 0 {
			continue
		}
		if suspects := c.conclude(c.look(ctx, keys), func(int) bool { return false }); len(suspects) > 0 {
			c.rechecking.Go(func() { c.recheck(ctx, suspects) })
		}
	}
}

// wait returns once every key that was started has been reported.
func (c *comparison) wait() { c.rechecking.Wait() }

func (c *comparison) hasRoom() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.suspects) < maxSuspects
}

func (c *comparison) unsuspected(keys []local.Key) []local.Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(keys), func(key local.Key) bool { _, is := c.suspects[key]; return is })
}

// conclude reports the keys that do not differ, or whose verdict is final, and returns the rest as suspects.
func (c *comparison) conclude(seen []*sighting, final func(i int) bool) (suspects []*sighting) {
	var ended []*sighting
	var verifications []Verification
	for i, s := range seen {
		if s.Verdict() == Differs && !final(i) {
			suspects = append(suspects, s)
		} else {
			ended, verifications = append(ended, s), append(verifications, s.Verification)
		}
	}
	if releaseSightings(ended); len(ended) > 0 {
		c.report(verifications)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range ended {
		delete(c.suspects, s.Key)
	}
	for _, s := range suspects {
		c.suspects[s.Key] = struct{}{}
	}
	c.cleared.Notify()
	return suspects
}

func (c *comparison) recheck(ctx context.Context, suspects []*sighting) {
	for looks := 2; len(suspects) > 0; looks++ {
		c.awaitDeletes(ctx, suspects)
		earlier, keys := suspects, make([]local.Key, len(suspects))
		for i, s := range earlier {
			keys[i] = s.Key
		}
		var seen []*sighting
		if ctx.Err() == nil {
			seen = c.look(ctx, keys)
		}
		suspects = c.conclude(seen, func(i int) bool {
			if seen[i].repeats(earlier[i]) && !earlier[i].written() {
				return true
			}
			if looks == mostLooks {
				seen[i].giveUp()
			}
			return looks == mostLooks
		})
		releaseSightings(earlier)
	}
}

// awaitDeletes returns once each write that the suspects' queries saw has had time to delete its key, or all have been written.
func (c *comparison) awaitDeletes(ctx context.Context, suspects []*sighting) {
	await := func(limit time.Duration, reached func() bool) {
		for end := local.Now().Add(limit); local.Now() < end && !reached() && change.Pause(ctx, suspectPoll, nil); {
			for len(suspects) > 0 && suspects[0].written() {
				suspects = suspects[1:]
			}
			if len(suspects) == 0 {
				return
			}
		}
	}
	// A stream that is later than watch_max_lag is no write under way, but a fault.
	if asked := local.Now(); len(c.b.Conf.Watch) > 0 {
		await(c.b.Database.Conf.WatchMaxLag, func() bool { return c.t.L1.WatchOf(c.b.number).Current >= asked })
	}
	await(deleteGrace+c.t.Peers.Timeout()+c.b.Conf.Debounce+c.b.Conf.Settle, func() bool { return false })
}

// repeats reports that some place differs with the value that differed there before.
func (s *sighting) repeats(earlier *sighting) bool {
	for i, f := range s.Findings {
		at := slices.IndexFunc(earlier.Findings, func(e Finding) bool { return e.Place == f.Place && e.Verdict == Differs })
		if f.Verdict == Differs && at >= 0 && earlier.held[at].digest == s.held[i].digest {
			return true
		}
	}
	return false
}

func (s *sighting) giveUp() {
	for i, f := range s.Findings {
		if f.Verdict == Differs {
			s.Findings[i] = Finding{Place: f.Place, Verdict: Changing, Detail: "it kept changing"}
		}
	}
}

// repair deletes the keys that differ. Their settle has been waited out, so that is not repeated.
func (t *Tiers) repair(ended []Verification) (deleted []local.Key) {
	for _, v := range ended {
		if v.Verdict() == Differs {
			deleted = append(deleted, v.Key)
		}
	}
	if len(deleted) > 0 {
		t.l2.delete(deleted, true)
	}
	return deleted
}
