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

// lane is what a link carries.
type lane string

const (
	laneNotes lane = "notes"
	laneCalls lane = "calls"
	laneProbe lane = "probe" // nothing follows the hellos
)

// hello opens a link. The dialler sends one, and the other end answers with its own,
// which lacks the fields from To onwards.
type hello struct {
	Oldest int    `json:"oldest"`
	Newest int    `json:"newest"`
	Name   string `json:"name"`
	Addr   string `json:"addr"`
	// Timeout is the sender's own. A node that does not say is taken to have ours.
	Timeout time.Duration `json:"timeout,omitempty"`
	Traits  traitSet      `json:"traits,omitzero"`
	// Probe is the question or the answer, on that lane.
	Probe []byte `json:"probe,omitempty"`
	// Parted, in an answer, says that the sender has parted from the dialler.
	Parted bool `json:"parted,omitempty"`

	To      string `json:"to,omitempty"` // the name that the dialler expects at this address
	Lane    lane   `json:"lane,omitempty"`
	Session uint64 `json:"session,omitempty"`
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

// link is one authenticated connection. Both ends send heartbeats on it.
type link struct {
	ctx      context.Context // ends when the link does
	close    context.CancelFunc
	conn     *tls.Conn
	reader   *bufio.Reader
	peerKey  ed25519.PublicKey
	out      chan frame
	now      func() time.Duration
	patience time.Duration // how long it is kept while silent; set when it is opened
	heard    atomic.Int64  // when bytes last arrived, so a long frame is not silence
}

// newLink runs the TLS handshake on raw, which it closes when ctx or the link ends.
func (c *Cluster) newLink(ctx context.Context, raw net.Conn, end func(net.Conn, *tls.Config) *tls.Conn) (*link, error) {
	l := &link{conn: end(raw, c.keys.tlsConfig()), now: c.now}
	l.ctx, l.close = context.WithCancel(ctx)
	context.AfterFunc(l.ctx, func() { _ = raw.Close() }) // tls.Conn.Close may wait for a frozen peer
	if err := errors.Join(raw.SetDeadline(time.Now().Add(patience(c.Timeout()))), l.conn.Handshake()); err != nil {
		l.close()
		return nil, err
	}
	l.peerKey = peerKey(l.conn.ConnectionState())
	l.reader = newFrameReader(l)
	l.out = make(chan frame, 256)
	return l, nil
}

// patience is how long a handshake may take, and how long a silent link is kept.
func patience(timeout time.Duration) time.Duration { return max(4*timeout, 2*time.Second) }

// open starts the writer of a link to p, once hellos have been exchanged.
func (c *Cluster) open(p *peer, l *link) error {
	if err := l.conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.keys.accepts(l.peerKey) { // the secrets changed during the handshake
		return errWrongSecret
	}
	if c.closing {
		l.trySend(frame{kind: kindGoodbye})
	}
	l.patience = patience(p.timeout)
	c.links[l] = struct{}{}
	c.running.Go(func() {
		l.writeQueued(c.beat())
		l.close()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.links, l)
	})
	return nil
}

func (c *Cluster) writeHello(l *link, h hello) error {
	v := c.view.Load()
	h.Oldest, h.Newest, h.Name, h.Addr = oldestVersion, newestVersion, c.name, v.self.Addr
	h.Timeout, h.Traits = c.timeout, v.traits
	payload, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return l.write(frame{kind: kindHello, payload: payload}.appendTo(nil))
}

// Read feeds the link's reader.
func (l *link) Read(b []byte) (int, error) {
	n, err := l.conn.Read(b)
	if n > 0 {
		l.heard.Store(int64(l.now()))
	}
	return n, err
}

func (l *link) lastHeard() time.Duration { return time.Duration(l.heard.Load()) }

// write sends whole frames at once, which spares notes and acknowledgements a
// hop between goroutines. It is not for the calls lane, where writeQueued may be
// part-way through a frame.
func (l *link) write(frames []byte) error {
	_, err := l.conn.Write(frames)
	return err
}

// send queues a frame, whose payload must not change afterwards.
func (l *link) send(ctx context.Context, f frame) error {
	select {
	case l.out <- f:
		return nil
	case <-l.ctx.Done():
		return errBroken
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *link) trySend(f frame) {
	select {
	case l.out <- f:
	default:
	}
}

// writeQueued writes until the link ends. Frames that are queued together share a write.
func (l *link) writeQueued(beat time.Duration) {
	w := bufio.NewWriterSize(l.conn, bufferSize)
	ticker := time.NewTicker(beat)
	defer ticker.Stop()
	for {
		f := frame{kind: kindHeartbeat}
		select {
		case f = <-l.out:
		case <-ticker.C:
		case <-l.ctx.Done():
			return
		}
		_, _ = w.Write(f.appendHeader(w.AvailableBuffer())) // the next write repeats the error
		_, err := w.Write(f.payload)
		if err != nil || len(l.out) == 0 && w.Flush() != nil {
			return
		}
	}
}

// readFrames passes p's frames to handle until the link ends, and then closes it.
func (c *Cluster) readFrames(p *peer, l *link, limit int, handle func(frame)) {
	defer l.close()
	for {
		f, err := readFrame(l.reader, limit)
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
