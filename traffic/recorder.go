package traffic

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"tiercache/internal/ring"
	"tiercache/loader"
	"tiercache/tiers/local"
)

const (
	// What is older than so many periods is forgotten, a period at a time.
	period, periods = time.Minute, 5
	// nearSeconds is the time over which near misses are counted.
	nearSeconds = 3

	longestKey  = 1 << 10 // longer ones are passed over
	actsWaiting = 8192
	mostSampled = 2048
	mostBusy    = 512
	// Past busyPerSecond new busy keys, it takes more to become one. None makes way for another in its first busyGrace.
	busyPerSecond = 64
	busyGrace     = 4 * time.Second
)

// Recorder keeps what one node has seen of plain keys. It holds their names, and never a value.
type Recorder struct {
	l1      *local.Cache
	loaders func() *loader.Set
	began   time.Time
	waiting *ring.Ring[event]
	choice  choice

	mu            sync.Mutex
	tallies       [periods]tallies // the present one last
	near          [nearSeconds + 1]nearMisses
	sampled, busy map[local.Key]*followed
	becameBusy    [2]int // in this second, by class
}

type event struct {
	key local.Key
	run
	becameBusy bool
}

// followed is a key that has a history.
type followed struct {
	history
	hash          uint64
	since, last   time.Duration
	misses, fills uint32
}

// NewRecorder takes its reads from l1's sample. It must be started.
func NewRecorder(l1 *local.Cache, loaders func() *loader.Set) *Recorder {
	r := &Recorder{
		l1: l1, loaders: loaders, began: time.Now(), waiting: ring.New[event](actsWaiting),
		sampled: map[local.Key]*followed{}, busy: map[local.Key]*followed{},
	}
	for class := range r.choice.often {
		r.choice.often[class].Store(leastOften)
	}
	for i := range r.tallies {
		r.tallies[i] = tallies{}
	}
	for i := range r.near {
		r.near[i] = nearMisses{}
	}
	l1.OnSample(r.read)
	return r
}

func (r *Recorder) now() time.Duration { return time.Since(r.began) }

func hashOf(db int, name string) uint64 {
	return xxhash.Sum64String(name) + uint64(db)*0x9e3779b97f4a7c15
}

// Missed takes a plain key that was read as nil. It takes no lock and allocates nothing.
func (r *Recorder) Missed(key local.Key) {
	if e := r.admit(key.DB(), key.Name(), Miss); e.count > 0 {
		e.key = key
		r.waiting.Put(e)
	}
}

// Wrote takes a write of any key. It takes no lock, and keeps no reference to name.
func (r *Recorder) Wrote(db int, name string, act Act) {
	if r.loaders().Match(db, name) != nil {
		return
	}
	if e := r.admit(db, name, act); e.count > 0 {
		e.key = local.KeyOf(db, name)
		r.waiting.Put(e)
	}
}

func (r *Recorder) admit(db int, name string, act Act) (e event) {
	if len(name) <= longestKey {
		e.run, e.becameBusy = r.choice.admit(hashOf(db, name), act, r.now())
	}
	return e
}

func (r *Recorder) read(s local.Sample) {
	loaders := r.loaders()
	if len(s.Key.Name()) > longestKey || loaders.Match(s.Key.DB(), s.Key.Name()) != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tallies[periods-1].count(s, r.now()); s.Outcome == local.Missing {
		r.near[nearSeconds].add(loaders, s.Key, float64(s.Weight)/nearSeconds)
	}
}

// Start has a goroutine do the work that clients leave to it. stop waits for its end.
func (r *Recorder) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *Recorder) run(ctx context.Context) {
	seconds, minutes := time.NewTicker(time.Second), time.NewTicker(period)
	defer seconds.Stop()
	defer minutes.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.waiting.Filling:
			r.upToDate(func() {})
		case <-seconds.C:
			r.upToDate(r.endSecond)
		case <-minutes.C:
			r.upToDate(r.endPeriod)
		}
	}
}

// upToDate runs then under the lock, once all that has happened is taken in.
func (r *Recorder) upToDate(then func()) {
	r.l1.FlushSamples()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting.Drain(r.record)
	then()
}

