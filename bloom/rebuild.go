package bloom

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	scanTimeout   = 30 * time.Minute
	maxRetryPause = time.Minute
)

var (
	errOutdated = errors.New("keys may have been missed during the build")
	errOverflow = errors.New("too many different keys were written during the build")
)

// attempt is one try at getting a new table. filter.mu guards it.
//
// Its journal holds the keys added on this node meanwhile, which the table may lack:
//
//	scan:   starts, and sees no row 7
//	client: inserts row 7, and deletes its key, which goes into the old table
//	scan:   ends; its table replaces the old one, and would deny row 7
//
// See TestKeyAddedDuringRebuildIsStillFound.
type attempt struct {
	ctx        context.Context
	abandon    context.CancelCauseFunc
	journal    map[uint64]struct{}
	maxJournal int
}

func (a *attempt) record(hash uint64) {
	if a.ctx.Err() != nil {
		return
	}
	if a.journal[hash] = struct{}{}; len(a.journal) > a.maxJournal {
		a.abandon(errOverflow)
	}
}

// maintain replaces the table whenever it needs it, until the filter stops.
func (f *filter) maintain() {
	defer f.election.Close()
	pause := f.minPause
	for f.awaitNeed() {
		if err := f.refresh(); err == nil || errors.Is(err, errOutdated) {
			pause = f.minPause
			continue
		}
		sleep(f.ctx, pause)
		pause = min(2*pause, maxRetryPause)
	}
}

// awaitNeed returns once a new table is due and the node is in step, or false once the filter stops.
func (f *filter) awaitNeed() bool {
	for f.ctx.Err() == nil {
		f.mu.Lock()
		wait, changed := time.Until(f.due()), f.changed.Next()
		f.mu.Unlock()
		if wait <= 0 {
			return f.cluster.AwaitInStep(f.ctx)
		}
		select {
		case <-time.After(wait):
		case <-changed:
		case <-f.ctx.Done():
		}
	}
	return false
}

func (f *filter) due() time.Time {
	t := f.table
	if t == nil && time.Now().Before(f.misses.rescanAt) {
		return f.misses.rescanAt
	}
	if t == nil || t.began.Before(f.notBefore) {
		return time.Time{}
	}
	interval := f.loader.Conf.Bloom.Rebuild
	if t.full() {
		// A flood of writes fills every table, and must not keep the database scanning.
		interval = min(interval, max(f.minPause, 4*t.took))
	}
	return t.began.Add(t.took + interval)
}

// refresh makes one attempt, and installs its table.
func (f *filter) refresh() error {
	a := &attempt{journal: map[uint64]struct{}{}, maxJournal: f.maxJournal}
	a.ctx, a.abandon = context.WithCancelCause(f.ctx)
	defer a.abandon(nil)
	defer f.election.Release() // last, so that those who wait find the table or the failure
	f.loader.DoubtSpelling()
	spelling, err := f.loader.Spelling(f.ctx)
	if err == nil && spelling != nil {
		err = spelling.Unknown
	}
	f.mu.Lock()
	f.spellAs(spelling)
	f.attempt, f.scanFailure = a, nil
	f.mu.Unlock()

	var (
		t      *table
		source string
	)
	if err == nil {
		t, source, err = f.obtain(a)
	}
	if err == nil {
		err = f.checkLastMiss(t, spelling)
	}
	if err == nil {
		// Most of the journal goes in without the lock, which readers need.
		f.mu.Lock()
		journal := a.journal
		a.journal = map[uint64]struct{}{}
		f.mu.Unlock()
		for hash := range journal {
			t.add(hash)
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.attempt = nil
	if a.ctx.Err() != nil {
		err = context.Cause(a.ctx)
	}
	if errors.Is(err, errOutdated) || f.ctx.Err() != nil {
		return errOutdated
	}
	if err != nil && !f.failing {
		f.log.Warn("bloom filter could not be built; retrying", "error", err)
	}
	f.failing = err != nil
	if source == f.cluster.Name() {
		f.scanFailure = err
	}
	f.attempted.Store(true)
	if err != nil {
		return err
	}
	for hash := range a.journal {
		t.add(hash)
	}
	f.table, f.installed = t, time.Now()
	f.scanned.Store(t.rows)
	f.log.Info("bloom filter built", "keys", t.rows, "bytes", 8*len(t.words), "scan", t.took, "from", source)
	return nil
}

// scan builds a table from SQL.
func (f *filter) scan(a *attempt) (*table, error) {
	const chunkSize = 1 << 9 // chunks, unlike one slice, are never copied to grow
	ctx, cancel := context.WithTimeout(a.ctx, scanTimeout)
	defer cancel()

	var byTopByte [256][][]uint64 // the order of the table's parts
	began := time.Now()
	f.scanned.Store(0)
	err := f.scanKeys(f.loader, ctx, f.loader.Conf.Bloom.Keys, func(key string) error {
		f.scanned.Add(1)
		hash := xxhash.Sum64String(key)
		chunks := &byTopByte[hash>>56]
		if n := len(*chunks); n == 0 || len((*chunks)[n-1]) == chunkSize {
			*chunks = append(*chunks, make([]uint64, 0, chunkSize))
		}
		last := &(*chunks)[len(*chunks)-1]
		*last = append(*last, hash)
		return nil
	})
	if err != nil {
		return nil, err
	}

	f.mu.Lock()
	rows, written := f.scanned.Load(), uint64(len(a.journal))
	f.mu.Unlock()
	t := newTable(max(rows, written), f.loader.Conf.Bloom.ErrorRate) // written keys are mostly rows too
	for _, chunk := range slices.Concat(byTopByte[:]...) {
		for _, hash := range chunk {
			t.add(hash)
		}
	}
	t.rows, t.began, t.took = rows, began, time.Since(began)
	return t, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
