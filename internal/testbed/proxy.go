package testbed

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

// Direction selects the bytes that a [Proxy] delays or holds.
type Direction int

// The directions.
const (
	ToServer Direction = 1 << iota
	ToClient
	Both = ToServer | ToClient
)

// Proxy relays TCP connections to a server, and lets a test cut, delay and hold them.
type Proxy struct {
	// Addr is where clients connect.
	Addr string

	t  TB
	wg sync.WaitGroup

	mu       sync.Mutex
	target   string
	listener net.Listener       // nil while cut
	session  context.Context    // ends with the connections that are open now
	hangUp   context.CancelFunc // ends session
	delays   map[Direction]time.Duration
	holds    []*Hold
}

// StartProxy relays to the TCP address target.
func StartProxy(t TB, target string) *Proxy {
	t.Helper()
	return startProxy(t, FreeAddr(t), target)
}

func startProxy(t TB, addr, target string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: addr, t: t, target: target, delays: map[Direction]time.Duration{}}
	p.Heal()
	t.Cleanup(p.Cut)
	return p
}

// Cut closes every connection, losing held and delayed bytes, and refuses new
// ones until [Proxy.Heal]. For a silent partition, use Hold(Both).
func (p *Proxy) Cut() {
	p.mu.Lock()
	if p.listener != nil {
		p.listener.Close()
		p.listener = nil
		p.hangUp()
	}
	p.mu.Unlock()
	p.wg.Wait()
}

// Reset closes every connection, and goes on accepting new ones.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		p.hangUp()
		p.session, p.hangUp = context.WithCancel(context.Background())
	}
}

// Heal accepts connections again. Delays and holds stay as they are.
func (p *Proxy) Heal() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return
	}
	// A child that was being forked during Cut holds the old socket for a moment.
	Eventually(p.t, "the proxy listens on "+p.Addr, func() bool {
		var err error
		p.listener, err = net.Listen("tcp", p.Addr)
		return err == nil
	})
	p.session, p.hangUp = context.WithCancel(context.Background())
	listener := p.listener
	p.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			session, target := p.session, p.target
			p.mu.Unlock()
			p.wg.Go(func() { p.relay(session, client, target) })
		}
	})
}

// Retarget sends new connections to addr and leaves the open ones where they
// are, as a managed Redis's DNS name does in a failover.
func (p *Proxy) Retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Delay adds latency to each byte from now on, without limiting throughput.
// Delay(Both, d) adds 2d to a round trip.
func (p *Proxy) Delay(dir Direction, latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, one := range []Direction{ToServer, ToClient} {
		if dir&one != 0 {
			p.delays[one] = latency
		}
	}
}

// Hold keeps bytes inside the proxy until it is released. They then go on in order.
type Hold struct {
	proxy    *Proxy
	dir      Direction
	pattern  []byte // nil holds everything
	each     bool   // every connection that carries it is held
	caught   bool   // guarded by proxy.mu
	released chan struct{}
}

// Hold holds everything that arrives from now on, on every connection.
func (p *Proxy) Hold(dir Direction) *Hold { return p.hold(&Hold{dir: dir}) }

// HoldOn holds one connection: the first to carry pattern, from the read that
// completes it onwards. Bytes that came in the same read are held with it.
func (p *Proxy) HoldOn(dir Direction, pattern string) *Hold {
	return p.hold(&Hold{dir: dir, pattern: []byte(pattern)})
}

// HoldEachOn is HoldOn for every connection that carries pattern.
func (p *Proxy) HoldEachOn(dir Direction, pattern string) *Hold {
	return p.hold(&Hold{dir: dir, pattern: []byte(pattern), each: true})
}

func (p *Proxy) hold(h *Hold) *Hold {
	p.mu.Lock()
	defer p.mu.Unlock()
	h.proxy, h.released = p, make(chan struct{})
	p.holds = append(p.holds, h)
	return h
}

// Caught reports whether any bytes have been held.
func (h *Hold) Caught() bool {
	h.proxy.mu.Lock()
	defer h.proxy.mu.Unlock()
	return h.caught
}

// Wait returns once some bytes are held.
func (h *Hold) Wait() {
	h.proxy.t.Helper()
	Eventually(h.proxy.t, "the proxy holds bytes "+string(h.pattern), h.Caught)
}

// Release ends the hold. It may be called again.
func (h *Hold) Release() {
	p := h.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.holds, h); i >= 0 {
		p.holds = slices.Delete(p.holds, i, i+1)
		close(h.released)
	}
}

// chunk is the bytes of one read, or the end of the stream if there are none.
type chunk struct {
	data  []byte
	due   time.Time
	holds []*Hold
}

func (p *Proxy) relay(session context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(session, "tcp", target)
	if err != nil {
		return
	}
	ctx, hangUp := context.WithCancel(session)
	defer hangUp()
	pump := func(dir Direction, from, to net.Conn) {
		chunks := make(chan chunk, 1024)
		p.wg.Go(func() { p.read(ctx, dir, from, chunks) })
		p.wg.Go(func() { deliver(ctx, chunks, to); hangUp() })
	}
	pump(ToServer, client, server)
	pump(ToClient, server, client)
	<-ctx.Done()
	server.Close()
}

func (p *Proxy) read(ctx context.Context, dir Direction, from net.Conn, chunks chan<- chunk) {
	const overlap = 1024 // the longest pattern that is found across two reads
	buf := make([]byte, overlap+32<<10)
	for kept := 0; ; {
		n, _ := from.Read(buf[kept:]) // a TCP read gives bytes or an error, not both
		select {
		case chunks <- p.admit(dir, buf[:kept+n], kept):
		case <-ctx.Done():
			return
		}
		if n == 0 {
			return
		}
		kept = copy(buf, buf[max(0, kept+n-overlap):kept+n])
	}
}

// admit decides what must happen before seen[fresh:] may go on.
func (p *Proxy) admit(dir Direction, seen []byte, fresh int) chunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := chunk{data: bytes.Clone(seen[fresh:]), due: time.Now().Add(p.delays[dir])}
	for _, h := range p.holds {
		if h.dir&dir == 0 {
			continue
		}
		if len(h.pattern) == 0 || (h.each || !h.caught) && bytes.Contains(seen[max(0, fresh-len(h.pattern)+1):], h.pattern) {
			h.caught = h.caught || len(c.data) > 0
			c.holds = append(c.holds, h)
		}
	}
	return c
}

func deliver(ctx context.Context, chunks <-chan chunk, to net.Conn) {
	for {
		var c chunk
		select {
		case c = <-chunks:
		case <-ctx.Done():
			return
		}
		if !c.await(ctx) || len(c.data) == 0 {
			return
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}

func (c chunk) await(ctx context.Context) bool {
	for _, h := range c.holds {
		select {
		case <-h.released:
		case <-ctx.Done():
			return false
		}
	}
	if wait := time.Until(c.due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
