package lease

import (
	"time"

	"tiercache/tiers/local"
)

// How a key gets over a nil that no SET answers, as when a computation has failed.
//
// Any later SET from that address could be its answer, which would leave a later nil unanswered in turn. So time alone
// never ends the doubt while the key is read, and one that is often deleted would never be cached again.

// tally proves a value newer than a delete: more SETs have brought it than there were nils before that delete.
type tally struct {
	voided int // those nils
	value  uint64
	votes  int // no more than the value's SETs
}

func (t *tally) proven() bool { return t.votes > t.voided }

func (t *tally) vote(value uint64) {
	switch {
	case t.proven():
	case t.votes == 0 || t.value == value:
		t.value, t.votes = value, t.votes+1
	default:
		t.votes--
	}
}

// surplus is for values that differ each time. An address's nils are written off once it has had that many
// unanswered for a whole lease, and has had no new one for much longer than a computation takes.
type surplus struct {
	floor          int // the fewest that it has had
	dueAt, quietAt local.Time
}

func (c *count) writeOff(now local.Time) {
	if c.floor == 0 || now < max(c.dueAt, c.quietAt) {
		return
	}
	c.n -= c.floor
	if c.floor, c.dueAt = c.n, c.until; c.n == 0 {
		c.until = 0
	}
}

// pause is how long readers are to wait, so that a void key has its quiet. One that cannot wait spoils it, and the next try is a lease later.
func (e *entry) pause(ask *Ask, terms Terms, now local.Time) (d time.Duration) {
	for _, c := range e.counts {
		if c.floor > 0 && c.voidUntil > now && now >= c.dueAt {
			d = max(d, c.quietAt.Sub(now))
		}
	}
	if d == 0 || d >= terms.Wait || ask.Early || now < e.nextPause {
		return 0
	}
	if ask.Insisting > 0 {
		e.nextPause = now.Add(terms.Life)
		return 0
	}
	return d
}
