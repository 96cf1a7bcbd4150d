package cluster

import (
	"cmp"
	"time"
)

// beat is the time between heartbeats, and between the monitor's rounds.
func (c *Cluster) beat() time.Duration { return c.timeout / 8 }

// Awake is false from the moment that a process resumes after a pause long
// enough for peers to give up on it, until OnStep has been called. It costs an
// atomic load and a reading of the clock.
func (c *Cluster) Awake() bool {
	// The last heartbeat may have gone out a beat before the pause, and been slow to arrive.
	return c.cfg == nil || c.now()-time.Duration(c.lastTick.Load()) < c.timeout-2*c.beat()
}

// longFreeze is the least pause after which a client may have given a command up, and sent it to another node.
// Thaw speaks of it for as long again.
const longFreeze = time.Second

// Thaw is 0, unless the process has just resumed after a long pause. Then it is a number that stands for that pause.
func (c *Cluster) Thaw() int64 {
	if c.cfg == nil {
		return 0
	}
	now, tick := c.now(), c.lastTick.Load()
	if tick != 0 && c.frozeSince(time.Duration(tick), now) {
		return tick
	}
	if last := c.lastFreeze.Load(); last != nil && now-last.to < longFreeze {
		return int64(last.from)
	}
	return 0
}

type freeze struct{ from, to time.Duration }

func (c *Cluster) frozeSince(tick, now time.Duration) bool {
	return now-tick >= max(c.timeout, longFreeze)
}

// Deaf reports a peer that answers this node, but whose own notes do not arrive. It turns true before that peer stops waiting for us.
func (c *Cluster) Deaf() bool { return c.deaf.Load() }

// monitor applies every rule that depends on time.
func (c *Cluster) monitor() {
	ticker := time.NewTicker(c.beat())
	defer ticker.Stop()
	var runningSince time.Duration
	for {
		select {
		case <-ticker.C:
		case <-c.changed:
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		now := c.now()
		if !c.Awake() {
			runningSince = c.now()
			if tick := time.Duration(c.lastTick.Load()); tick != 0 && c.frozeSince(tick, runningSince) {
				c.lastFreeze.Store(&freeze{tick, runningSince})
			}
			c.resume()
		}
		deaf, silence := false, false
		for _, p := range c.peers {
			silence = c.judgeSilence(p, now, runningSince) && p.metInbound || silence
			c.judgeHandover(p, now, runningSince)
			deaf = p.unheard(now) || deaf
			silence = silence || p.awaited && p.metInbound && now-max(p.inboundHeard, runningSince) >= p.timeout
		}
		if silence {
			c.judgeIsolation(now)
		}
		c.deaf.Store(deaf)
		for cn := range c.conns {
			if now-max(cn.lastHeard(), runningSince) >= cn.patience {
				cn.close()
			}
		}
		c.reconcile(now)
		finished := c.collectFinished(nil, now)
		c.mu.Unlock()

		c.announce()
		c.lastTick.Store(int64(max(now, runningSince)))
		runAll(finished)
		c.progress.Notify()
	}
}

// resume follows a pause of this process, during which any peer may have given
// up on it. Hanging up makes each of them take it on again.
func (c *Cluster) resume() {
	c.step.resumedFrom = time.Duration(c.lastTick.Load())
	a := c.beAbsent(c.step.resumedFrom, c.now())
	for _, p := range c.peers {
		if p.inbound != nil {
			p.inbound.close()
		}
		if p.inbound != nil || !p.lagging {
			c.expectHandover(p)
			a.awaitWordOf(p)
		}
	}
}

// noticePause comes before whatever could end a peer's standing, since that may run ahead of the monitor.
func (c *Cluster) noticePause() {
	if !c.Awake() && time.Duration(c.lastTick.Load()) != c.step.resumedFrom {
		c.resume()
	}
}

func (c *Cluster) judgeSilence(p *peer, now, runningSince time.Duration) (fellSilent bool) {
	if !p.awaited {
		return false
	}
	heard := p.heard
	if p.session != nil {
		heard = p.session.lastHeard()
	}
	if now-max(heard, runningSince) >= p.timeout {
		c.markLagging(p, "no heartbeat")
		return true
	}
	if waiting := c.notes.after(p.acked); len(waiting) > 0 && now-max(waiting[0].sent, runningSince) >= p.timeout {
		c.markLagging(p, "no acknowledgement")
	}
	return false
}

// unheard is p's part in Deaf. One that has just been met has time to dial.
func (p *peer) unheard(now time.Duration) bool {
	if p.inboundHeard = cmp.Or(p.inboundHeard, now); p.inbound != nil {
		p.inboundHeard = p.inbound.lastHeard()
	}
	return p.awaited && (p.inbound == nil && p.metInbound || now-p.inboundHeard >= p.timeout/2)
}

// judgeHandover gives up on a peer that shows no sign of taking this node on, so
// that the node serves its copies while its peers are down.
func (c *Cluster) judgeHandover(p *peer, now, runningSince time.Duration) {
	if !p.handoverDue {
		return
	}
	since, allowed := max(p.handoverDueSince, runningSince), p.timeout
	if p.inbound != nil {
		since = max(since, p.inbound.lastHeard())
	}
	if p.awaited {
		// It answers us, so it is running, and only a one-way fault would keep it from dialling.
		allowed = 2 * patience(p.timeout)
	}
	if now-since >= allowed {
		c.giveUpOnHandover(p)
	}
}
