package cluster

import (
	"encoding/binary"
	"time"

	"tiercache/internal/fields"
)

// Only a note's sender knows whom it has skipped, and that ends with its process:
//
//	this node: is paused
//	peer:      broadcasts without it, and is restarted
//	this node: resumes, and is taken on by a process that has skipped nobody
//
// So a node that was away needs the word of every process that it knew, or else that of
// one witness: a process that it knew, and that has had no note from any other meanwhile.
// See TestNodeThatWasAwayNeedsAWitness.

// absence is a time in which this node was paused, or heard none of its peers. It is open until a peer has spoken or is given up on.
type absence struct {
	since, until time.Duration // until is forever while no peer is heard
	// knew has the names of the peers of that time, and whether each has taken this node on since.
	knew map[string]bool
	// ending says that it is to be judged as soon as no handover is due.
	ending bool
	// suspect says that some process which this node never knew may have broadcast.
	suspect bool
	vouched bool
}

// testimony is what a handover says of the notes of other nodes than its sender.
type testimony struct {
	given bool // older versions give none
	// When its sender started, and the last time that it had a note or may have missed one.
	born, lastNote time.Duration
}

// noteHeard records that some other node has broadcast, or may have.
func (c *Cluster) noteHeard() { c.lastNote.Store(int64(c.now())) }

func (c *Cluster) testify() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.step.absence != nil { // two nodes that were away together must not vouch for each other
		return nil
	}
	last, now := time.Duration(c.lastNote.Load()), c.now()
	quiet := now - last
	if last == 0 {
		quiet = longestQuiet
	}
	return binary.AppendUvarint(binary.AppendUvarint(nil, uint64(now)), uint64(quiet))
}

// longestQuiet stands for never, and leaves room for arithmetic.
const longestQuiet = forever / 2

// parseTestimony errs on the late side, by the time that it was under way.
func parseTestimony(encoded []byte, now time.Duration) testimony {
	r := fields.Reader{Rest: encoded}
	age, quiet := r.UpTo(uint64(longestQuiet)), r.UpTo(uint64(longestQuiet))
	return testimony{given: !r.Bad, born: now - time.Duration(age), lastNote: now - time.Duration(quiet)}
}

// beAbsent opens an absence, or prolongs the open one. It is nil for a node that has yet to be in step, and so trusts nothing.
func (c *Cluster) beAbsent(since, until time.Duration) *absence {
	if !c.step.established {
		return nil
	}
	if c.step.absence == nil {
		c.step.absence = &absence{since: since, knew: map[string]bool{}}
	}
	a := c.step.absence
	a.until, a.vouched = max(a.until, until), false
	return a
}

// awaitWordOf makes p one of those who may have broadcast without this node.
func (a *absence) awaitWordOf(p *peer) {
	if a != nil {
		a.knew[p.name] = false
	}
}

// judgeIsolation follows a peer's falling silent. If no other is heard, it may be this node that is cut
// off. Hanging up makes each of them take it on again, even if it was only that peer that was paused.
func (c *Cluster) judgeIsolation(now time.Duration) {
	if a := c.step.absence; a != nil && a.until == forever {
		return
	}
	for _, p := range c.peers {
		if p.inbound != nil && now-p.inbound.lastHeard() < p.timeout/2 {
			return
		}
	}
	a := c.beAbsent(now-c.Timeout(), forever)
	for _, p := range c.peers {
		if a.awaitWordOf(p); a != nil && p.inbound != nil {
			p.inbound.close()
		}
	}
}

// returnTo keeps a node that was away out of step, until p and the others that it knew have had time to take it on.
func (c *Cluster) returnTo(p *peer) {
	a := c.step.absence
	if a == nil {
		return
	}
	now := c.now()
	a.until = min(a.until, now)
	for _, other := range c.peers {
		if spoke, knew := a.knew[other.name]; other == p || knew && !spoke && !other.handoverDue {
			other.handoverDue, other.handoverDueSince = true, now
		}
	}
}

// hearWitness takes the word of p, which has taken this node on.
func (c *Cluster) hearWitness(p *peer, said testimony) {
	a := c.step.absence
	if a == nil {
		return
	}
	_, knew := a.knew[p.name]
	if a.ending = true; knew {
		a.knew[p.name] = true
	}
	// A note from just before the absence may not have arrived. One from its first timeout was waited for, and is sent again.
	switch timeout := c.Timeout(); {
	case !said.given:
	case !knew:
		a.suspect = a.suspect || said.born < a.until
	case said.lastNote < a.since-timeout:
		a.vouched = true
	case said.lastNote > a.since+timeout && said.lastNote < a.until:
		a.suspect = true
	}
}

// endAbsence runs when no handover is due. It reports an absence in which notes may have been missed that no handover tells of.
func (c *Cluster) endAbsence() (unvouched bool) {
	a := c.step.absence
	if a == nil || !a.ending {
		return false
	}
	c.step.absence, unvouched = nil, a.suspect
	for _, spoke := range a.knew {
		unvouched = unvouched || !spoke
	}
	if unvouched = unvouched && !a.vouched; unvouched {
		c.noteHeard()
	}
	return unvouched
}
