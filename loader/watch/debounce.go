package watch

import (
	"sync"
	"time"
)

// A debouncer lets a key's first delete through, and turns those in the interval after it into one at its end.
type debouncer struct {
	mu sync.Mutex
	// held has the keys that are in such an interval, and whether they have changed in it.
	held    map[string]bool
	queue   []lastDelete // in order of time
	weight  int
	changed int
}

type lastDelete struct {
	key string
	at  time.Time
}

func weightOf(key string) int { return 1 + len(key)/bytesPerEntry }

// admit returns those of keys that are to be deleted now. Past maxKeys, that is all the new ones.
func (d *debouncer) admit(keys []string, interval time.Duration, now time.Time) (due []string) {
	if interval == 0 {
		return keys
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		switch changed, held := d.held[key]; {
		case !held:
			due = append(due, key)
			d.hold(key, now)
		case !changed:
			d.held[key], d.changed = true, d.changed+1
		}
	}
	return due
}

func (d *debouncer) hold(key string, now time.Time) {
	if d.held == nil {
		d.held = map[string]bool{}
	}
	if d.weight < maxKeys {
		d.held[key], d.queue, d.weight = false, append(d.queue, lastDelete{key, now}), d.weight+weightOf(key)
	}
}

// release returns the changed keys whose interval is over, or all of them. next is zero if no other is waiting.
func (d *debouncer) release(interval time.Duration, now time.Time, all bool) (due []string, next time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.queue) > 0 && (all && d.changed > 0 || now.Sub(d.queue[0].at) >= interval) {
		key := d.queue[0].key
		if d.held[key] {
			due, d.changed = append(due, key), d.changed-1
		}
		delete(d.held, key)
		d.queue, d.weight = d.queue[1:], d.weight-weightOf(key)
	}
	for _, key := range due {
		d.hold(key, now)
	}
	if d.changed > 0 {
		next = d.queue[0].at.Add(interval)
	}
	return due, next
}
