package lease

import (
	"slices"
	"sync/atomic"
	"time"

	"tiercache/tiers/local"
)

// The owner's decision: which readers are told nil, and how long the others wait.

// Ask is one node's readers of a key.
type Ask struct {
	// Hosts has the address of each, in the order in which they are served.
	Hosts []string
	// Insisting counts those, at the start, that wait no longer.
	Insisting int
	// Early says that the key still has its value, and Again that the reader has had an early nil already.
	Early, Again bool
}

// Terms are a pattern's.
type Terms struct {
	Holders int
	// Life is how long a nil may take to be answered, and Patience how long it is expected to.
	Life, Patience time.Duration
	// Quiet is a Count's, and Wait the longest that a reader waits.
	Quiet, Wait time.Duration
	// Unfilled counts the misses that end with no fill.
	Unfilled *atomic.Uint64
}

// Grant answers an Ask.
type Grant struct {
	// Told counts the readers, from the first on, that get nil. The others ask again after Wait, or when the key changes.
	Told int
	Wait time.Duration
}

// Grant records the nils that it grants. Every other node must have recorded them too before a reader is told.
func (b *Book) Grant(key local.Key, ask *Ask, guard Guard, terms Terms, now local.Time) (Grant, *Nils) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.open(key, now)
	e.seeFence(guard.Fence)
	e.reckonUp(terms, now)
	nils := &Nils{Key: key, Guard: guard}
	if pause := e.pause(ask, terms, now); pause > 0 {
		return Grant{Wait: pause}, nils
	}
	if p, _ := b.pasts.GetIfPresent(b.hash(key)); p.took > 0 { // it may be a slow key among quick ones
		terms.Patience, terms.Quiet = max(terms.Patience, min(3*p.took, terms.Life)), max(terms.Quiet, 2*p.took)
	}
	told := e.decide(ask, terms, nils, now)
	for _, host := range ask.Hosts[:told] {
		nils.count(host, terms)
	}
	if told > 0 {
		e.add(nils, now)
		b.await(nils, now)
		b.keep(e, now)
	}
	if nils.Begins {
		e.unfilled = terms.Unfilled
	}
	if told == len(ask.Hosts) || ask.Early {
		return Grant{Told: told}, nils
	}
	e.contended = true
	until := e.due
	if e.isVoid(now) {
		until = min(until, e.voidUntil())
	}
	return Grant{Told: told, Wait: until.Sub(now)}, nils
}

// reckonUp counts a key that is read all the time, and never set, once for each lease.
func (e *entry) reckonUp(terms Terms, now local.Time) {
	if e.holders > 0 && now < e.reckon {
		return
	}
	if e.reckon = now.Add(terms.Life); e.holders > 0 && e.unfilled != nil {
		e.unfilled.Add(1)
	}
}

// decide returns how many are told nil, and says in nils what that does to the miss.
func (e *entry) decide(ask *Ask, terms Terms, nils *Nils, now local.Time) (told int) {
	switch computes := slices.ContainsFunc(ask.Hosts, func(host string) bool { return host != Nobody }); {
	case ask.Early && (e.isVoid(now) || e.passes(now)):
		return 0
	case e.passes(now):
		return len(ask.Hosts)
	case e.isVoid(now): // an old holder's SET could not be told from a new one's
		return ask.Insisting
	case !computes && e.holders == 0:
		nils.Due = terms.Patience
		return ask.Insisting
	}
	// Holders that are late, and for whom nobody has waited, were most likely only looking.
	free := terms.Holders - e.holders
	if nils.Begins = e.holders == 0 || now >= e.due; nils.Begins {
		free = terms.Holders
	}
	if ask.Early && !nils.Begins && !ask.Again {
		return 0
	}
	for told < len(ask.Hosts) && (told < ask.Insisting || free > 0) {
		if ask.Hosts[told] != Nobody {
			if free--; free >= 0 {
				nils.Due = terms.Patience
			}
		}
		told++
	}
	return told
}

func (nils *Nils) count(host string, terms Terms) {
	at := slices.IndexFunc(nils.Counts, func(c Count) bool { return c.Host == host })
	if at < 0 {
		life := terms.Life
		if host == Nobody {
			life = terms.Patience
		}
		at, nils.Counts = len(nils.Counts), append(nils.Counts, Count{Host: host, Life: life, Quiet: terms.Quiet})
	}
	if nils.Counts[at].N++; host != Nobody {
		nils.Holders++
	}
}
