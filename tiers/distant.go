package tiers

import (
	"sync"
	"sync/atomic"

	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// Before a distant Redis, a load answers its readers after one round trip and the query. Two more claims
// go with the flight's own, which takes the usual steps:
//
//	a head start: has the owner take the fence while the flight is still asking Redis
//	a preview:    ends as soon as the row is known, before the fill

// role is what a claim is for. Nodes exchange these numbers, and one that knows none takes each claim for an ordinary one.
type role uint8

const (
	ordinary  role = iota
	headStart      // begins a load if Redis lacks the key and can be filled, and waits for no result
	preview        // begins none
)

// nothing ends a claim that has no result.
var nothing = &loaded{err: resp.Error("NOTHING")}

// hurries reports that readers wait for a load whose fill would cross the distance.
func (f *flight) hurries() bool {
	return f.link.Distant() && f.loads && f.binding.queries() && !f.terms.background && f.terms.maxAge == 0
}

func (f *flight) claimAs(role role) *claim {
	c := &claim{key: f.key, binding: f.binding, terms: f.terms, flight: f}
	c.terms.role = role
	return c
}

// giveHeadStart comes before the flight asks Redis. It passes over whatever could still stop the load once
// Redis has answered, and a key that a replica will answer for at once.
func (f *flight) giveHeadStart() {
	t := f.t
	if f.hurries() && !t.replicaServes(f.key) && f.link.Fillable() && f.trustsRedis() && t.Config().Limits.ClientLoadRate == 0 &&
		t.copyOf(f.key, f.binding, standIn) == nil && !t.Filters.Lacks(f.binding.Loader, f.key.Name()) {
		t.queueHeadStart(f.claimAs(headStart))
	}
}

// previewsOf returns the claims that are to follow the flights' own. They answer the readers by themselves.
func previewsOf(flights []*flight) (previews []*claim) {
	for _, f := range flights {
		if f.previewed = f.hurries(); f.previewed {
			previews = append(previews, f.claimAs(preview))
		}
	}
	if len(previews) > 0 {
		go func(ended <-chan *claim, n int) {
			for range n {
				c := <-ended
				c.flight.answerEarly(c.result)
			}
		}(collect(previews), len(previews))
	}
	return previews
}

// showRow ends the previews of a load whose query has returned.
func (l *load) showRow() {
	if !l.distant || l.guard == nil {
		return
	}
	l.guard.shard.Lock()
	defer l.guard.shard.Unlock()
	l.shown = new(l.row)
	waiting := l.joined[:0]
	for _, c := range l.joined {
		if c.terms.role == preview {
			c.end(l.shown)
		} else {
			waiting = append(waiting, c)
		}
	}
	l.joined = waiting
}

// earlyAnswer is a flight's answer while its fill is under way.
type earlyAnswer struct {
	Answer
	filled chan struct{}
}

// earlyAnswers is all of those on this node.
type earlyAnswers struct {
	count atomic.Int64
	all   sync.Map // its keys are *earlyAnswer
}

func (e *earlyAnswers) add(a *earlyAnswer) {
	e.all.Store(a, nil)
	e.count.Add(1)
}

func (e *earlyAnswers) end(a *earlyAnswer) {
	close(a.filled)
	e.all.Delete(a)
	e.count.Add(-1)
}

func (f *flight) answerEarly(row *loaded) {
	if row.err != nil || row.ends != 0 && row.ends <= local.Now() {
		return
	}
	s := f.t.shardOf(f.key)
	s.Lock()
	defer s.Unlock()
	if !f.previewed {
		return
	}
	f.early = &earlyAnswer{row.answer(f.binding), make(chan struct{})}
	f.early.loader, f.guard.early = f.binding.number, f.early
	f.t.fillsBehind.add(f.early)
	f.t.counts.waits[f.early.Origin].observe(local.Now().Sub(f.began))
	r := f.waiters
	for f.waiters = nil; r != nil; {
		next := r.next
		f.enlist(r)
		r = next
	}
}

// answersEarly gives r the row, if that is known already. It needs the shard's lock.
func (f *flight) answersEarly(r *Read) bool {
	if f.early == nil || r.NeedsFill || f.binding.ending() && r.asked >= f.early.Expires {
		return false
	}
	r.finish(f.early.Answer, false)
	return true
}

// fillEnded comes when the flight's own claim has ended.
func (f *flight) fillEnded() {
	if !f.previewed {
		return
	}
	s := f.t.shardOf(f.key)
	s.Lock()
	defer s.Unlock()
	if f.early != nil {
		if f.guard.early == f.early {
			f.guard.early = nil
		}
		f.t.fillsBehind.end(f.early)
	}
	f.previewed, f.early = false, nil
}

// awaitFills keeps a command from overtaking the fill of a row that this node has served: it would find no key, and void the fill.
// See TestCommandBehindAnEarlyAnswerWaitsForTheFill.
func (t *Tiers) awaitFills(keys ...local.Key) {
	if t.fillsBehind.count.Load() == 0 {
		return
	}
	for _, key := range keys {
		var early *earlyAnswer
		s := t.shardOf(key)
		s.Lock()
		if g := s.find(key); g != nil {
			early = g.early
		}
		s.Unlock()
		if early != nil {
			t.startLoads()
			<-early.filled
		}
	}
}

// awaitAllFills is awaitFills for a command that lists keys, as a client does to delete those that it finds.
func (t *Tiers) awaitAllFills() {
	var behind []*earlyAnswer // first, so that later ones add nothing to the wait
	for early := range t.fillsBehind.all.Range {
		behind = append(behind, early.(*earlyAnswer))
	}
	for _, early := range behind {
		t.startLoads()
		<-early.filled
	}
}
