package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
)

var (
	// ErrSelf says that the request is this node's to answer.
	ErrSelf = errors.New("this node is the one to ask")
	// ErrUnreachable says that the node is no member, is lagging, or was cut off
	// before it replied. It may have received the request.
	ErrUnreachable = errors.New("the node cannot be reached")
	// ErrBusy says that the node has too many of our requests in service.
	ErrBusy = errors.New("the node has too many requests in service")

	errBroken = fmt.Errorf("%w: the connection broke", ErrUnreachable)
)

// RemoteError is the text of the error that a peer's OnRequest returned.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// owner returns nil for this node. Scores depend on addresses, so a node that
// restarts gets its keys back. Changing them needs a new protocol version.
func (g Group) owner(key string, skip []string) *peer {
	v := g.c.view.Load()
	if len(v.owners) == 0 {
		return nil
	}
	hash := xxhash.Sum64String(key)
	return g.bestPeer(v, hash, score(hash, v.seed), skip)
}

// bestPeer is the peer with the highest score for a key's hash, or nil if none beats the given one.
func (g Group) bestPeer(v *view, hash, highest uint64, skip []string) (best *peer) {
	for _, p := range v.owners {
		if s := score(hash, p.seed); s > highest && !slices.Contains(skip, p.name) && g.Includes(p.name) {
			best, highest = p, s
		}
	}
	return best
}

