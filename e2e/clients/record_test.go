//go:build clients

package clients_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"
)

const (
	// tooSlow is when a web request has failed, whatever comes later. An enqueue may take any time.
	tooSlow = 5 * time.Second
	// atOnce is the longest that counts as no wait.
	atOnce = time.Second
	// steady is how long an app must have worked, to have recovered.
	steady = 3 * time.Second
)

// A kind of request.
type kind struct{ name, command, key string }

var (
	newKeyWrite = kind{"write of a new key", "set", "order:"}
	overwrite   = kind{"overwrite", "set", "price"}
	read        = kind{"read", "get", "price"}
	cachedRead  = kind{"cached read", "fetch", "page"}
	enqueue     = kind{"enqueue", "enqueue", "job"}
	publish     = kind{"message", "publish", "news"}
)

type request struct {
	id             int    // also the value that it writes
	prefix         string // keeps the frameworks' keys apart
	kind           kind
	sent, answered time.Time
	ok             bool
	value          string // or the error
	ran            bool   // the worker got it
}

func (r request) key() string {
	if r.kind == newKeyWrite {
		return r.prefix + r.kind.key + strconv.Itoa(r.id)
	}
	return r.prefix + r.kind.key
}

func (r request) pending() bool { return r.answered.IsZero() }

func (r request) took() time.Duration {
	if r.pending() {
		return time.Since(r.sent)
	}
	return r.answered.Sub(r.sent)
}

func (r request) worked() bool {
	switch {
	case r.kind == enqueue:
		return r.ok
	case r.kind == publish && !r.ran, r.kind == cachedRead && r.value == strconv.Itoa(r.id): // unheard, or a miss
		return false
	}
	return r.ok && r.took() <= tooSlow
}

// owed reports whether r is a job that was accepted and has not run.
func (r request) owed() bool { return r.kind == enqueue && r.ok && !r.ran }

var numbers = regexp.MustCompile(`[0-9a-f]*\d[0-9a-f]*`)

// fate is the same text for requests that ended alike.
func (r request) fate() string {
	speed := "at once"
	if r.took() > tooSlow {
		speed = "too late"
	} else if r.took() > atOnce {
		speed = "after a wait"
	}
	switch {
	case r.pending():
		return "no answer"
	case !r.ok:
		return fmt.Sprintf("failed %s: %.200s", speed, numbers.ReplaceAllString(r.value, "N"))
	case r.owed() || r.took() <= tooSlow && !r.worked():
		return "answered " + speed + ", to no effect"
	}
	return "answered " + speed
}

// A record is what became of one app.
type record struct {
	requests []request       // by ID
	warmUp   int             // how many of them came before the trial
	stored   map[string]bool // the new keys that Redis has in the end
	died     bool
}

func (r record) trial() []request { return r.requests[r.warmUp:] }

func (r record) count(matches func(request) bool) (n int) {
	for _, q := range r.trial() {
		if matches(q) {
			n++
		}
	}
	return n
}

// drained reports whether nothing is under way.
func (r record) drained() bool {
	return r.died || r.count(func(q request) bool { return q.pending() || q.owed() }) == 0
}

// recovered reports whether the latest requests worked. Those of the last moment may still be under way.
func (r record) recovered() bool {
	last := r.requests[len(r.requests)-1].sent
	return r.count(func(q request) bool {
		age := last.Sub(q.sent)
		return age > atOnce && age <= atOnce+steady && (!q.worked() || q.owed())
	}) == 0
}

// settled reports whether there is nothing more to wait for.
func (r record) settled() bool {
	return r.died || r.recovered() && r.count(func(q request) bool {
		return time.Since(q.sent) > atOnce && (q.pending() || q.owed())
	}) == 0
}

func (r record) lost(q request) bool { return q.kind == newKeyWrite && q.ok && !r.stored[q.key()] }

// wrong reports whether q read a value that was never written, or one that an acknowledged write had replaced.
// A write that failed, or that overlaps a later one, may be applied after it.
func (r record) wrong(q request) bool {
	if q.kind != read && q.kind != cachedRead || !q.ok {
		return false
	}
	id, err := strconv.Atoi(q.value)
	if err != nil || id < 0 || id >= len(r.requests) || r.requests[id].key() != q.key() {
		return true
	}
	seen := r.requests[id]
	return q.kind == read && seen.ok && slices.ContainsFunc(r.requests, func(w request) bool {
		return w.kind == overwrite && w.ok && w.sent.After(seen.answered) && w.answered.Before(q.sent)
	})
}
