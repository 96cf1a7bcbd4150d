package faults_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tiercache/internal/resp"
)

// The checker's part for computed keys.

// fill is one SET of a page. Its value is its version, and its place among that version's fills.
type fill struct {
	write
	missed   read // the nil that it answers
	form     string
	reported bool
}

func (f *fill) String() string {
	return fmt.Sprintf("nil on node %d during %v, then %s with TTL %v on node %d during %v: %v",
		f.missed.node, f.missed.span, f.form, f.ttl, f.node, f.span, f.outcome)
}

// current stands in for the application's database.
func (c *checker) current(k *key) *write {
	c.mu.Lock()
	defer c.mu.Unlock()
	return k.writes[len(k.writes)-1]
}

// deleted records that the DEL of a page was acknowledged.
func (c *checker) deleted(w *write, node int, at moment) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.operations++
	w.node, w.outcome, w.ended = node, applied, at
}

// beginFill records a SET before it is sent, and returns its value. A page that slides has the same one for each version.
func (c *checker) beginFill(k *key, source *write, f *fill) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if source.fills = append(source.fills, f); k.slides() {
		return fmt.Sprintf("%d/0", source.version)
	}
	return fmt.Sprintf("%d/%d", source.version, len(source.fills)-1)
}

// parsePage gives what is not a page a version that no write has.
func parsePage(value resp.Value) (version int64, place int) {
	before, after, _ := strings.Cut(value.String(), "/")
	version, err := strconv.ParseInt(before, 10, 64)
	place, placeErr := strconv.Atoi(after)
	if err != nil || placeErr != nil || place < 0 {
		return absent - 1, 0
	}
	return version, place
}

// readPage judges the value that a read gave. Nil is always legal.
func (c *checker) readPage(k *key, r read, value resp.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.operations++; value.IsNull() {
		return
	}
	var place int
	r.version, place = parsePage(value)
	due := c.due(r)
	newest := k.newestBefore(due)
	c.count(noStaleSet, r.span, due < r.began)
	c.count(noFalseAnswer, r.span, false)

	at := slices.IndexFunc(k.writes, func(w *write) bool { return w.version == r.version })
	if at < 0 || place >= len(k.writes[at].fills) {
		c.violate(noFalseAnswer, "%s\n\tno client has set %q lately", k.describe(r, newest), value)
		return
	}
	f, broken := k.writes[at].fills[place], claim("")
	expires := f.ttl > 0 && !k.slides()
	if expires {
		c.count(fillExpires, r.span, f.outcome == unknown)
	}
	switch {
	case f.outcome == refused && !k.slides():
		broken = noFalseAnswer
	case at < newest && !c.wentUnchecked(k, r.version):
		broken = noStaleSet
	case expires && f.outcome == applied && r.began > f.ended+f.ttl+clockSlack:
		broken = fillExpires
	default:
		return
	}
	if f.reported { // once is enough
		c.tallies[broken].violated++
		return
	}
	f.reported = true
	text := fmt.Sprintf("%s on node %d during %v was %q\n\t%v", k.name, r.node, r.span, value, f)
	for _, w := range k.writes[at+1 : min(at+4, len(k.writes))] {
		text += fmt.Sprintf("\n\tversion %d, and DEL on node %d, during %v: %v", w.version, w.node, w.span, w.outcome)
	}
	c.violate(broken, "%s", text)
}

// wentUnchecked reports a version that was set through another node than gave its nil, while the two could not reach each other at all.
func (c *checker) wentUnchecked(k *key, version int64) bool {
	at := slices.IndexFunc(k.writes, func(w *write) bool { return w.version == version })
	return at >= 0 && slices.ContainsFunc(k.writes[at].fills, func(f *fill) bool { return f.node != f.missed.node && c.holds(allApart, f.node, f.missed.span) })
}

// answer is how a command on pages ended.
type answer struct {
	read
	command []string
}

// answered judges whether a command was free to fail. That Redis is down is no reason.
func (c *checker) answered(a answer) {
	holds := func(what condition) bool { return c.holds(what, a.node, a.span) }
	code, _, _ := strings.Cut(a.failure, " ")
	writes := a.command[0] != "GET" && a.command[0] != "MGET"
	var mayFail bool
	switch {
	case a.hungUp && holds(dead), holds(paused):
		mayFail = true
	case code == "OOM" || code == "MISCONF" || code == "READONLY": // Redis is up, and this is its own error
		mayFail = writes && holds(redisChanges)
	default: // a node that reaches neither Redis nor its peers refuses writes
		mayFail = writes && holds(redisAway) && holds(viewsDiffer)
	}
	c.observe(computedOutlive, a.span, mayFail, a.failure == "", "%v on node %d: %s", a.command, a.node, a.failure)
}
