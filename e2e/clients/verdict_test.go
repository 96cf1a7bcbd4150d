//go:build clients

package clients_test

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// spareFailures is one second of one kind of request: a node learns of Redis's return a moment after a client would.
	spareFailures = 2
	// copiesAfter is upstream.dead_after and a second. Until then a read may wait behind its connection's write.
	copiesAfter = 6 * time.Second
)

type period struct{ from, to time.Time }

func (p period) has(t time.Time) bool { return t.After(p.from) && t.Before(p.to) }

// An outcome sums up a record.
type outcome struct {
	died, recovered     bool
	lost, notRun, wrong int
	sent                int
	failed              map[kind]int
}

func (r record) outcome() outcome {
	o := outcome{
		died: r.died, recovered: r.recovered(), lost: r.count(r.lost), notRun: r.count(request.owed), wrong: r.count(r.wrong),
		sent: len(r.trial()), failed: map[kind]int{},
	}
	for _, q := range r.trial() {
		if !q.worked() {
			o.failed[q.kind]++
		}
	}
	return o
}

func (o outcome) String() string {
	var failed int
	for _, n := range o.failed {
		failed += n
	}
	return strings.Join(append([]string{fmt.Sprintf("%d of %d failed", failed, o.sent)}, o.harm(outcome{recovered: true})...), ", ")
}

// harm lists what befell o and not the other. None of it has a tolerance.
func (o outcome) harm(other outcome) (list []string) {
	add := func(happened bool, what ...any) {
		if happened {
			list = append(list, fmt.Sprint(what...))
		}
	}
	add(o.died && !other.died, "died")
	add(!o.died && !o.recovered, "never recovered") // a node must recover even where Redis's own clients do not
	add(o.lost > other.lost, o.lost, " writes lost")
	add(o.notRun > other.notRun && (!o.died || !other.died), o.notRun, " jobs not run") // two dead workers differ only in how many were accepted
	add(o.wrong > other.wrong, o.wrong, " wrong values")
	return list
}

type comparison struct {
	control, cached outcome
	hung            int // requests that took too long through nodes, where the control failed at once
	unread          int // cached reads that a node did not answer promptly in the outage
	// gaveWay counts the requests of an outage's last seconds that worked on Redis by waiting for its return.
	// Replies on one connection go in order, so a node has to fail them to answer the cached reads behind them.
	gaveWay map[kind]int
}

func compare(control, cached record, mustReadCopies period, oneConnection bool) comparison {
	c := comparison{control: control.outcome(), cached: cached.outcome(), gaveWay: map[kind]int{}}
	for i, q := range cached.trial() {
		twin := control.trial()[i]
		if oneConnection && q.kind != cachedRead && mustReadCopies.has(q.sent) && twin.worked() && !q.ok {
			c.gaveWay[q.kind]++
		}
		if !twin.ok && twin.took() <= atOnce && q.took() > tooSlow {
			c.hung++
		}
		if q.kind == cachedRead && mustReadCopies.has(q.sent) && !q.worked() {
			c.unread++
		}
	}
	return c
}

// worse lists the ways in which the side with nodes did worse.
func (c comparison) worse() []string {
	list := c.cached.harm(c.control)
	for k, n := range c.cached.failed {
		if n-c.gaveWay[k] > c.control.failed[k]+spareFailures {
			list = append(list, fmt.Sprintf("%s: %d failed, against %d on Redis", k.name, n, c.control.failed[k]))
		}
	}
	if c.hung > 0 {
		list = append(list, fmt.Sprintf("%d requests hung that failed at once on Redis", c.hung))
	}
	if c.unread > 0 {
		list = append(list, fmt.Sprintf("%d cached reads failed in the outage", c.unread))
	}
	slices.Sort(list)
	return list
}
