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
	if !s.started.Load() {
		http.Error(w, "starting", http.StatusServiceUnavailable)
		return
	}
	st, reads := s.history.status(s.snapshot)
	st.Listen, st.UptimeSeconds = s.clients.Addr().String(), time.Since(s.began).Seconds()
	if reads > 0 {
		for _, hot := range s.tiers.L1.Hottest(keysShown) {
			st.Hottest = append(st.Hottest, hotKey{s.show(hot.Key), hot.Rate, min(1, hot.Rate/reads)})
		}
	}
	if r.URL.Query().Has("biggest") {
		for _, big := range s.biggest.find(s.tiers.L1) {
			st.Biggest = append(st.Biggest, bigKey{s.show(big.Key), big.Bytes})
		}
	}
	st.Diagnosis, st.Level = diagnose(st)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(st) // the browser may have gone
}

func (s *Server) show(key local.Key) shownKey {
	shown := shownKey{Key: keyText(key.Name()), DB: key.DB()}
	switch l := s.tiers.Loaders().Match(key.DB(), key.Name()); {
	case l == nil:
	case l.Computed != nil:
		shown.Computed = l.Name
	default:
		shown.Loader = l.Name
	}
	return shown
}

// biggestKeys remembers a walk of the whole of L1.
type biggestKeys struct {
	mu   sync.Mutex
	keys []local.BigKey
	next time.Time
}

func (b *biggestKeys) find(l1 *local.Cache) []local.BigKey {
	b.mu.Lock()
	defer b.mu.Unlock()
	if began := time.Now(); began.After(b.next) {
		b.keys = l1.Biggest(keysShown)
		b.next = began.Add(max(biggestInterval, biggestRest*time.Since(began)))
	}
	return b.keys
}
