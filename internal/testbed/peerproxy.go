package testbed

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// PeerProxy stands between a node and the peers that dial it: give Addr as the
// node's cluster.advertise. What the node dials itself passes its peers' proxies.
type PeerProxy struct {
	Addr string

	streams  [2]*Proxy    // gossip, and the next port up
	silenced atomic.Int32 // datagrams are lost while it is above zero
}

// StartPeerProxy relays to the node whose cluster.listen is target.
func StartPeerProxy(t TB, target string) *PeerProxy {
	t.Helper()
	p := &PeerProxy{Addr: FreeClusterAddr(t)}
	from, to := netip.MustParseAddrPort(p.Addr), netip.MustParseAddrPort(target)
	for i := range p.streams {
		p.streams[i] = startProxy(t, loopback(int(from.Port())+i), loopback(int(to.Port())+i))
	}
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(from))
	check(t, err)
	var relaying sync.WaitGroup
	relaying.Go(func() {
		// One way is enough, since gossip sends its answers to the advertised address in the question.
		for datagram := make([]byte, 64<<10); ; {
			n, err := socket.Read(datagram)
			if err != nil {
				return
			}
			if p.silenced.Load() == 0 {
				_, _ = socket.WriteToUDPAddrPort(datagram[:n], to) // as lossy as any datagram
			}
		}
	})
	t.Cleanup(func() { socket.Close(); relaying.Wait() })
	return p
}

// Cut closes and refuses connections, and loses datagrams, until heal is called.
func (p *PeerProxy) Cut() (heal func()) {
	return p.silence(func(stream *Proxy) func() { stream.Cut(); return stream.Heal })
}

// Hold keeps connections open but silent, and loses datagrams, until heal is called.
func (p *PeerProxy) Hold() (heal func()) {
	return p.silence(func(stream *Proxy) func() { return stream.Hold(Both).Release })
}

// Reset is [Proxy.Reset].
func (p *PeerProxy) Reset() {
	for _, stream := range p.streams {
		stream.Reset()
	}
}

// Delay is [Proxy.Delay] for the connections. Datagrams are not delayed.
func (p *PeerProxy) Delay(dir Direction, latency time.Duration) {
	for _, stream := range p.streams {
		stream.Delay(dir, latency)
	}
}

func (p *PeerProxy) silence(stop func(*Proxy) (resume func())) (heal func()) {
	p.silenced.Add(1)
	gossip, requests := stop(p.streams[0]), stop(p.streams[1])
	return func() { gossip(); requests(); p.silenced.Add(-1) }
}
