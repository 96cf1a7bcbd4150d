package warm

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxBatch is the loader's largest batch. Twice as many loads in flight keep the next one full.
	maxBatch    = 256
	maxInFlight = 2 * maxBatch
	sampleSize  = 64
	scanTimeout = 30 * time.Minute
)

// run is one pass over a loader's keys.
type run struct {
	*job
	pace     *rate.Limiter
	limit    chan struct{} // holds one for each load in flight
	inFlight sync.WaitGroup
	seen     int
	sample   []string

	mu          sync.Mutex
	loadFailure error
}

// run warms every key, and returns a sample of those that Redis then holds.
func (j *job) run(ctx context.Context) ([][]byte, error) {
	perSecond := j.loader.Conf.Warm.Rate
	batch := min(max(perSecond/10, 1), maxBatch)
	r := &run{job: j, pace: rate.NewLimiter(rate.Limit(perSecond), batch), limit: make(chan struct{}, maxInFlight)}
	began, before := time.Now(), j.stats()
	j.log.Info("warm-up started")

	err := r.warmAll(ctx)
	r.inFlight.Wait()
	if err != nil {
		return nil, err
	}
	after := j.stats()
	loaded, failed := after.Loaded-before.Loaded, after.Failed-before.Failed
	if failed > uint64(r.seen)/2 {
		return nil, fmt.Errorf("%d of %d loads failed, the last with: %w", failed, r.seen, r.loadFailure)
	}
	present, _, err := j.split(r.sample)
	if err != nil {
		return nil, err
	}
	j.log.Info("warm-up finished", "keys", r.seen, "loaded", loaded, "failed", failed, "took", time.Since(began))
	sample := make([][]byte, len(present))
	for i, key := range present {
		sample[i] = []byte(key)
	}
	return sample, nil
}

// warmAll scans once, since a second scan need not list the keys in the same order.
func (r *run) warmAll(ctx context.Context) error {
	keys := newSpool(r.spoolBytes)
	defer keys.close()
	if err := r.scan(ctx, keys); err != nil {
		return err
	}
	return keys.drain(r.pace.Burst(), func(batch []string) error { return r.warmBatch(ctx, batch) })
}

// scan reads at full speed. A paced scan would hold its snapshot and its locks
// for the whole run, and keep the Bloom filters waiting.
func (r *run) scan(ctx context.Context, keys *spool) error {
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	return r.scanKeys(r.loader, ctx, r.loader.Conf.Warm.Keys, func(key string) error {
		r.note(key)
		return keys.add(key)
	})
}

// note counts key, and keeps the sample uniform (reservoir sampling).
func (r *run) note(key string) {
	r.scanned.Add(1)
	r.seen++
	if len(r.sample) < sampleSize {
		r.sample = append(r.sample, key)
	} else if i := rand.N(r.seen); i < sampleSize {
		r.sample[i] = key
	}
}

// warmBatch starts the loads of those keys that Redis lacks, together, so that they share a statement.
func (r *run) warmBatch(ctx context.Context, keys []string) error {
	present, absent, err := r.split(keys)
	if err != nil {
		return err
	}
	r.skipped.Add(uint64(len(present)))
	if err := r.pace.WaitN(ctx, len(absent)); err != nil {
		return err
	}
	for range absent {
		select {
		case r.limit <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	r.inFlight.Go(func() { r.load(absent) })
	return nil
}

func (r *run) load(keys []string) {
	failures := r.store.Warm(r.loader, keys)
	r.loaded.Add(uint64(len(keys) - len(failures)))
	r.failed.Add(uint64(len(failures)))
	for range keys {
		<-r.limit
	}
	if len(failures) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.loadFailure = failures[0]
	}
}

// split sorts keys by whether Redis has them.
func (j *job) split(keys []string) (present, absent []string, err error) {
	if len(keys) == 0 {
		return nil, nil, nil
	}
	has, err := j.store.Has(j.loader, keys)
	if err != nil {
		return nil, nil, err
	}
	for i, key := range keys {
		if has[i] {
			present = append(present, key)
		} else {
			absent = append(absent, key)
		}
	}
	return present, absent, nil
}
