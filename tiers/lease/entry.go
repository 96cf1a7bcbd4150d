package lease

import (
	"container/list"
	"slices"
	"sync/atomic"
	"time"

	"tiercache/tiers/local"
)

// Nobody is the address of nils that no SET answers. Only time ends them.
const Nobody = ""

// maxHosts bounds the addresses that one key counts apart. The nils of any more are Nobody's.
const maxHosts = 256

// Nils is some readers of a key being told nil, as nodes tell each other of it.
type Nils struct {
	Key    local.Key
	Counts []Count
	Guard
	// Holders counts those that are to compute it. It is 0 in a handover, which may repeat nils.
	Holders int
	// Begins says that they are the first of a miss. Its fill is expected within Due, unless that is 0.
	Begins bool
	Due    time.Duration
}

// Count is the nils of one address.
type Count struct {
	Host string
	N    int
	// Life is how long their SETs may take. A delete has overtaken some of them, unless Void is 0.
	Life, Void time.Duration
	// Quiet is how long they may take once the address has a surplus.
	Quiet time.Duration
}

// Guard is what Redis checks the SETs of some nils against.
type Guard struct {
	// Fence is the token that a delete removes. It is empty if Redis could not be fenced.
	Fence string
	// Hidden, for an early nil, names the value that it hid.
	Hidden string
}

// span is how long some nils may yet be answered, and how long by a value that is older than a delete.
type span struct{ until, voidUntil local.Time }

func (s *span) extend(other span) {
	s.until, s.voidUntil = max(s.until, other.until), max(s.voidUntil, other.voidUntil)
}

func (s *span) void() { s.voidUntil = s.until }

// count is one address's nils. Its SETs cannot be told apart, so it stays void until the last has come.
type count struct {
	host string
	n    int
	span
	surplus
}

// miss is the time from a key's first nil to its fill.
type miss struct {
	holders    int        // the nils since it began
	began, due local.Time // began is 0 once a delete has made its length meaningless
	contended  bool       // this node has had a reader wait
}

type entry struct {
	key    local.Key
	counts []count
	Guard
	unfencedUntil local.Time
	miss
	tally     tally
	nextPause local.Time

	unfilled *atomic.Uint64 // set if this node granted the miss's first nil
	reckon   local.Time     // when it counts as unfilled, though readers go on being told nil
	place    *list.Element
	bytes    int
}

// weigh returns by how much the entry has grown.
func (e *entry) weigh() (grown int) {
	const entryBytes, countBytes = 340, 72
	grown = entryBytes + len(e.key) + countBytes*cap(e.counts) - e.bytes
	e.bytes += grown
	return grown
}

func (e *entry) void() {
	e.began, e.tally = 0, tally{}
	for i := range e.counts {
		e.counts[i].void()
		e.tally.voided += e.counts[i].n
	}
}

func (e *entry) voidUntil() (until local.Time) {
	for _, c := range e.counts {
		until = max(until, c.voidUntil)
	}
	return until
}

func (e *entry) isVoid(now local.Time) bool { return e.voidUntil() > now }

// passes reports that waiting has been in vain, so readers are told nil at once.
func (e *entry) passes(now local.Time) bool { return now >= e.due && (e.contended || e.isVoid(now)) }

func (e *entry) index(host string) int {
	return slices.IndexFunc(e.counts, func(c count) bool { return c.host == host })
}

// seeFence takes a new token for a delete that this node has yet to hear of, or never will.
func (e *entry) seeFence(fence string) {
	if fence == "" {
		return
	}
	if e.Fence != "" && e.Fence != fence {
		e.void()
	}
	e.Fence = fence
}

func (e *entry) add(nils *Nils, now local.Time) {
	if e.seeFence(nils.Fence); nils.Begins {
		e.miss = miss{began: now}
	}
	if e.holders += nils.Holders; nils.Hidden != "" {
		e.Hidden = nils.Hidden
	}
	if nils.Due > 0 {
		e.due = now.Add(nils.Due)
	}
	for _, c := range nils.Counts {
		if len(e.counts) >= maxHosts && e.index(c.Host) < 0 {
			c.Host = Nobody
		}
		if e.index(c.Host) < 0 {
			e.counts = append(e.counts, count{host: c.Host})
		}
		to := &e.counts[e.index(c.Host)]
		if to.n == 0 && c.Host != Nobody {
			to.floor, to.dueAt = c.N, now.Add(c.Life)
		}
		to.n, to.quietAt = to.n+c.N, max(to.quietAt, now.Add(c.Quiet))
		if to.extend(span{until: now.Add(c.Life)}); c.Void > 0 {
			to.extend(span{voidUntil: now.Add(c.Void)})
			e.tally = tally{voided: e.tally.voided + c.N}
		}
		if nils.Fence == "" {
			e.unfencedUntil = max(e.unfencedUntil, to.until)
		}
	}
}

// nils is the inverse of add.
func (e *entry) nils(now local.Time) *Nils {
	left := func(until local.Time) time.Duration { return max(until.Sub(now), 0) }
	nils := &Nils{Key: e.key, Guard: e.Guard, Due: left(e.due)}
	if e.unfencedUntil > now {
		nils.Fence = ""
	}
	for _, c := range e.counts {
		nils.Counts = append(nils.Counts, Count{Host: c.host, N: c.n, Life: left(c.until), Void: left(c.voidUntil), Quiet: left(c.quietAt)})
	}
	return nils
}
