package server

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"strings"
	"sync"
	"sync/atomic"
)

// maxSwapScripts bounds the digests. Any other script's swap is seen within a second: see upstream.swaps.
const maxSwapScripts = 256

// swapScripts knows the scripts that mention SWAPDB, which Redis reports to nobody, so they count as a flush.
type swapScripts struct {
	digests sync.Map
	count   atomic.Int32
}

// runBy reports whether the request runs one. It remembers any that the request holds.
func (s *swapScripts) runBy(r *request) bool {
	switch r.spec.Name {
	case "eval":
		return s.note(r.args[1])
	case "script|load":
		s.note(r.args[2])
	case "evalsha":
		if s.count.Load() > 0 {
			_, known := s.digests.Load(strings.ToLower(string(r.args[1])))
			return known
		}
	}
	return false
}

func (s *swapScripts) note(script []byte) (swaps bool) {
	if !bytes.Contains(script, []byte("SWAPDB")) && !bytes.Contains(script, []byte("swapdb")) {
		return false
	}
	if digest := sha1.Sum(script); s.count.Load() < maxSwapScripts {
		if _, known := s.digests.LoadOrStore(hex.EncodeToString(digest[:]), true); !known {
			s.count.Add(1)
		}
	}
	return true
}
