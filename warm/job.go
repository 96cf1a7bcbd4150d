package warm

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/loader"
)

const (
	maxRetryPause = time.Minute
	// After purgeBurst purges, one in every purgePause has a loader warmed again.
	purgeBurst = 3
	purgePause = 10 * time.Minute
)

// job keeps one loader warm.
type job struct {
	*Warmer
	loader   *loader.Loader
	election *cluster.Job[outcome]
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	returned chan struct{} // Redis has come back since the job last looked
	purges   *rate.Limiter

	scanned, loaded, skipped, failed atomic.Uint64

	mu        sync.Mutex
	last      outcome
	looking   bool // a turn is being awaited or taken
	isRunner  bool
	interrupt context.CancelFunc // ends the current run
}

// outcome is how the cluster's latest run ended.
type outcome struct {
	Number int  `json:"number"` // 0 before the first
	Failed bool `json:"failed"`
	// Sample is some keys that Redis held when the run ended.
	Sample [][]byte `json:"sample"`
}

func newJob(w *Warmer, l *loader.Loader) *job {
	j := &job{
		Warmer:    w,
		loader:    l,
		log:       w.log.With("loader", l.Name),
		returned:  make(chan struct{}, 1),
		purges:    rate.NewLimiter(rate.Every(purgePause), purgeBurst),
		looking:   true,
		interrupt: func() {},
	}
	j.ctx, j.stop = context.WithCancel(context.Background())
	// The name is equal on two nodes only if one's run serves the other.
	name := fmt.Sprintf("warm %s %x %x", l.Name, l.Fingerprint, xxhash.Sum64String(l.Conf.Warm.Keys))
	j.election = cluster.NewJob(w.cluster.Sharing(l.Conf.Database), name, j.lastOutcome)
	return j
}

func (j *job) lastOutcome() outcome {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last
}

// adopt takes the latest of the peers' outcomes, and reports whether any run has ended.
func (j *job) adopt(peers []cluster.Candidate[outcome]) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, peer := range peers {
		if peer.State.Number > j.last.Number {
			j.last = peer.State
		}
	}
	return j.last.Number > 0
}

func (j *job) recheck() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.interrupt() // what this run has stored so far may be gone too
	change.Poke(j.returned)
}

// maintain takes a turn at the start, whenever Redis returns, and after a failed run of its own.
func (j *job) maintain() {
	defer j.election.Close()
	pause := j.minPause
	for first := true; j.ctx.Err() == nil; first = false {
		var retry <-chan time.Time
		if err := j.takeTurn(first); err == nil || j.ctx.Err() != nil {
			pause = j.minPause
		} else {
			if pause == j.minPause {
				j.log.Warn("warm-up failed; retrying", "error", err)
			}
			retry, pause = time.After(pause), min(2*pause, maxRetryPause)
		}
		select {
		case <-retry:
		case <-j.returned:
		case <-j.ctx.Done():
		}
	}
}

// takeTurn waits until no other node is running, and runs if there is still a need.
func (j *job) takeTurn(first bool) error {
	j.mu.Lock()
	j.looking = true
	j.mu.Unlock()
	defer func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.isRunner, j.looking = false, false
	}()
	// At the start any run will do. Later only Redis can say whether the last one does.
	if !j.election.Acquire(j.ctx, func(peers []cluster.Candidate[outcome]) bool { return j.adopt(peers) && first }) {
		return nil
	}
	defer j.election.Release()
	for j.store.PurgeDue(j.loader) {
		select {
		case <-time.After(j.poll):
		case <-j.ctx.Done():
			return nil
		}
	}
	j.mu.Lock()
	j.isRunner = true
	j.mu.Unlock()
	if !first {
		if held, err := j.stillHeld(j.lastOutcome().Sample); held || err != nil {
			return err
		}
	}

	for {
		ctx, interrupt := context.WithCancel(j.ctx)
		j.mu.Lock()
		j.interrupt = interrupt
		select {
		case <-j.returned: // this run answers it
		default:
		}
		j.mu.Unlock()

		sample, err := j.run(ctx)
		interrupted := ctx.Err() != nil
		interrupt()
		if j.ctx.Err() != nil {
			return nil // no outcome, so another node takes over
		}
		if !interrupted {
			j.mu.Lock()
			j.last = outcome{Number: j.last.Number + 1, Failed: err != nil, Sample: sample}
			j.mu.Unlock()
			return err
		}
	}
}

// stillHeld reports whether Redis has most of sample. A few keys prove nothing
// either way: clients delete some, and load others again.
func (j *job) stillHeld(sample [][]byte) (bool, error) {
	keys := make([]string, len(sample))
	for i, key := range sample {
		keys[i] = string(key)
	}
	present, _, err := j.split(keys)
	return 2*len(present) > len(keys), err
}

func (j *job) stats() Stats {
	s := Stats{
		Loader: j.loader.Name, State: Done,
		Scanned: j.scanned.Load(), Loaded: j.loaded.Load(), Skipped: j.skipped.Load(), Failed: j.failed.Load(),
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.isRunner:
		s.State = Running
	case j.looking:
		s.State = Waiting
	case j.last.Failed:
		s.State = Failed
	}
	return s
}
