package bloom

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/loader"
)

// filter is one loader's table, and the work of keeping it complete.
type filter struct {
	*Filters
	loader   *loader.Loader
	settings uint64 // a hash of those that decide the table
	log      *slog.Logger
	ctx      context.Context
	stop     context.CancelFunc
	verify   *rate.Limiter
	election *cluster.Job[scanReport]

	attempted                                         atomic.Bool
	scanned                                           atomic.Uint64
	rejected, verified, foundByVerify, falsePositives atomic.Uint64

	mu          sync.Mutex
	changed     change.Signal    // the next table may be due at another time
	table       *table           // nil while keys pass
	spelling    *loader.Spelling // behind the hashes of table and attempt
	installed   time.Time
	notBefore   time.Time // a table whose scan began earlier must be replaced
	attempt     *attempt  // nil between attempts
	scanFailure error     // of the last attempt if this node scanned, until the next begins
	failing     bool      // the last attempt that ended failed
	misses      misses
}

func newFilter(fs *Filters, l *loader.Loader) *filter {
	cfg := l.Conf.Bloom
	f := &filter{
		Filters:  fs,
		loader:   l,
		settings: xxhash.Sum64(fmt.Append(nil, l.Fingerprint, cfg.ErrorRate, cfg.Keys)),
		log:      fs.log.With("loader", l.Name),
		verify:   rate.NewLimiter(fs.verifyShare(l)),
		spelling: l.LastSpelling(),
		misses:   newMisses(l),
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.election = cluster.NewJob(fs.cluster.Sharing(l.Conf.Database), f.jobName(), f.report)
	return f
}

// jobName is equal on the nodes that may share a scan.
func (f *filter) jobName() string {
	return fmt.Sprintf("bloom %s %d %x", f.loader.Name, format, f.settings)
}

// identity is equal on two nodes only if each can use the other's table.
func (f *filter) identity() uint64 {
	if s := f.loader.LastSpelling(); s != nil {
		return f.settings ^ s.ID
	}
	return f.settings
}

// verifyShare is this node's part of verify_rate, with a second's worth as the burst.
func (fs *Filters) verifyShare(l *loader.Loader) (limit rate.Limit, burst int) {
	share := float64(l.Conf.Bloom.VerifyRate) / float64(fs.cluster.BudgetMembers())
	return rate.Limit(share), int(math.Ceil(share))
}

func (f *filter) shareVerifyRate() {
	f.mu.Lock()
	defer f.mu.Unlock()
	limit, burst := f.verifyShare(f.loader)
	f.verify.SetLimit(limit)
	f.verify.SetBurst(burst)
}

// hashOf gives the keys of one row one hash. It reports false for a key that may find any row.
func hashOf(s *loader.Spelling, key string) (uint64, bool) {
	canonical, ok := s.Canonical(key)
	return xxhash.Sum64String(canonical), ok
}

func (f *filter) lookUp(key string) Verdict {
	spelling := f.loader.LastSpelling()
	hash, known := hashOf(spelling, key)
	f.mu.Lock()
	f.spellAs(spelling)
	t := f.table
	present := t != nil && (t.has(hash) || f.inChangedGroup(key))
	f.mu.Unlock()
	switch {
	case t == nil || !known:
		return Pass
	case present:
		return Maybe
	}
	return No
}

// test lets a few of the keys that the filter lacks through, and counts them all.
func (f *filter) test(key string) Verdict {
	switch verdict := f.lookUp(key); {
	case verdict != No:
		return verdict
	case f.verify.Allow():
		f.verified.Add(1)
		return Verify
	default:
		f.rejected.Add(1)
		return No
	}
}

// spellAs gives up whatever was hashed by an older spelling. The caller holds mu.
func (f *filter) spellAs(s *loader.Spelling) {
	if s != f.spelling {
		f.spelling = s
		f.bypass(time.Time{})
	}
}

func (f *filter) add(key string) {
	spelling := f.loader.LastSpelling()
	hash, _ := hashOf(spelling, key)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.spellAs(spelling)
	f.addHash(hash)
}

// addHash needs mu.
func (f *filter) addHash(hash uint64) {
	if t := f.table; t != nil {
		wasFull := t.full()
		if t.add(hash); t.full() && !wasFull {
			f.changed.Notify()
		}
	}
	if f.attempt != nil {
		f.attempt.record(hash)
	}
}

// distrust lets keys pass until there is a new table, whose scan began at notBefore or later.
func (f *filter) distrust(notBefore time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.bypass(notBefore)
}

func (f *filter) bypass(notBefore time.Time) {
	if f.table != nil {
		f.log.Info("bloom filter bypassed until it is replaced")
	}
	f.table = nil
	if f.attempt != nil {
		f.attempt.abandon(errOutdated)
	}
	f.require(notBefore)
}

// rescanAside asks for a new scan, and goes on using the table meanwhile.
func (f *filter) rescanAside() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.require(time.Now())
}

func (f *filter) require(notBefore time.Time) {
	f.notBefore = later(f.notBefore, notBefore)
	f.changed.Notify()
}

func (f *filter) stats() Stats {
	s := Stats{
		Loader: f.loader.Name, Scanned: f.scanned.Load(),
		Rejected: f.rejected.Load(), Verified: f.verified.Load(),
		FoundByVerify: f.foundByVerify.Load(), FalsePositives: f.falsePositives.Load(),
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.table
	if t != nil {
		s.Capacity, s.Bytes, s.LastBuild = t.capacity, uint64(8*len(t.words)), t.took
		s.Fill = float64(t.entries) / float64(t.capacity)
	}
	switch {
	case t == nil && f.failing:
		s.State = Failed
	case t == nil && f.installed.IsZero():
		s.State = Building
	case t == nil || !f.cluster.InStep():
		s.State = Bypassed
	case f.attempt != nil:
		s.State = Rebuilding
	default:
		s.State = Active
	}
	return s
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
