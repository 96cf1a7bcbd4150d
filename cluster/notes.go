package cluster

import (
	"bytes"
	"math"
	"slices"
	"sort"
	"time"

	"tiercache/internal/change"
)

const forever = time.Duration(math.MaxInt64)

// The values of Cluster.solitude.
const (
	accompanied int32 = iota
	alone
	aloneAndAsked // a caller saw that, and may have kept a note to itself
)

// noteLog holds the notes that some awaited peer has not acknowledged. All
// peers share it. A note's position is the number of bytes ever logged, up to its end.
type noteLog struct {
	backlog bytes.Buffer // encoded frames; the last ends at end
	end     uint64
	used    bool // something was broadcast, or would have been

	waiters []waiter // in log order; those before first have finished
	first   int
	held    []waiter // acknowledged by all but a peer that we gave up on
}

type waiter struct {
	position uint64
	sent     time.Duration
	hold     time.Duration // how long after sent it finishes, at the earliest
	done     func()
}

// Alone reports that there is no peer to tell. A caller may then skip its
// Broadcast, and peers that appear later are told that they missed notes.
// State that a Handover should carry must be recorded before asking.
func (c *Cluster) Alone() bool {
	for {
		state := c.solitude.Load()
		if state != alone || c.solitude.CompareAndSwap(alone, aloneAndAsked) {
			return state != accompanied
		}
	}
}

// Broadcast sends a copy of note to every peer's OnNote, and never blocks.
// done, unless nil, runs once each peer has acknowledged the note, has left,
// was already lagging, or has had the timeout to answer. It must be quick, and
// may run before Broadcast returns.
func (c *Cluster) Broadcast(id ServiceID, note []byte, done func()) {
	c.mu.Lock()
	logged := c.logNote(id, note, done)
	c.mu.Unlock()
	if !logged && done != nil {
		done()
	}
}

func (c *Cluster) logNote(id ServiceID, note []byte, done func()) bool {
	n := &c.notes
	n.used = true
	size := headerSize + len(note)
	awaited, hold := false, time.Duration(0)
	for _, p := range c.peers {
		if p.awaited && int(n.end-p.acked)+size > c.maxBacklog {
			c.markLagging(p, "too many notes are unacknowledged")
			hold = max(hold, p.timeout)
		}
		if p.awaited {
			awaited = true
			change.Poke(p.noted)
		} else {
			p.missed = true
		}
	}
	if !awaited && hold == 0 {
		return false
	}
	if awaited {
		n.end += uint64(size)
		n.backlog.Grow(size)
		n.backlog.Write(frame{kindNote, id, n.end, note}.appendTo(n.backlog.AvailableBuffer()))
	}
	n.waiters = append(n.waiters, waiter{position: n.end, sent: c.now(), hold: hold, done: done})
	return true
}

// after returns the waiters whose notes lie beyond position.
func (n *noteLog) after(position uint64) []waiter {
	pending := n.waiters[n.first:]
	return pending[sort.Search(len(pending), func(i int) bool { return pending[i].position > position }):]
}

// stopAwaiting lets later broadcasts finish without p. Those already waiting
// for it still wait out the timeout, since p may be running:
//
//	we:   write to Redis, send the invalidation; the connection breaks
//	we:   acknowledge the write at once
//	peer: serves its old copy, as Redis's push is still on its way
//
// After the timeout, the peer has either seen the push or stopped trusting its copies.
// See TestRefusedConnectionDoesNotFinishBroadcastEarly.
func (c *Cluster) stopAwaiting(p *peer) {
	if !p.awaited {
		return
	}
	p.awaited = false
	unacknowledged := c.notes.after(p.acked)
	for i := range unacknowledged {
		unacknowledged[i].hold = max(unacknowledged[i].hold, p.timeout)
		p.missed = true
	}
}

// collectFinished trims the log, and appends the callbacks that are due to finished.
func (c *Cluster) collectFinished(finished []func(), now time.Duration) []func() {
	n := &c.notes
	acked := n.end
	for _, p := range c.peers {
		if p.awaited {
			acked = min(acked, p.acked)
		}
	}
	n.backlog.Next(n.backlog.Len() - int(n.end-acked))
	if n.backlog.Len() == 0 && n.backlog.Cap() > 16*bufferSize {
		n.backlog = bytes.Buffer{}
	}
	for ; n.first < len(n.waiters) && n.waiters[n.first].position <= acked; n.first++ {
		switch w := n.waiters[n.first]; {
		case w.done == nil:
		case w.hold > 0:
			n.held = append(n.held, w)
		default:
			finished = append(finished, w.done)
		}
	}
	if n.first > len(n.waiters)/2 {
		n.waiters, n.first = slices.Delete(n.waiters, 0, n.first), 0
	}
	for len(n.held) > 0 && now-n.held[0].sent >= n.held[0].hold {
		finished = append(finished, n.held[0].done)
		n.held[0], n.held = waiter{}, n.held[1:]
	}
	return finished
}

func runAll(callbacks []func()) {
	for _, f := range callbacks {
		f()
	}
	clear(callbacks)
}

// sendNotes writes the log to p, from what p last acknowledged. What is logged
// during one write goes out in the next, without waiting for acknowledgements.
func (c *Cluster) sendNotes(p *peer, s *session) {
	var batch []byte
	var sent uint64
	for {
		c.mu.Lock()
		if p.session != s || !p.awaited {
			c.mu.Unlock()
			return
		}
		backlog := c.notes.backlog.Bytes()
		unsent := int(c.notes.end - max(sent, p.acked))
		batch, sent = append(batch[:0], backlog[len(backlog)-unsent:]...), c.notes.end
		c.mu.Unlock()

		if unsent > 0 && s.notes.write(batch) != nil {
			return
		}
		if cap(batch) > 16*bufferSize {
			batch = nil
		}
		select {
		case <-p.noted:
		case <-s.notes.ctx.Done():
			return
		}
	}
}

func (c *Cluster) readAcks(p *peer, s *session) {
	var finished []func()
	c.readFrames(p, s.notes, maxNoteFrame, func(f frame) {
		if f.kind != kindAck {
			return
		}
		c.mu.Lock()
		p.acked = max(p.acked, min(f.id, c.notes.end))
		finished = c.collectFinished(finished[:0], c.now())
		c.mu.Unlock()
		runAll(finished)
		c.progress.Notify()
	})
}

// applyNotes serves p's connection for notes. The caller holds p.applying.
func (c *Cluster) applyNotes(p *peer, cn *conn) {
	const ackEvery = 256 // so that a steady stream is acknowledged too
	var ack []byte
	unacknowledged := 0
	c.readFrames(p, cn, maxNoteFrame, func(f frame) {
		if f.kind == kindNote {
			unacknowledged++
			// A new session repeats the notes whose acknowledgement was lost.
			if f.id > p.applied {
				p.applied = f.id
				if onNote := c.services[f.service].OnNote; onNote != nil {
					onNote(p.name, f.payload)
				}
			}
		}
		if unacknowledged >= ackEvery || unacknowledged > 0 && cn.reader.Buffered() == 0 {
			unacknowledged = 0
			c.noteHeard()
			ack = frame{kind: kindAck, id: p.applied}.appendTo(ack[:0])
			if cn.write(ack) != nil {
				cn.close()
			}
		}
	})
}
