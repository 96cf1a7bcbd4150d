package server

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
)

// maxSwapScripts bounds the names. Any other script's swap is seen within a second: see upstream.swaps.
const maxSwapScripts = 256

// swapScripts knows the scripts that mention SWAPDB, which Redis reports to nobody, so they count as a flush.
type swapScripts struct {
	names sync.Map // digests and functions' names, in lower case
	count atomic.Int32
}

var functionName = regexp.MustCompile(`(?:register_function\s*\(|function_name\s*=)\s*['"](\w{1,256})['"]`)

// runBy reports whether the request runs one. It remembers any that the request holds.
func (s *swapScripts) runBy(r *request) bool {
	switch last := r.args[len(r.args)-1]; r.spec.Name {
	case "eval":
		return s.noteScript(r.args[1])
	case "script|load":
		s.noteScript(last)
	case "function|load":
		if mentionsSwap(last) {
			for _, found := range functionName.FindAllSubmatch(last, maxSwapScripts) {
				s.remember(string(found[1]))
			}
		}
	case "evalsha", "fcall":
		if s.count.Load() > 0 {
			_, known := s.names.Load(strings.ToLower(string(r.args[1])))
			return known
		}
	}
	return false
}

func mentionsSwap(source []byte) bool {
	return bytes.Contains(source, []byte("SWAPDB")) || bytes.Contains(source, []byte("swapdb"))
}

func (s *swapScripts) noteScript(script []byte) (swaps bool) {
	if swaps = mentionsSwap(script); swaps {
		digest := sha1.Sum(script)
		s.remember(hex.EncodeToString(digest[:]))
	}
	return swaps
}

func (s *swapScripts) remember(name string) {
	if s.count.Load() < maxSwapScripts {
		if _, known := s.names.LoadOrStore(strings.ToLower(name), true); !known {
			s.count.Add(1)
		}
	}
}
