package upstream

import (
	"errors"
	"io"
	"sync"

	"tiercache/internal/change"
	"tiercache/internal/quota"
	"tiercache/tiers/local"
)

const (
	chunkSize = 128 << 10
	// chunksAhead is how far a connection reads ahead of the client that it is streaming to.
	chunksAhead = 2
)

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

var errDiscarded = errors.New("the rest of the reply was discarded")

// Rest is the end of a reply that is too large to hold, on its way from a
// connection's reader to its client. It must be given to WriteTo or Discard.
type Rest struct {
	account *quota.Account
	queued  local.Time // its call's

	mu      sync.Mutex
	waiting [][]byte
	end     error // io.EOF once it has all come

	filled, emptied chan struct{}
}

func newRest(call *Call) *Rest {
	return &Rest{account: call.Account, queued: call.queued, filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1)}
}

// WriteTo passes it on as it arrives. After an error, w has only part of a reply.
func (r *Rest) WriteTo(w io.Writer) (written int64, err error) {
	defer r.Discard()
	for {
		switch chunk, end := r.take(); {
		case chunk != nil:
			n, err := w.Write(chunk)
			if r.free(chunk); err != nil {
				return written, err
			}
			written += int64(n)
		case errors.Is(end, io.EOF):
			return written, nil
		case end != nil:
			return written, end
		default:
			select {
			case <-r.filled:
			case <-r.account.Closed():
				return written, errDiscarded
			}
		}
	}
}

func (r *Rest) take() (chunk []byte, end error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) > 0 {
		chunk, r.waiting[0], r.waiting = r.waiting[0], nil, r.waiting[1:]
		change.Poke(r.emptied)
	}
	return chunk, r.end
}

func (r *Rest) free(chunk []byte) {
	chunks.Put((*[chunkSize]byte)(chunk[:chunkSize]))
	r.account.Release(chunkSize)
}

// Discard gives it up.
func (r *Rest) Discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, chunk := range r.waiting {
		r.free(chunk)
	}
	r.waiting, r.end = nil, errDiscarded
	change.Poke(r.emptied)
	change.Poke(r.filled)
}

// put reports whether the bytes are still wanted.
func (r *Rest) put(bytes []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(bytes) > 0 && r.end == nil {
		if n := len(r.waiting); n == 0 || len(r.waiting[n-1]) == chunkSize {
			if n < chunksAhead {
				r.account.Charge(chunkSize)
			} else if !r.account.Insist(chunkSize) {
				r.end = errDiscarded
				break
			}
			r.waiting = append(r.waiting, chunks.Get().(*[chunkSize]byte)[:0])
		}
		last := &r.waiting[len(r.waiting)-1]
		n := min(len(bytes), chunkSize-len(*last))
		*last, bytes = append(*last, bytes[:n]...), bytes[n:]
	}
	change.Poke(r.filled)
	return r.end == nil
}

func (r *Rest) finish(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.end == nil {
		r.end = cause
	}
	change.Poke(r.filled)
}

func (r *Rest) full() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.waiting) >= chunksAhead && r.end == nil
}

// keepPace holds the reader back until the client has taken more, so that the reply waits in Redis,
// as it would for a client of its own. It does not while that would hold up anyone else.
func (p *pipe) keepPace(r *Rest) {
	for r.full() && !p.othersWait(r) {
		select {
		case <-r.emptied:
		case <-p.joined:
		case <-r.account.Closed():
			r.Discard()
		case <-p.ctx.Done():
			return
		}
		p.heard = local.Now()
	}
}

// othersWait reports a call behind the reply that is not a later one of the same client.
func (p *pipe) othersWait(r *Rest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for call := p.oldest; call != nil; call = call.next {
		if call.Account != r.account || call.queued < r.queued {
			return true
		}
	}
	return false
}
