package cluster

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// kind says what a frame is. A node ignores kinds that it does not know, so a
// newer version may add some. The numbers never change.
type kind byte

const (
	kindHello     kind = iota + 1 // first in each direction; the payload is a hello
	kindHeartbeat                 // shows that the sender is running
	kindGoodbye                   // the sender is leaving the cluster
	kindNote                      // id is the note's position in the sender's log
	kindAck                       // every note up to position id was applied
	kindRequest                   // id pairs it with one of the three answers below
	kindReply
	kindFailure   // the payload is the error's text
	kindBusy      // too many of the asker's requests are in service
	kindHandover  // answered like a request; the payload is a frame for each service
	kindMissed    // inside a handover: notes may have been lost
	kindTraits    // the sender's traits have changed; the payload is a traitSet
	kindTestimony // inside a handover: the sender's age, and the time since another node's last note
)

const (
	headerSize = 14 // payload length (4), kind, service, id (8); big-endian

	maxHelloFrame = 1 << 20
	maxNoteFrame  = 32 << 20
	maxCallFrame  = 1 << 30 // room for Redis's largest value, or a very large filter

	bufferSize = 64 << 10
)

type frame struct {
	kind    kind
	service ServiceID
	id      uint64
	payload []byte
}

func (f frame) appendHeader(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(len(f.payload)))
	b = append(b, byte(f.kind), byte(f.service))
	return binary.BigEndian.AppendUint64(b, f.id)
}

func (f frame) appendTo(b []byte) []byte { return append(f.appendHeader(b), f.payload...) }

// readFrame reads one frame whose payload is at most limit bytes. A payload
// that fits r's buffer is valid only until the next read; see [frame.owned].
func readFrame(r *bufio.Reader, limit int) (frame, error) {
	header, err := r.Peek(headerSize)
	if err != nil {
		if len(header) > 0 && errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return frame{}, err
	}
	size := int64(binary.BigEndian.Uint32(header))
	f := frame{kind: kind(header[4]), service: ServiceID(header[5]), id: binary.BigEndian.Uint64(header[6:])}
	if size > int64(limit) {
		return frame{}, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	_, _ = r.Discard(headerSize) // peeked above

	if size <= bufferSize {
		f.payload, err = r.Peek(int(size))
		_, _ = r.Discard(len(f.payload))
	} else {
		// Memory grows with the bytes that arrive, not with the length declared.
		var large bytes.Buffer
		_, err = io.CopyN(&large, r, size)
		f.payload = large.Bytes()
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return f, err
}

// owned returns the payload in memory that the next read leaves alone.
func (f frame) owned() []byte {
	if len(f.payload) <= bufferSize {
		return bytes.Clone(f.payload)
	}
	return f.payload
}

func newFrameReader(r io.Reader) *bufio.Reader { return bufio.NewReaderSize(r, bufferSize) }
