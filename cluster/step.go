package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

// stepState is what decides, beside each peer's handoverDue, whether this node is in step.
type stepState struct {
	joinTried bool
	// established is set once the node has been in step. From then on a member
	// that appears takes it out of step only by saying that it missed notes.
	established bool
	catchingUp  int // calls of CatchUp under way on behalf of peers that are gone
	absence     *absence
	resumedFrom time.Duration // the last tick before the last pause
}

// announcer orders the calls of OnStep, OnMembers and OnLost, and remembers what they last said.
type announcer struct {
	sync.Mutex
	view   *view // nil before the first announcement
	inStep bool
	losses int
}

// InStep reports what OnStep last did, except that it turns false the moment a
// paused process resumes. It costs two atomic loads and a reading of the clock.
func (c *Cluster) InStep() bool { return c.Awake() && c.inStep.Load() }

// AwaitInStep returns true once InStep does, and false if ctx has ended.
func (c *Cluster) AwaitInStep(ctx context.Context) bool {
	return ctx.Err() == nil && c.progress.Await(ctx, c.InStep)
}

func (c *Cluster) finishJoinAttempt() {
	c.mu.Lock()
	c.step.joinTried = true
	c.mu.Unlock()
	c.announce()
}

// announce tells the services what has changed since it last did.
func (c *Cluster) announce() {
	a := &c.announcer
	a.Lock()
	defer a.Unlock()

	c.mu.Lock()
	inStep := c.step.joinTried && c.step.catchingUp == 0
	for _, p := range c.peers {
		inStep = inStep && !p.handoverDue
	}
	unvouched := inStep && c.endAbsence()
	wasEstablished := c.step.established
	c.step.established = wasEstablished || inStep
	members, losses := c.view.Load(), c.losses
	c.mu.Unlock()

	if unvouched {
		c.log.Warn("this node was paused or cut off, and no member can say that it missed no invalidation")
		for _, s := range c.services {
			if s.OnUnvouched != nil {
				s.OnUnvouched()
			}
		}
	}
	stepChanged := a.view == nil || inStep != a.inStep
	if stepChanged && wasEstablished {
		c.log.Info("standing with the other members changed", "in_step", inStep)
	}
	c.inStep.Store(inStep)
	for _, s := range c.services {
		if s.OnLost != nil && losses != a.losses {
			s.OnLost()
		}
		if s.OnMembers != nil && members != a.view {
			s.OnMembers()
		}
		if s.OnStep != nil && stepChanged {
			s.OnStep(inStep)
		}
		if s.OnRound != nil {
			s.OnRound()
		}
	}
	a.view, a.inStep, a.losses = members, inStep, losses
	c.progress.Notify()
}

// expectHandover keeps this node out of step until p, which may have broadcast
// without waiting for it, has taken it on.
func (c *Cluster) expectHandover(p *peer) {
	p.handoverDue, p.handoverDueSince, p.mayHaveSkipped = true, c.now(), true
}

// giveUpOnHandover stops expecting p to take this node on. Only p could have said
// whether we missed any of its notes, so the services must assume that we did.
func (c *Cluster) giveUpOnHandover(p *peer) {
	skipped := p.mayHaveSkipped
	p.handoverDue, p.mayHaveSkipped = false, false
	if !skipped || c.closing {
		return
	}
	if c.noteHeard(); c.step.absence != nil {
		c.step.absence.ending = true
	}
	c.step.catchingUp++
	c.running.Go(func() {
		c.runCatchUp(p, nil, true)
		c.mu.Lock()
		c.step.catchingUp--
		c.mu.Unlock()
		c.announce()
	})
}

func (c *Cluster) handover(missed bool) []byte {
	var encoded []byte
	if missed {
		encoded = frame{kind: kindMissed}.appendTo(encoded)
	}
	encoded = frame{kind: kindTestimony, payload: c.testify()}.appendTo(encoded)
	for id, s := range c.services {
		if s.Handover != nil {
			encoded = frame{kind: kindHandover, service: id, payload: s.Handover()}.appendTo(encoded)
		}
	}
	return encoded
}

// handedOver is a handover as it is read.
type handedOver struct {
	states    map[ServiceID][]byte
	missed    bool
	testimony testimony
}

func parseHandover(encoded []byte, now time.Duration) (handedOver, error) {
	h := handedOver{states: map[ServiceID][]byte{}}
	r := newFrameReader(bytes.NewReader(encoded))
	for {
		f, err := readFrame(r, len(encoded))
		switch {
		case errors.Is(err, io.EOF):
			return h, nil
		case err != nil:
			return h, err
		case f.kind == kindMissed:
			h.missed = true
		case f.kind == kindTestimony:
			h.testimony = parseTestimony(f.payload, now)
		case f.kind == kindHandover && len(f.payload) > 0:
			h.states[f.service] = f.owned()
		}
	}
}

// catchUp completes p's taking this node on.
func (c *Cluster) catchUp(p *peer, session uint64, handover []byte) error {
	h, err := parseHandover(handover, c.now())
	if err != nil {
		return err
	}
	if h.missed {
		c.noteHeard()
	}
	c.runCatchUp(p, h.states, h.missed)
	c.mu.Lock()
	c.noticePause()
	// A handover from before we hung up, or from before p gave up on us, proves nothing.
	if p.inboundSession == session && p.inbound != nil && p.inbound.ctx.Err() == nil {
		p.handoverDue, p.mayHaveSkipped = false, false
		c.hearWitness(p, h.testimony)
	}
	c.mu.Unlock()
	c.announce()
	return nil
}

func (c *Cluster) runCatchUp(p *peer, states map[ServiceID][]byte, missed bool) {
	for id, s := range c.services {
		if s.CatchUp != nil {
			s.CatchUp(p.name, states[id], missed)
		}
	}
}
