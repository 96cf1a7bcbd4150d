package server

import (
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/route"
)

// A pendingRead that has computed keys, and so may wait for another client's SET.

// leasingOf is how a key of the command is read. Only the first window may wait, since the rest are read in the reply's turn.
func (p *pendingRead) leasingOf(key local.Key, first bool) tiers.Leasing {
	switch s := p.s; {
	case len(p.computed) == 0 || s.tiers.ComputedOf(key.DB(), key.Name()) == nil:
		return tiers.NoLease
	case first:
		return s.leases.leasingOf(key, p.number)
	}
	return tiers.Insists
}

// Waits reports that all it lacks is other clients' fills.
func (p *pendingRead) Waits() bool {
	for i := p.done; i < len(p.started); i++ {
		if r := &p.started[i]; !r.Done() && !r.Waits() {
			return false
		}
	}
	return len(p.computed) > 0
}

// SetAside lets the writes behind it go, but for those of its own keys.
func (p *pendingRead) SetAside() {
	p.s.cache.EndReading(p.reading)
	p.reading = route.Reading{}
	// Two MGETs could each wait for a key that the other has been told to compute.
	for i := range p.started {
		if r := &p.started[i]; r.Done() && r.Origin == tiers.FromLease {
			p.press()
			return
		}
	}
}

// press says that it holds up something else.
func (p *pendingRead) press() {
	if p.pressed {
		return
	}
	p.pressed = true
	p.eachUnanswered(p.s.cache.Press)
}

// Hurry ends its wait.
func (p *pendingRead) Hurry() { p.eachUnanswered(func(r *tiers.Read) { p.s.cache.EndWait(r, 0) }) }

func (p *pendingRead) eachUnanswered(f func(*tiers.Read)) {
	for i := p.done; i < len(p.started); i++ {
		if r := &p.started[i]; !r.Done() {
			f(r)
		}
	}
}

// noteNils comes before the reply is sent.
func (p *pendingRead) noteNils() {
	for i := range p.answers {
		if a := &p.answers[i]; a.Origin == tiers.FromLease {
			toldNil(p.s, p.keys[i], a.Early && !p.rereads)
		}
	}
}