func (r *Recorder) record(e event) {
	f := cmp.Or(r.busy[e.key], r.sampled[e.key])
	switch {
	case e.becameBusy && r.busy[e.key] == nil:
		f = r.followBusy(e, f)
	case f == nil:
		f = r.followSampled(e)
	}
	if f == nil {
		return
	}
	switch f.add(e.run); e.act {
	case Miss:
		f.misses += e.count
	case Set, Add:
		f.fills += e.count
	}
	f.last = e.at
}

// followSampled halves the sample when it is full. It returns nil if the key is not in it.
func (r *Recorder) followSampled(e event) *followed {
	hash := hashOf(e.key.DB(), e.key.Name())
	for len(r.sampled) >= mostSampled {
		r.choice.mask.Store(r.choice.mask.Load()<<1 | 1)
		maps.DeleteFunc(r.sampled, func(_ local.Key, f *followed) bool { return !r.choice.samples(f.hash) })
	}
	if !r.choice.samples(hash) {
		return nil
	}
	f := &followed{hash: hash}
	r.sampled[e.key.Clone()] = f
	return f
}

// followBusy is given the key's place in the sample, if it has one.
func (r *Recorder) followBusy(e event, f *followed) *followed {
	class := classOf(e.act)
	if r.becameBusy[class]++; r.becameBusy[class]%busyPerSecond == 0 {
		r.choice.often[class].Store(min(2*r.choice.often[class].Load(), mostOften))
	}
	if len(r.busy) == mostBusy {
		r.dropLeastBusy(e.at)
	}
	if f == nil {
		f = &followed{hash: hashOf(e.key.DB(), e.key.Name())}
	}
	delete(r.sampled, e.key)
	r.busy[e.key.Clone()], f.since = f, e.at
	return f
}

// dropLeastBusy keeps the newest keys, and then those that look most like a stampede. One that is in the sample goes back there.
func (r *Recorder) dropLeastBusy(now time.Duration) {
	worth := func(f *followed) uint32 {
		if now-f.since < busyGrace {
			return 1<<32 - 1
		}
		return min(f.misses, f.fills)
	}
	var key local.Key
	var least *followed
	for k, f := range r.busy {
		if least == nil || cmp.Or(cmp.Compare(worth(f), worth(least)), cmp.Compare(f.last, least.last)) < 0 {
			key, least = k, f
		}
	}
	r.dropBusy(key, least)
	if f := r.followSampled(event{key: key}); f != nil {
		*f = *least
	}
}

func (r *Recorder) dropBusy(key local.Key, f *followed) {
	delete(r.busy, key)
	r.choice.busyCell(f.hash).CompareAndSwap(f.hash, 0)
}

func (r *Recorder) endSecond() {
	for class, n := range r.becameBusy {
		if often := &r.choice.often[class]; n < busyPerSecond/4 {
			often.Store(max(often.Load()/2, leastOften))
		}
	}
	clear(r.becameBusy[:])
	copy(r.near[:], r.near[1:])
	r.near[nearSeconds] = nearMisses{}
}

func (r *Recorder) endPeriod() {
	copy(r.tallies[:], r.tallies[1:])
	r.tallies[periods-1] = tallies{}
	oldest := r.now() - (periods-1)*period
	for key, f := range r.busy {
		if f.forget(oldest); len(f.runs) == 0 {
			r.dropBusy(key, f)
		}
	}
	for key, f := range r.sampled {
		if f.forget(oldest); len(f.runs) == 0 {
			delete(r.sampled, key)
		}
	}
	mask := r.choice.mask.Load()
	for expected := len(r.sampled); mask > 0 && expected < mostSampled/4; expected *= 2 {
		mask >>= 1
	}
	r.choice.mask.Store(mask)
}

// NearMisses is this node's, over the last three whole seconds, the most frequent first.
func (r *Recorder) NearMisses() []NearMiss {
	r.mu.Lock()
	defer r.mu.Unlock()
	sum := nearMisses{}
	for _, second := range r.near[:nearSeconds] {
		for _, m := range second {
			sum.merge(m)
		}
	}
	return sum.list()
}
