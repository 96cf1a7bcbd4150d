package faults_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// streamLag is how long a change stream that nothing disturbs may take to delete a key.
	streamLag = 1500 * time.Millisecond
	// clockSlack covers Redis's whole milliseconds, and its use of the wall clock.
	clockSlack = 5 * time.Millisecond
	// absent is the version of a nil.
	absent = -1
)

// claim is one thing that the checker holds replies against.
type claim string

const (
	nothingEvicted  claim = "Redis evicts nothing"
	staysRevoked    claim = "1 no return after a partition"
	writesSeen      claim = "1 writes are seen"
	borrowedCurrent claim = "1 no replaced value is lent"
	noStaleFill     claim = "2 no stale fill"
	noStaleSet      claim = "2 no stale computed value"
	commitsSeen     claim = "2 watch sees commits"
	oneQuery        claim = "3 one miss, one query"
	readsOutlive    claim = "4 reads are answered"
	computedOutlive claim = "4 computed keys outlive Redis"
	noFalseAnswer   claim = "5 no false answer"
	notPastTTL      claim = "5 not past its TTL"
	notPastItsEnd   claim = "5 not past its row's end"
	fillExpires     claim = "5 computed, not past its TTL"
	appliedOnce     claim = "5 a write is applied once"
	withinBudget    claim = "6 within the budget"
	redisIsOrdinary claim = "7 Redis stays ordinary"
)

var claims = []claim{
	nothingEvicted, writesSeen, staysRevoked, borrowedCurrent, noStaleFill, noStaleSet, commitsSeen, oneQuery, readsOutlive,
	computedOutlive, noFalseAnswer, notPastTTL, notPastItsEnd, fillExpires, appliedOnce, withinBudget, redisIsOrdinary,
}

// occasional claims are tested only by certain faults, which a short run may not draw.
var occasional = []claim{nothingEvicted, staysRevoked}

// family is a kind of key.
type family string

const (
	product family = "product" // a loader key: commit, then DEL
	watched family = "watched" // a loader key: commit only
	plain   family = "plain"   // SET, with or without a TTL, and DEL
	counter family = "counter" // INCR
	fixed   family = "fixed"   // a loader key that never changes
	banner  family = "banner"  // a plain key that never changes
	session family = "session" // a plain key that is read only in an outage
	page    family = "page"    // a computed key: its readers SET it, and its writer sends DEL
)

func (f family) loads() bool { return f == product || f == watched || f == fixed }

// outcome is what a client learns of its write.
type outcome int

const (
	underWay outcome = iota
	applied
	refused // certainly not applied
	unknown // it may have been applied, or may still be
)

func (o outcome) String() string { return [...]string{"under way", "applied", "refused", "unknown"}[o] }

// write is one change to a key. For a product or a page it spans the commit and the DEL.
type write struct {
	span
	version int64
	ttl     time.Duration
	outcome outcome
	// Only a page's write has these: the node that took it, and the SETs of its version.
	node  int
	fills []*fill
}

// key is a key's recent history. One client writes it, one write at a time, with rising versions.
type key struct {
	name   string
	family family
	id     int
	writes []*write
	// unsure counts the INCRs of unknown outcome that the counter's value has yet to account for.
	unsure   int64
	unsureAt moment
}

// read is one GET. failure is an error reply, and hungUp says that there was no reply.
type read struct {
	span
	node    int
	version int64
	failure string
	hungUp  bool
}

type tally struct{ checked, inFaults, excused, violated int }

// checker holds each reply against the promises as it arrives. It keeps a minute of writes, and no reads.
type checker struct {
	timeline

	mu         sync.Mutex
	operations int
	tallies    map[claim]*tally
	violations []string // the first few of each claim
}

func newChecker() *checker {
	c := &checker{tallies: map[claim]*tally{}}
	for _, name := range claims {
		c.tallies[name] = &tally{}
	}
	return c
}

// count records that a claim was put to the test, unless it was excused.
func (c *checker) count(name claim, during span, excused bool) {
	switch t := c.tallies[name]; {
	case excused:
		t.excused++
	case c.holds(faulty, anyNode, during):
		t.inFaults++
		fallthrough
	default:
		t.checked++
	}
}

func (c *checker) violate(name claim, format string, args ...any) {
	t := c.tallies[name]
	if t.violated++; t.violated <= 5 {
		c.violations = append(c.violations, fmt.Sprintf("%s: ", name)+fmt.Sprintf(format, args...))
	}
}

// observe judges a claim that needs no history.
func (c *checker) observe(name claim, during span, excused, ok bool, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count(name, during, excused); !ok && !excused {
		c.violate(name, "during %v: %s", during, fmt.Sprintf(format, args...))
	}
}

// begin records a write before it is sent.
func (c *checker) begin(k *key, version int64, ttl time.Duration, at moment) *write {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 1; i < len(k.writes) && k.writes[i].ended < at-memory; i++ {
		if k.writes[i].outcome == applied {
			k.writes, i = k.writes[i:], 0
		}
	}
	w := &write{span: span{at, never}, version: version, ttl: ttl}
	k.writes = append(k.writes, w)
	return w
}

func (c *checker) end(w *write, o outcome, at moment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.operations++
	w.outcome, w.ended = o, at
}

