package admin

import (
	"embed"
	"encoding/json"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"tiercache/tiers/local"
)

//go:embed web
var web embed.FS

const (
	keysShown = 10
	// The biggest keys are found no more often than this, and in at most a hundredth of one core's time.
	biggestInterval = 5 * time.Second
	biggestRest     = 100
)

func pageHandler() http.Handler {
	files, _ := fs.Sub(web, "web") // fails only for an invalid name
	return http.FileServerFS(files)
}

func (s *Server) serveStatus(w http.ResponseWriter, r *http.Request) {
	var patterns []patternStatus
	var asking sync.WaitGroup
	asking.Go(func() { patterns = s.findPatterns(r.Context()) })
	said := s.askMembers(r.Context())
	asking.Wait()
	st := s.ownStatus()
	if st.hear(said); !st.Locked {
		if st.Patterns = patterns; r.URL.Query().Has("biggest") {
			st.Biggest = s.findBiggest()
		}
	}
	st.Diagnosis, st.Level = diagnose(st)
	sendJSON(w, st)
}

func sendJSON[T any](w http.ResponseWriter, data T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(data) // the browser may have gone
}

// ownStatus asks no other node.
func (s *Server) ownStatus() *status {
	for _, d := range s.tiers.Loaders().Databases() {
		d.Wonder()
	}
	st, reads := s.history.status(s.snapshot)
	st.Listen, st.UptimeSeconds = s.clients.Addr().String(), time.Since(s.began).Seconds()
	for _, n := range s.clients.NearMisses() {
		st.NearMisses = append(st.NearMisses, nearMissStatus(n))
	}
	if reads > 0 && !st.Locked {
		for _, hot := range s.tiers.L1.Hottest(keysShown) {
			st.Hottest = append(st.Hottest, hotKey{s.show(hot.Key), hot.Rate, min(1, hot.Rate/reads)})
		}
	}
	return st
}

func (s *Server) show(key local.Key) shownKey {
	shown := shownKey{Key: keyText(shortened(key.Name(), longestListedKey)), DB: key.DB(), Cut: len(key.Name()) > longestListedKey}
	switch l := s.tiers.Loaders().Match(key.DB(), key.Name()); {
	case l == nil:
	case l.Computed != nil:
		shown.Computed = l.Name
	default:
		shown.Loader = l.Name
	}
	return shown
}

// findBiggest walks the whole of L1.
func (s *Server) findBiggest() []bigKey {
	return s.biggest.get(func() (list []bigKey, _ time.Duration) {
		began := time.Now()
		for _, big := range s.tiers.L1.Biggest(keysShown) {
			list = append(list, bigKey{s.show(big.Key), big.Bytes, big.AtLeast})
		}
		return list, max(biggestInterval, biggestRest*time.Since(began))
	})
}

// costly is a result that all viewers share.
type costly[T any] struct {
	mu     sync.Mutex
	result T
	until  time.Time
}

func (c *costly[T]) get(find func() (result T, keep time.Duration)) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.until) {
		result, keep := find()
		c.result, c.until = result, time.Now().Add(keep)
	}
	return c.result
}