// score mixes two hashes with the finalizer of SplitMix64.
func score(key, node uint64) uint64 {
	x := key ^ node
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Ask sends request to key's owner, and to the next in hash order if that one is
// or becomes unreachable; it returns [ErrSelf] when this node is next. So a
// request may be served more than once. A slow OnRequest is waited for until ctx ends.
func (c *Cluster) Ask(ctx context.Context, id ServiceID, key string, request []byte) ([]byte, error) {
	return Group{c: c}.Ask(ctx, id, key, request)
}

// Ask is [Cluster.Ask] within the group.
func (g Group) Ask(ctx context.Context, id ServiceID, key string, request []byte) ([]byte, error) {
	var failed []string
	for {
		p := g.owner(key, failed)
		if p == nil {
			return nil, ErrSelf
		}
		reply, err := g.c.AskOwner(ctx, id, p.name, request)
		if !errors.Is(err, ErrUnreachable) {
			return reply, err
		}
		failed = append(failed, p.name)
	}
}

// AskOwner is AskNode, and asks once more if the connection breaks: a node
// that is still running is still the owner in everyone else's view.
func (c *Cluster) AskOwner(ctx context.Context, id ServiceID, node string, request []byte) ([]byte, error) {
	reply, err := c.AskNode(ctx, id, node, request)
	if errors.Is(err, errBroken) {
		return c.AskNode(ctx, id, node, request)
	}
	return reply, err
}

// Answer is one member's part in [Cluster.AskEach].
type Answer struct {
	Node  string
	Reply []byte
	Err   error
}

// AskEach is AskOwner for several members at once, and returns their answers in order. This node, if among them, answers like any other.
func (c *Cluster) AskEach(ctx context.Context, id ServiceID, members []Member, request []byte) []Answer {
	answers := make([]Answer, len(members))
	var asking sync.WaitGroup
	for i, m := range members {
		asking.Go(func() {
			a := &answers[i]
			if a.Node = m.Name; m.Self {
				a.Reply, a.Err = c.handle(ctx, id, request)
			} else {
				a.Reply, a.Err = c.AskOwner(ctx, id, m.Name, request)
			}
		})
	}
	asking.Wait()
	return answers
}

// AskNode sends request once to the member with that name. For this node's own it returns [ErrSelf].
func (c *Cluster) AskNode(ctx context.Context, id ServiceID, node string, request []byte) ([]byte, error) {
	if node == c.name {
		return nil, ErrSelf
	}
	c.mu.Lock()
	named := c.peerNamed(node)
	c.mu.Unlock()
	if named == nil {
		return nil, ErrUnreachable
	}
	return c.askPeer(ctx, named, id, request)
}

// askPeer waits for a session with p, unless p is lagging, and asks on it.
func (c *Cluster) askPeer(ctx context.Context, p *peer, id ServiceID, request []byte) ([]byte, error) {
	for {
		c.mu.Lock()
		s, awaited, changed := p.session, p.awaited, p.sessionChanged.Next()
		c.mu.Unlock()
		if !awaited {
			return nil, ErrUnreachable
		}
		if s != nil && s.calls.ctx.Err() == nil {
			// The copy is for a caller that gives up while its request is still queued.
			return s.call(ctx, frame{kind: kindRequest, service: id, payload: bytes.Clone(request)})
		}
		select {
		case <-changed:
		case <-p.ctx.Done():
			return nil, ErrUnreachable
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *session) call(ctx context.Context, request frame) ([]byte, error) {
	if len(request.payload) > maxCallFrame {
		return nil, fmt.Errorf("a request of %d bytes is too large to send", len(request.payload))
	}
	answered := make(chan frame, 1)
	s.mu.Lock()
	s.lastID++
	request.id = s.lastID
	s.waiting[request.id] = answered
	s.mu.Unlock()

	err := s.calls.send(ctx, request)
	if err == nil {
		select {
		case answer := <-answered:
			switch answer.kind {
			case kindBusy:
				return nil, ErrBusy
			case kindFailure:
				return nil, RemoteError(answer.payload)
			default:
				return answer.payload, nil
			}
		case <-s.calls.ctx.Done():
			err = errBroken
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	s.takeWaiting(request.id)
	return nil, err
}

func (s *session) takeWaiting(id uint64) chan frame {
	s.mu.Lock()
	defer s.mu.Unlock()
	answered := s.waiting[id]
	delete(s.waiting, id)
	return answered
}

func (c *Cluster) readReplies(p *peer, s *session) {
	c.readFrames(p, s.calls, maxCallFrame, func(f frame) {
		if f.kind != kindReply && f.kind != kindFailure && f.kind != kindBusy {
			return
		}
		if answered := s.takeWaiting(f.id); answered != nil {
			f.payload = f.owned()
			answered <- f
		}
	})
}

// serveCalls serves p's connection for calls. A send fails only when the connection has ended, which the asker sees too.
func (c *Cluster) serveCalls(p *peer, cn *conn, session uint64) {
	handedOver := false
	c.readFrames(p, cn, maxCallFrame, func(f frame) {
		switch {
		case f.kind == kindHandover && !handedOver:
			handedOver = true
			handover := f.owned()
			c.running.Go(func() { _ = cn.send(cn.ctx, answerTo(f.id, nil, c.catchUp(p, session, handover))) })
		case f.kind == kindTraits:
			c.hearTraits(p, f.payload)
		case f.kind != kindRequest:
		case p.inService.Add(1) > c.maxInService:
			p.inService.Add(-1)
			_ = cn.send(cn.ctx, frame{kind: kindBusy, id: f.id})
		default:
			request := f.owned()
			c.running.Go(func() {
				defer p.inService.Add(-1)
				reply, err := c.handle(cn.ctx, f.service, request)
				if cn.ctx.Err() == nil { // or the error may be ours for hanging up, not the request's
					_ = cn.send(cn.ctx, answerTo(f.id, reply, err))
				}
			})
		}
	})
}

func (c *Cluster) handle(ctx context.Context, id ServiceID, request []byte) ([]byte, error) {
	onRequest := c.services[id].OnRequest
	if onRequest == nil {
		return nil, fmt.Errorf("node %s has no service %d", c.name, id)
	}
	return onRequest(ctx, request)
}

func answerTo(id uint64, reply []byte, err error) frame {
	if len(reply) > maxCallFrame {
		err = fmt.Errorf("a reply of %d bytes is too large to send", len(reply))
	}
	if err != nil {
		return frame{kind: kindFailure, id: id, payload: []byte(err.Error())}
	}
	return frame{kind: kindReply, id: id, payload: reply}
}
