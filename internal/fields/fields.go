// Package fields writes and reads the numbers and texts of which the messages between nodes are made.
// A number is an unsigned varint, and a text is its length and then its bytes.
package fields

import "encoding/binary"

// AppendText appends what Reader.Text reads.
func AppendText[T ~string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// Reader reads fields until one is malformed, and zeros from then on.
type Reader struct {
	Rest []byte
	Bad  bool
}

// More reports whether a field is left to read.
func (r *Reader) More() bool { return !r.Bad && len(r.Rest) > 0 }

// Require makes the message malformed unless ok, and reports whether it is still sound.
func (r *Reader) Require(ok bool) bool {
	r.Bad = r.Bad || !ok
	return !r.Bad
}

// Take reads n bytes, which still belong to the message.
func (r *Reader) Take(n uint64) []byte {
	if !r.Require(n <= uint64(len(r.Rest))) {
		return nil
	}
	taken := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return taken
}

// Number reads any number.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.Rest)
	if !r.Require(size > 0) {
		return 0
	}
	r.Rest = r.Rest[size:]
	return n
}

// UpTo reads a number that is malformed above most.
func (r *Reader) UpTo(most uint64) uint64 {
	if n := r.Number(); r.Require(n <= most) {
		return n
	}
	return 0
}

// Text reads a text, which still belongs to the message.
func (r *Reader) Text() []byte { return r.Take(r.Number()) }
