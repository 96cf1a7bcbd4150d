package cluster

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"testing"

	"tiercache/conf"
	"tiercache/internal/testbed"
)

// greet dials n as another build might, and returns the connection once n has answered.
func greet(t *testing.T, n *node, config *tls.Config, greeting hello) (*conn, error) {
	raw, err := net.Dial("tcp", nextPort(n.address()))
	must(t, err)
	cn, err := n.newConn(t.Context(), raw, func(c net.Conn, _ *tls.Config) *tls.Conn { return tls.Client(c, config) })
	if err != nil {
		return nil, err
	}
	greeting.Name, greeting.Addr, greeting.To, greeting.Purpose = "other", testbed.FreeClusterAddr(t), n.Name(), forNotes
	payload, err := json.Marshal(greeting)
	must(t, err)
	if err := cn.write(frame{kind: kindHello, payload: payload}.appendTo(nil)); err != nil {
		return nil, err
	}
	_, err = readHello(cn.reader)
	return cn, err
}

func TestNewerNodeIsUnderstood(t *testing.T) {
	t.Parallel()
	n := start(t, never)
	cn, err := greet(t, n, n.keys.tlsConfig(), hello{Oldest: oldestVersion, Newest: newestVersion + 1})
	must(t, err)
	frames := frame{kind: 200, payload: []byte("unknown kind")}.appendTo(nil)
	frames = frame{kindNote, 200, 1, []byte("unknown service")}.appendTo(frames)
	frames = frame{kindNote, Tiers, 2, []byte("known")}.appendTo(frames)
	must(t, cn.write(frames))
	for f := (frame{}); f.kind != kindAck || f.id != 2; {
		f, err = readFrame(cn.reader, maxNoteFrame)
		must(t, err)
	}
	n.expect("note known")
}

func TestNodeWithNoCommonVersionIsRefused(t *testing.T) {
	t.Parallel()
	n := start(t, never)
	cn, err := greet(t, n, n.keys.tlsConfig(), hello{Oldest: newestVersion + 1, Newest: newestVersion + 1})
	must(t, err)
	if _, err := readFrame(cn.reader, maxNoteFrame); err == nil || len(n.Members()) != 1 {
		t.Fatalf("admitted: %v", n.Members())
	}
}

func TestBothEndsDemandTheSecret(t *testing.T) {
	t.Parallel()
	n := start(t, never)
	wrong, err := newKeys("", conf.Secrets{"wrong"})
	must(t, err)
	current := hello{Oldest: oldestVersion, Newest: newestVersion}
	if _, err := greet(t, n, wrong.tlsConfig(), current); !errors.Is(err, errWrongSecret) {
		t.Fatalf("the dialler accepted the node: %v", err)
	}
	trusting := wrong.tlsConfig()
	trusting.VerifyConnection = nil
	if _, err := greet(t, n, trusting, current); err == nil || len(n.Members()) != 1 {
		t.Fatal("the node accepted the dialler")
	}
}

func FuzzFrames(f *testing.F) {
	const limit = 2 * bufferSize
	f.Add(frame{kindNote, Tiers, 7, []byte("key")}.appendTo(frame{kind: kindMissed}.appendTo(nil)))
	f.Add(frame{kind: kindHello, payload: []byte(`{"oldest":1,"newest":1,"name":"a","addr":"127.0.0.1:1"}`)}.appendTo(nil))
	f.Add(frame{kindHandover, Bloom, 0, make([]byte, bufferSize+1)}.appendTo(nil))
	f.Add(bytes.Repeat([]byte{0xff}, headerSize))
	f.Fuzz(func(t *testing.T, input []byte) {
		var again []byte
		for r := newFrameReader(bytes.NewReader(input)); ; {
			fr, err := readFrame(r, limit)
			if err != nil {
				break
			}
			if len(fr.payload) > limit {
				t.Fatalf("a payload of %d bytes", len(fr.payload))
			}
			again = fr.appendTo(again)
		}
		if !bytes.HasPrefix(input, again) {
			t.Fatal("the frames read do not encode to the input")
		}
		if _, err := parseHandover(input, 0); err == nil && len(input) <= limit && len(again) != len(input) {
			t.Fatal("a truncated handover was accepted")
		}
		if h, err := readHello(newFrameReader(bytes.NewReader(input))); err == nil {
			if v, err := h.version(); err == nil && (v < oldestVersion || v > newestVersion) {
				t.Fatalf("agreed on version %d", v)
			}
		}
	})
}