// incremented judges an INCR, which is recorded only once it has ended.
func (c *checker) incremented(k *key, during span, o outcome, value int64) {
	if o != applied {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.operations++; o == unknown {
			k.unsure, k.unsureAt = k.unsure+1, during.ended
		}
		return
	}
	last := k.writes[len(k.writes)-1].version
	c.observe(appliedOnce, during, false, last < value && value <= last+1+k.unsure,
		"INCR %s gave %d after %d, with %d of unknown outcome", k.name, value, last, k.unsure)
	c.end(c.begin(k, value, 0, during.began), applied, during.ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.unsure = max(k.unsure-(value-last-1), 0); c.landed(k.unsureAt, during.began) {
		k.unsure = 0
	}
}

// landed reports that a write whose client gave up on it can no longer arrive, since the faults that could hold it have ended.
func (c *checker) landed(gaveUp, by moment) bool { return c.lastCalm(faulty, 0, by) > gaveUp }

// read judges a GET.
func (c *checker) read(k *key, r read) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.operations++
	mayFail := c.mayFail(k, r)
	c.count(readsOutlive, r.span, mayFail)
	if r.hungUp || r.failure != "" {
		code, _, _ := strings.Cut(r.failure, " ")
		// A key that the node does not cache is forwarded, and gets Redis's own error.
		known := slices.Contains([]string{"LOADING", "OVERLOADED", "LOADFAILED"}, code) || code == "BUSY" && !k.family.loads()
		if !mayFail || !r.hungUp && !known {
			c.violate(readsOutlive, "%s on node %d during %v: %s", k.name, r.node, r.span, r.failure)
		}
		return
	}

	due := c.due(r)
	if k.family.loads() {
		due = min(due, c.since(oldFallbacks, r.node, r.span))
	}
	excused := due < r.began
	name := writesSeen
	switch k.family {
	case product:
		name = noStaleFill
	case watched:
		name, due = commitsSeen, c.lastCalm(streamBehind, streamLag, due)
		excused = excused || due < r.began-streamLag
	}
	if k.family != fixed && k.family != banner { // they would flatter the count
		c.count(name, r.span, excused)
	}
	c.count(noFalseAnswer, r.span, false)

	newest := k.newestBefore(due)
	source := k.sourceOf(r, func(i int) bool {
		w := k.writes[i]
		return i >= newest || w.outcome == unknown && !c.landed(w.ended, k.writes[newest].began)
	})
	switch {
	case source == nil && k.sourceOf(r, func(int) bool { return true }) == nil:
		c.violate(noFalseAnswer, "%s", k.describe(r, newest))
	case source == nil:
		c.violate(name, "%s", k.describe(r, newest))
	case source.ttl > 0 && r.version != absent:
		c.count(notPastTTL, r.span, source.outcome == unknown)
		if source.outcome == applied && r.began > source.ended+source.ttl+clockSlack {
			c.violate(notPastTTL, "%s", k.describe(r, newest))
		}
	}
}

// due is the moment before which r must see every write. A node that is apart must still show those from before it was.
func (c *checker) due(r read) moment { return min(r.began, c.since(apart, r.node, r.span)) }

// newestBefore is the index of the last write that was acknowledged before that moment.
func (k *key) newestBefore(due moment) int {
	newest := len(k.writes) - 1
	for newest > 0 && (k.writes[newest].outcome != applied || k.writes[newest].ended >= due) {
		newest--
	}
	return newest
}

// mayFail reports whether the promises leave the node free to give this read no answer.
func (c *checker) mayFail(k *key, r read) bool {
	switch {
	case r.hungUp:
		return c.holds(dead, r.node, r.span)
	case k.family == banner && c.holds(copiesDoubted, r.node, r.span):
		return c.holds(redisAway, r.node, r.span)
	case (k.family == fixed || k.family == banner) && !c.holds(cold, r.node, r.span):
		return false // it has a copy
	case c.holds(paused, r.node, r.span):
		return true
	case k.family.loads():
		return c.holds(sqlAway, r.node, r.span)
	}
	return c.holds(redisAway, r.node, r.span)
}

// sourceOf returns the latest write, of those that eligible admits, that explains what r returned.
func (k *key) sourceOf(r read, eligible func(i int) bool) *write {
	for i, w := range slices.Backward(k.writes) {
		explains := w.version == r.version
		if r.version == absent && w.ttl > 0 {
			explains = w.began+w.ttl-clockSlack <= r.ended
		} else if k.family == counter && r.version != absent { // INCRs that are under way or unsure lie between the recorded values
			explains = w.version <= r.version && (i+1 < len(k.writes) && r.version < k.writes[i+1].version || r.version <= w.version+1+k.unsure)
		}
		if explains && w.outcome != refused && w.began <= r.ended && eligible(i) {
			return w
		}
	}
	return nil
}

func (k *key) describe(r read, newest int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "GET %s on node %d during %v gave version %d, and version %d was due", k.name, r.node, r.span, r.version, k.writes[newest].version)
	for _, w := range k.writes[max(newest-3, 0):min(newest+3, len(k.writes))] {
		fmt.Fprintf(&text, "\n\tversion %d, TTL %v, during %v: %s", w.version, w.ttl, w.span, w.outcome)
	}
	return text.String()
}
