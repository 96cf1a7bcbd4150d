package regions

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
	"unique"

	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/internal/backlog"
	"tiercache/internal/change"
)

const (
	// usualName is the length up to which a change counts as one against the bound. A longer one counts as several.
	usualName = 256
	// purgeWeight is how many a purge counts as, since the region takes them one at a time, each with a scan.
	purgeWeight = 100
	// batchBytes bounds the names in a batch. A purge stands for a change that would not fit by itself.
	batchBytes = 64 << 10
)

// region is what is waiting for one other cluster, and how this node reaches it.
type region struct {
	name  string
	peers Peers
	log   *slog.Logger
	stop  context.CancelFunc

	added    chan struct{} // unsent has grown
	progress change.Signal // the link has failed, or the region has taken a batch

	// mu also orders the notes to peers.
	mu      sync.Mutex
	ledgers map[string]*ledger // by the node that is to send them
	own     *ledger
	// These are parts of own. The rest of it is on its way.
	unsent, refused map[Change]struct{}
	link
	progressed      bool // the region has answered a batch since the peers were last shown that
	sent, overflows uint64
}

// ledger is the changes that one node has yet to get to the region. Each node has its own, since
// the region's word that it has one node's delete of a key says nothing of another node's.
type ledger struct {
	backlog.Set[Change]
	weight int
	// orphaned is when its node was found to be gone or lagging; zero while it is well.
	orphaned time.Time
	// moved is when it was begun, or its node last showed progress.
	moved time.Time
}

// line is one change of a ledger.
type line struct {
	Change
	backlog.Entry
}

func newRegion(name string, cfg *conf.Region, peers Peers, log *slog.Logger) *region {
	r := &region{name: name, peers: peers, log: log, added: make(chan struct{}, 1), own: new(ledger), link: link{cfg: cfg}}
	r.ledgers = map[string]*ledger{peers.Name(): r.own}
	return r
}

func (c Change) weight() int {
	if c.Act.purges() {
		return purgeWeight + len(c.Name)/usualName
	}
	return 1 + len(c.Name)/usualName
}

// purgeOf stands for any changes of a pattern's keys. It is no Doubt: the loads that follow it
// are the likeliest to be refused, and would fall back on the very rows that were deleted.
func purgeOf(pattern unique.Handle[Pattern]) Change { return Change{pattern, Purge, "*"} }

func (l *ledger) put(n line) line {
	if _, waiting := l.Get(n.Change); !waiting {
		l.weight += n.weight()
	}
	return line{n.Change, l.Put(n.Change, n.Entry)}
}

func (l *ledger) remove(lines ...line) {
	for _, n := range lines {
		if l.Remove(n.Change, n.Serial) {
			l.weight -= n.weight()
		}
	}
}

// lines lists those that wanted reports.
func (l *ledger) lines(wanted func(line) bool) []line {
	lines := make([]line, 0, l.Len())
	for c, e := range l.All() {
		if wanted(line{c, e}) {
			lines = append(lines, line{c, e})
		}
	}
	return lines
}

func anyLine(line) bool { return true }

func (r *region) add(changes []Change, now time.Time) {
	lines := make([]line, len(changes))
	for i, c := range changes {
		if len(c.Name) > batchBytes {
			c = purgeOf(c.Pattern)
		}
		lines[i] = line{c, backlog.Entry{Since: now}}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.enter(lines)
	r.keepBound()
}

// enter makes the lines this node's to send, under numbers of its own. It needs mu.
func (r *region) enter(lines []line) {
	entered := make([]line, len(lines))
	for i, n := range lines {
		n.Serial = r.own.Serial() + 1
		entered[i] = r.own.put(n)
		mark(&r.unsent, n.Change)
	}
	r.tell(noteAdded, r.peers.Name(), entered)
	change.Poke(r.added)
}

func mark(set *map[Change]struct{}, c Change) {
	if *set == nil {
		*set = make(map[Change]struct{})
	}
	(*set)[c] = struct{}{}
}

// strike takes lines out of a node's ledger, on every node. It needs mu.
func (r *region) strike(node string, lines []line) {
	r.forget(r.ledgers[node], lines)
	r.tell(noteRemoved, node, lines)
}

// forget needs mu.
func (r *region) forget(l *ledger, lines []line) {
	if l.remove(lines...); l != r.own {
		return
	}
	for _, n := range lines {
		if _, waiting := l.Get(n.Change); !waiting {
			delete(r.unsent, n.Change)
			delete(r.refused, n.Change)
		}
	}
}

// keepBound trades deletes for purges, while the cluster has too many and this node more than its share. It needs mu.
func (r *region) keepBound() {
	for r.own.weight > backlog.Most/len(r.ledgers) && r.weight() > backlog.Most && r.tradeLargest() {
	}
}

func (r *region) weight() (sum int) {
	for _, l := range r.ledgers {
		sum += l.weight
	}
	return sum
}

// tradeLargest lets one purge stand for this node's changes of the pattern that has most.
func (r *region) tradeLargest() (traded bool) {
	tradable := func(c Change) bool { return c != purgeOf(c.Pattern) }
	weights := make(map[unique.Handle[Pattern]]int)
	var largest unique.Handle[Pattern]
	for c := range r.own.Keys() {
		if !tradable(c) {
			continue
		}
		if weights[c.Pattern] += c.weight(); weights[c.Pattern] > weights[largest] {
			largest = c.Pattern
		}
	}
	if len(weights) == 0 {
		return false
	}
	lines := r.own.lines(func(n line) bool { return n.Pattern == largest && tradable(n.Change) })
	r.trade(lines)
	r.log.Warn("too many deletes are waiting for the region, so their loader will be purged there", "keys", largest.Value().Glob, "deletes", len(lines))
	return true
}

// trade lets a purge stand for some of this node's lines of one pattern. It needs mu.
func (r *region) trade(lines []line) {
	oldest := slices.MinFunc(lines, func(a, b line) int { return a.Since.Compare(b.Since) })
	r.enter([]line{{purgeOf(oldest.Pattern), oldest.Entry}}) // first, in case this node dies between the two
	r.strike(r.peers.Name(), lines)
	r.overflows++
}

// tell needs mu.
func (r *region) tell(kind noteKind, node string, lines []line) {
	for len(lines) > 0 {
		var note []byte
		note, lines = appendSection(nil, section{kind: kind, region: r.name, node: node, lines: lines}, time.Now())
		r.peers.Broadcast(cluster.Regions, note, nil)
	}
}

// drained reports that a node which is stopping need not wait: the rest is refused, or must be left to a peer.
func (r *region) drained() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.own.Len() == len(r.refused) || r.cause != "" && len(r.peers.Members()) > 1
}

func (r *region) stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Stats{Name: r.name, Up: !r.upSince.IsZero(), Cause: r.cause, RoundTrip: r.roundTrip, Sent: r.sent, Overflows: r.overflows}
	for _, l := range r.ledgers {
		s.Backlog, s.Lag = s.Backlog+l.Len(), max(s.Lag, l.Age(time.Now()))
	}
	return s
}
