package warm

import (
	"bufio"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// A spool holds a scan's keys until they are loaded: compressed in memory, and past a bound in a temporary file.
type spool struct {
	packer *flate.Writer
	entry  []byte

	memory    bytes.Buffer
	maxMemory int
	file      *os.File // nil until memory is full
}

func newSpool(maxMemory int) *spool {
	s := &spool{maxMemory: maxMemory}
	s.packer, _ = flate.NewWriter(s, flate.BestSpeed) // fails only for a bad level
	return s
}

func (s *spool) add(key string) error {
	s.entry = append(binary.AppendUvarint(s.entry[:0], uint64(len(key))), key...)
	_, err := s.packer.Write(s.entry)
	return err
}

// Write takes the packer's output.
func (s *spool) Write(p []byte) (int, error) {
	if s.file == nil {
		if s.memory.Len()+len(p) <= s.maxMemory {
			return s.memory.Write(p)
		}
		file, err := os.CreateTemp("", "tiercache-warm-")
		if err != nil {
			return 0, fmt.Errorf("warm.keys lists more keys than fit in memory, so TMPDIR must name a writable directory: %w", err)
		}
		s.file = file
		if err := os.Remove(file.Name()); err != nil { // so that not even a crash leaves it behind
			return 0, err
		}
	}
	return s.file.Write(p)
}

// drain passes on the keys in order, size at a time. No more can be added.
func (s *spool) drain(size int, each func(keys []string) error) error {
	if err := s.packer.Close(); err != nil {
		return err
	}
	var packed io.Reader = &s.memory
	if s.file != nil {
		if _, err := s.file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		packed = io.MultiReader(packed, s.file)
	}
	entries := bufio.NewReader(flate.NewReader(packed))
	var keys []string
	for {
		length, err := binary.ReadUvarint(entries)
		if errors.Is(err, io.EOF) {
			return each(keys)
		}
		key := make([]byte, length)
		if err == nil {
			_, err = io.ReadFull(entries, key)
		}
		if err == nil && len(keys) == size {
			err, keys = each(keys), nil
		}
		if err != nil {
			return err
		}
		keys = append(keys, string(key))
	}
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // its content is no longer needed
	}
}
