package upstream

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers/local"
)

// LargeRequest is the size from which a request would hold up the other clients of a shared connection.
const LargeRequest = 256 << 10

var errReplaced = errors.New("another connection has taken its place")

// shared is one of a link's connections, through all the pipes that serve as it.
type shared struct {
	link   *Link
	proto  resp.Protocol
	writes bool // its calls cannot be sent again

	mu   sync.Mutex // held to replace the pipe
	pipe atomic.Pointer[pipe]
}

func (s *shared) newPipe() *pipe {
	p := s.link.master.newPipe(s.link.db, s.proto)
	p.shared, p.keeper = s, s
	return p
}

// current dials if need be. While the link is between two attempts to connect, its calls fail at once instead.
func (s *shared) current() *pipe {
	if p := s.pipe.Load(); p != nil && !p.closed() {
		return p
	}
	first := s.link.copies.pipe.Load()
	if s == &s.link.copies {
		return first
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pipe.Load()
	switch {
	case p != nil && !p.closed():
	case first.closed() && s.link.Down():
		return s.link.master.unreachable
	default:
		p = s.newPipe()
		s.link.checkSameServer(p)
		s.pipe.Store(p)
		p.start()
	}
	return p
}

// aside is a pipe like the shared one, for the calls that it is given before startAside.
func (s *shared) aside() *pipe {
	p := s.newPipe()
	p.in.leaving = true
	return p
}

func (p *pipe) startAside() {
	p.leave()
	p.start()
}

func (*shared) connected(*pipe) {}

func (s *shared) tick(p *pipe, silence time.Duration) error {
	late := silence >= s.link.master.redis.cfg.Timeout
	if p.stalled.Store(late); late || s.link.Down() {
		p.stall(local.Never)
	}
	return nil
}

func (s *shared) heardRefusal(call *Call, reply resp.Value) { s.link.heardRefusal(call, reply) }

func (*shared) lost(p *pipe, _ error) { p.stalled.Store(false) }

// leave lets a shared pipe finish its calls, while another takes the new ones.
func (p *pipe) leave() {
	p.shared.pipe.CompareAndSwap(p, nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replaced, p.draining = true, true
}

// successor takes the calls of a pipe that has been replaced. For writes it is always the same, so that they keep their order.
func (p *pipe) successor() *pipe {
	if !p.shared.writes {
		return p.shared.current()
	}
	p.next.CompareAndSwap(nil, p.shared.current())
	return p.next.Load()
}

// handOver leaves a shared pipe to the large reply that is arriving on it. The reads
// behind that reply are sent again elsewhere. The writes have been run, so they wait for it.
// See TestReadsBehindALargeReplyAreSentAgain.
func (p *pipe) handOver(large *Call) {
	s := p.shared
	if s == nil {
		return
	}
	if link, first := p.keeper.(*Link); first {
		defer link.carryOn(p)() // only once this reader is done with the link
	}
	if p.leave(); s.writes {
		return
	}
	apart := make(map[*quota.Account]*pipe)
	for call := p.cutAfter(large); call != nil; {
		next, again, sameClient := call.next, call.moved, call.Account != nil && call.Account == large.Account
		call.moved = true
		// Large replies that kept displacing each other would cost Redis the square of their number.
		switch {
		case call.Streams && (again || sameClient):
			if apart[call.Account] == nil {
				apart[call.Account] = s.aside()
			}
			apart[call.Account].Send(call)
		case call.Largest > 0 && (again || sameClient && call.Account.Full()):
			call.Receiver.Received(nil, ErrNoRoom)
		default:
			s.current().Send(call)
		}
		call = next
	}
	for _, own := range apart {
		own.startAside()
	}
}

// cutAfter takes the calls behind the oldest off the pipe. No reply after that one's is read.
func (p *pipe) cutAfter(oldest *Call) (behind *Call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	behind, oldest.next, p.last, p.unsent = oldest.next, nil, oldest, nil
	return behind
}

// spent reports that no call waits, and then takes no more.
func (p *pipe) spent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	spent := p.oldest == nil
	if spent && p.err == nil {
		p.err = errReplaced
	}
	return spent
}
