package upstream

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/internal/resp"
)

// streamMarker follows each command, which may get any number of pushes. Unlike
// PING, it is answered in every state of Redis and under every ACL.
var streamMarker = resp.AppendCommand(nil, "HELLO", "3")

var errDemoted = errors.New("the server may no longer be the master")

// Stream is a subscriber's connection, in RESP3. It ends by itself once it may be
// deaf: when Redis is silent, has been demoted, or may have been replaced.
type Stream struct {
	conn    Private
	heard   atomic.Bool
	answers chan streamAnswer
	ended   chan struct{}

	turn sync.Mutex // held for each command
	role string     // the server's, at its first answer

	refusal resp.Value // the reader's own: the error since the last marker
}

type streamAnswer struct {
	refusal resp.Value
	role    string
}

// Stream opens one. Each push goes to pushed, which may change it but not keep it. After the last, ended runs.
func (m *Master) Stream(pushed func(resp.Value), ended func()) *Stream {
	p := m.newPipe(0, resp.RESP3)
	s := &Stream{conn: Private{p, m.Epoch()}, answers: make(chan streamAnswer, 1), ended: make(chan struct{})}
	p.patient, p.stream = true, func(v resp.Value) {
		if s.heard.Store(true); v.Kind() == '>' {
			pushed(v)
		} else {
			s.replied(v)
		}
	}
	m.mu.Lock()
	m.borrowed[p] = false
	m.mu.Unlock()
	m.redis.spawn(func() {
		_ = p.run()
		s.Close()
		ended()
		close(s.ended)
	})
	s.beatLater()
	return s
}

func (s *Stream) replied(reply resp.Value) {
	if reply.IsError() || bytes.Equal(reply, resp.OK) { // only AUTH gets that
		s.refusal = bytes.Clone(reply)
		return
	}
	select {
	case s.answers <- streamAnswer{s.refusal, roleOf(reply)}:
		s.refusal = nil
	default:
		s.conn.pipe.close(resp.ProtocolError("a reply that nothing asked for"))
	}
}

// beatLater has the stream checked every dead_after, since a subscriber may send nothing for ever.
func (s *Stream) beatLater() {
	p := s.conn.pipe
	ctx, cancel := context.WithTimeout(p.ctx, p.master.redis.cfg.DeadAfter)
	context.AfterFunc(ctx, func() {
		if cancel(); p.loginIsOld() {
			p.renewLogin(s.logIn)
		}
		if _, ok := s.Do(nil); ok {
			s.beatLater()
		}
	})
}

func (s *Stream) logIn(login Login) (resp.Value, error) {
	switch reply, ok := s.Do(resp.AppendCommand(nil, login.auth()...)); {
	case !ok:
		return nil, errClosed
	case reply == nil:
		return unsaidRefusal, nil
	default:
		return reply, nil
	}
}

// Do sends a command, or none, and waits until its pushes have been handed on. It
// returns Redis's error reply if there was one, and false if the stream has ended.
func (s *Stream) Do(wire []byte) (refusal resp.Value, ok bool) {
	s.turn.Lock()
	defer s.turn.Unlock()
	p := s.conn.pipe
	p.Send(&Call{Wire: slices.Concat(wire, streamMarker), Receiver: ReceiverFunc(func(_ []resp.Value, err error) { p.close(err) })})
	// Silence is counted in ticks, so that a node which stood still does not blame Redis.
	ticker := time.NewTicker(p.interval())
	defer ticker.Stop()
	for silence := time.Duration(0); ; {
		select {
		case <-s.ended:
			return nil, false
		case answer := <-s.answers:
			if s.role == "" {
				s.role = answer.role
			}
			if demoted := s.role == "master" && answer.role != s.role; !demoted && s.conn.epoch == p.master.Epoch() {
				return answer.refusal, true
			}
			p.close(errDemoted)
		case <-ticker.C:
			if silence += p.interval(); s.heard.Swap(false) {
				silence = 0
			} else if silence >= p.master.redis.cfg.DeadAfter {
				p.close(errSilent)
			}
		}
	}
}

// Close ends the stream, and with it its subscriptions.
func (s *Stream) Close() { s.conn.Close() }
