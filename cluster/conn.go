package cluster

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// The versions of the protocol that this build speaks. Additions that an older
// node can ignore (frame kinds, services, hello fields) need no new version.
const (
	oldestVersion = 1
	newestVersion = 1
)

// purpose is what a connection carries.
type purpose string

const (
	forNotes purpose = "notes"
	forCalls purpose = "calls"
	forProbe purpose = "probe" // nothing follows the hellos
)

// hello opens a connection. The dialler sends one, and the other end answers with its own,
// which lacks the fields from To onwards.
type hello struct {
	Oldest int    `json:"oldest"`
	Newest int    `json:"newest"`
	Name   string `json:"name"`
	Addr   string `json:"addr"`
	// Timeout is the sender's own. A node that does not say is taken to have ours.
	Timeout time.Duration `json:"timeout,omitempty"`
	Traits  traitSet      `json:"traits,omitzero"`
	// Probe is the question or the answer, on a connection for a probe.
	Probe []byte `json:"probe,omitempty"`
	// Parted, in an answer, says that the sender has parted from the dialler.
	Parted bool `json:"parted,omitempty"`

	To      string  `json:"to,omitempty"`   // the name that the dialler expects at this address
	Purpose purpose `json:"lane,omitempty"` // the name on the wire cannot change
	Session uint64  `json:"session,omitempty"`
	// Lagged says that the dialler has not been waiting for the other end's acknowledgements.
	Lagged bool `json:"lagged,omitempty"`
	// Peers (name to address) lets nodes that join together learn of each other before gossip tells them.
	Peers map[string]string `json:"peers,omitempty"`
}

// version is the newest that both ends speak.
func (h hello) version() (int, error) {
	v := min(h.Newest, newestVersion)
	if v < max(h.Oldest, oldestVersion) {
		return 0, fmt.Errorf("the peer speaks protocol versions %d to %d, and this node %d to %d",
			h.Oldest, h.Newest, oldestVersion, newestVersion)
	}
	return v, nil
}

func readHello(r *bufio.Reader) (hello, error) {
	f, err := readFrame(r, maxHelloFrame)
	if err != nil {
		return hello{}, err
	}
	var h hello
	if f.kind != kindHello || json.Unmarshal(f.payload, &h) != nil || h.Name == "" || h.Addr == "" {
		return hello{}, errors.New("the peer sent no valid hello")
	}
	return h, nil
}

// conn is one authenticated connection. Both ends send heartbeats on it.
type conn struct {
	ctx      context.Context // ends when the connection does
	close    context.CancelFunc
	tls      *tls.Conn
	reader   *bufio.Reader
	peerKey  ed25519.PublicKey
	out      chan frame
	now      func() time.Duration
	patience time.Duration // how long it is kept while silent; set when it is opened
	heard    atomic.Int64  // when bytes last arrived, so a long frame is not silence
}

// newConn runs the TLS handshake on raw, which it closes when ctx or the connection ends.
func (c *Cluster) newConn(ctx context.Context, raw net.Conn, end func(net.Conn, *tls.Config) *tls.Conn) (*conn, error) {
	cn := &conn{tls: end(raw, c.keys.tlsConfig()), now: c.now}
	cn.ctx, cn.close = context.WithCancel(ctx)
	context.AfterFunc(cn.ctx, func() { _ = raw.Close() }) // tls.Conn.Close may wait for a frozen peer
	if err := errors.Join(raw.SetDeadline(time.Now().Add(patience(c.Timeout()))), cn.tls.Handshake()); err != nil {
		cn.close()
		return nil, err
	}
	cn.peerKey = peerKey(cn.tls.ConnectionState())
	cn.reader = newFrameReader(cn)
	cn.out = make(chan frame, 256)
	return cn, nil
}

// patience is how long a handshake may take, and how long a silent connection is kept.
func patience(timeout time.Duration) time.Duration { return max(4*timeout, 2*time.Second) }

// open starts the writer of a connection to p, once hellos have been exchanged.
func (c *Cluster) open(p *peer, cn *conn) error {
	if err := cn.tls.SetDeadline(time.Time{}); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.keys.accepts(cn.peerKey) { // the secrets changed during the handshake
		return errWrongSecret
	}
	if c.closing {
		cn.trySend(frame{kind: kindGoodbye})
	}
	cn.patience = patience(p.timeout)
	c.conns[cn] = struct{}{}
	c.running.Go(func() {
		cn.writeQueued(c.beat())
		cn.close()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.conns, cn)
		c.progress.Notify()
	})
	return nil
}

func (c *Cluster) writeHello(cn *conn, h hello) error {
	v := c.view.Load()
	h.Oldest, h.Newest, h.Name, h.Addr = oldestVersion, newestVersion, c.name, v.self.Addr
	h.Timeout, h.Traits = c.timeout, v.traits
	payload, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return cn.write(frame{kind: kindHello, payload: payload}.appendTo(nil))
}

// Read feeds the connection's reader.
func (cn *conn) Read(b []byte) (int, error) {
	n, err := cn.tls.Read(b)
	if n > 0 {
		cn.heard.Store(int64(cn.now()))
	}
	return n, err
}

func (cn *conn) lastHeard() time.Duration { return time.Duration(cn.heard.Load()) }

// write sends whole frames at once, which spares notes and acknowledgements a
// hop between goroutines. It is not for the connection for calls, where writeQueued may be
// part-way through a frame.
func (cn *conn) write(frames []byte) error {
	_, err := cn.tls.Write(frames)
	return err
}

// send queues a frame, whose payload must not change afterwards.
func (cn *conn) send(ctx context.Context, f frame) error {
	select {
	case cn.out <- f:
		return nil
	case <-cn.ctx.Done():
		return errBroken
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (cn *conn) trySend(f frame) {
	select {
	case cn.out <- f:
	default:
	}
}

// writeQueued writes until the connection ends. Frames that are queued together share a write.
func (cn *conn) writeQueued(beat time.Duration) {
	w := bufio.NewWriterSize(cn.tls, bufferSize)
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for {
		f := frame{kind: kindHeartbeat}
		select {
		case f = <-cn.out:
		case <-ticker.C:
		case <-cn.ctx.Done():
			return
		}
		_, _ = w.Write(f.appendHeader(w.AvailableBuffer())) // the next write repeats the error
		_, err := w.Write(f.payload)
		if err != nil || len(cn.out) == 0 && w.Flush() != nil {
			return
		}
	}
}

// readFrames passes p's frames to handle until the connection ends, and then closes it.
func (c *Cluster) readFrames(p *peer, cn *conn, limit int, handle func(frame)) {
	defer cn.close()
	for {
		f, err := readFrame(cn.reader, limit)
		if err != nil {
			return
		}
		if f.kind == kindGoodbye {
			c.mu.Lock()
			c.remove(p, leftCleanly)
			c.mu.Unlock()
			return
		}
		handle(f)
	}
}
