package local

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maypok86/otter/v2"

	"tiercache/conf"
	"tiercache/tiers/value"
)

// fixture is a cache with one link that is up.
type fixture struct {
	*Cache
	source *Source
	reader Reader
}

func newFixture(t testing.TB, memory conf.Bytes) *fixture {
	c := New(conf.L1{Memory: memory, MaxAge: time.Hour, StaleIfError: 5 * time.Minute})
	t.Cleanup(c.Close)
	f := &fixture{Cache: c, source: c.NewSource(), reader: c.NewReader()}
	f.source.Resume(Now())
	f.source.Vouch(Never)
	return f
}

func (f *fixture) put(name string, body []byte, change ...func(*Facts)) {
	facts := Facts{Born: Now(), Expires: Never, Source: f.source.ID(), Kind: value.String}
	for _, apply := range change {
		apply(&facts)
	}
	f.Put(KeyOf(0, name), body, facts, Never)
}

func absent(f *Facts)      { f.Kind = value.Absent }
func ofLoader(f *Facts)    { f.Loader = 1 }
func unconfirmed(f *Facts) { f.Unconfirmed = true }

func livesFor(ttl time.Duration) func(*Facts) {
	return func(f *Facts) { f.Expires = f.Born.Add(ttl) }
}

func (f *fixture) hit(name []byte) (*Entry, bool) {
	return f.reader.Hit(0, name, f.reader.Hash(0, name))
}

// expect checks how the hit path serves each key: "fresh", "stale" or "not at once".
func (f *fixture) expect(t *testing.T, want string, names ...string) {
	t.Helper()
	f.reader.Begin()
	for _, name := range names {
		got := "not at once"
		if e, fresh := f.hit([]byte(name)); fresh {
			got = "fresh"
		} else if e != nil {
			got = "stale"
		}
		if got != want {
			t.Errorf("%s is served %s, want %s", name, got, want)
		}
	}
}

// withClock runs a test in which time passes only by sleeping.
func withClock(t *testing.T, test func(*testing.T, *fixture)) {
	defer func(real time.Time) { start = real }(start)
	synctest.Test(t, func(t *testing.T) {
		start = time.Now().Add(-24 * time.Hour)
		test(t, newFixture(t, 1<<20))
	})
}

var someBody = []byte("$1\r\nv\r\n")

func TestACopyIsFreshOnlyWhileEverythingVouchesForIt(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		f.source.Vouch(Now().Add(time.Second))
		f.put("k", someBody)
		f.put("short", someBody, livesFor(time.Minute))
		f.put("loaded", someBody, ofLoader, unconfirmed)
		f.expect(t, "fresh", "k", "short")
		f.expect(t, "not at once", "loaded", "other")
		if e, _ := f.reader.Hit(1, []byte("k"), f.reader.Hash(0, []byte("k"))); e != nil {
			t.Error("database 1 was served the key of database 0")
		}

		time.Sleep(time.Second)
		f.expect(t, "not at once", "k", "short") // the heartbeat ran out
		f.source.Vouch(Never)
		f.expect(t, "fresh", "k", "short")
		time.Sleep(time.Minute)
		f.expect(t, "not at once", "short")
		time.Sleep(time.Hour)
		f.expect(t, "not at once", "k") // max_age
	})
}

func TestCopiesOutliveTheirLinkAsStaleOnes(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		f.put("k", someBody)
		f.put("short", someBody, livesFor(time.Minute))
		f.put("none", nil, absent)
		f.put("row", someBody, ofLoader, livesFor(time.Hour))
		time.Sleep(time.Second)
		f.source.Down(Now())
		f.expect(t, "stale", "k", "short", "row")
		f.expect(t, "not at once", "none")

		time.Sleep(4 * time.Minute)
		f.expect(t, "not at once", "short")
		if k := f.Peek(KeyOf(0, "k")); !f.Outlives(k, Now()) || f.Outlives(k, Now().Add(time.Minute)) {
			t.Error("stale_if_error does not count from the loss of the link")
		}
		f.source.Up()
		f.source.Resume(Now())
		f.source.Vouch(Never)
		f.expect(t, "not at once", "k", "none", "row")

		// They missed whatever was written while the link was away.
		f.source.Down(Now())
		f.expect(t, "not at once", "k", "row")
		if f.Outlives(f.Peek(KeyOf(0, "k")), Now()) {
			t.Error("a second outage brings back a copy that the second connection never confirmed")
		}
	})
}

func TestOnlyTheFirstPushAfterALoaderKeysExpiryLeavesItsCopy(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		f.put("early", someBody, ofLoader, livesFor(time.Hour))
		f.put("expired", someBody, ofLoader, livesFor(time.Second))
		f.put("plain", someBody, livesFor(time.Second))
		time.Sleep(time.Second)
		for name, survives := range map[string]int{"early": 0, "expired": 1, "plain": 0} {
			for pushes := 1; pushes <= 2; pushes++ {
				f.Changed(KeyOf(0, name))
				if left := f.Peek(KeyOf(0, name)) != nil; left != (pushes <= survives) {
					t.Errorf("%s after %d pushes: left is %v", name, pushes, left)
				}
			}
		}
	})
}

func TestOutdateHoldsBeforeAndAfterItsSweep(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		f.put("row", someBody, ofLoader)
		f.put("norow", nil, ofLoader, absent)
		f.put("plain", someBody)
		f.expect(t, "fresh", "row", "norow", "plain")
		f.Outdate(Rule{Copies: func(e *Entry) bool { return e.Loader == 1 }, Doubt: true})
		for range 2 {
			f.expect(t, "not at once", "row", "norow")
			if row := f.Peek(KeyOf(0, "row")); row == nil || !row.Doubted() || f.Fresh(row, Now()) {
				t.Errorf("the value was not left as a fallback only: %+v", row)
			}
			if f.Peek(KeyOf(0, "norow")) != nil {
				t.Error("the absent row is still remembered")
			}
			synctest.Wait()
		}
		f.expect(t, "fresh", "plain")
	})
}

func TestNoReaderSeesAValueAfterItsReplacement(t *testing.T) {
	f := newFixture(t, 64<<10) // so small that cells are shared and entries are evicted
	const keys = 300
	var (
		versions [keys]atomic.Int64
		done     atomic.Bool
		hits     atomic.Int64
		readers  sync.WaitGroup
	)
	for seed := range 2 {
		readers.Go(func() {
			reader, random := f.NewReader(), rand.New(rand.NewPCG(uint64(seed), 0))
			for !done.Load() {
				i := random.IntN(keys)
				name, least := fmt.Append(nil, i), versions[i].Load()
				reader.Begin()
				if e, _ := reader.Hit(0, name, reader.Hash(0, name)); e != nil {
					hits.Add(1)
					if want := fmt.Appendf(nil, "%d:%09d", i, least); bytes.Compare(e.Body(), want) < 0 || len(e.Body()) != len(want) {
						t.Errorf("read %s after %s was stored", e.Body(), want)
						return
					}
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(7, 0))
	for version := int64(1); (version < 10_000 || hits.Load() < 10_000) && !t.Failed(); version++ {
		i := random.IntN(keys)
		if version%3 == 0 {
			f.Remove(KeyOf(0, fmt.Sprint(i)))
		} else {
			f.put(fmt.Sprint(i), fmt.Appendf(nil, "%d:%09d", i, version))
		}
		versions[i].Store(version)
	}
	done.Store(true)
	readers.Wait()
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryStaysWithinItsBudget(t *testing.T) {
	const budget, buffers = 2 << 20, 64<<10 + firstCells*8 // otter's queues grow to a fixed size, and the reader keeps the first table
	for _, size := range []int{16, 100, 1100, 4100, 40_000} {
		before := liveHeap()
		f, body := newFixture(t, budget), make([]byte, size)
		empty := liveHeap() - before - int64(len(*f.front.Load()))*8
		f.reader.Begin()
		for i := range 2 * budget / (size + 150) {
			name := fmt.Sprintf("key:%012d", i)
			f.put(name, body)
			f.hit([]byte(name))
			f.put(name, body)
			f.put("no"+name, nil, absent)
		}
		f.values.CleanUp()
		f.absent.CleanUp()
		used := liveHeap() - before - empty
		for end := time.Now().Add(5 * time.Second); used > budget+buffers && time.Now().Before(end); {
			used = liveHeap() - before - empty // the front table may still be growing
		}
		runtime.KeepAlive(f) // whose reader, like an idle client's, has the front table from before it grew
		t.Logf("values of %d bytes: %d%% of the budget", size, 100*used/budget)
		if used > budget+buffers || used < budget*3/4 {
			t.Errorf("values of %d bytes take %d bytes of a budget of %d", size, used, budget)
		}
	}
}

func TestAbsentKeysEvictNoValue(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.put("k", someBody)
	for i := range 10_000 {
		f.put(fmt.Sprint("none", i), nil, absent)
	}
	f.absent.CleanUp()
	if f.Stats().Evictions == 0 {
		t.Fatal("the flood did not fill its budget")
	}
	f.expect(t, "fresh", "k")
}

func TestHitRatioIsWithinAPointOfPlainOtters(t *testing.T) {
	const requests = 60_000
	f, body := newFixture(t, 256<<10), make([]byte, 100)
	f.put("key:000000", body)
	capacity := int(f.values.GetMaximum() / uint64(f.Peek(KeyOf(0, "key:000000")).weight()))
	plain := otter.Must(&otter.Options[string, bool]{MaximumSize: capacity})
	defer plain.StopAllGoroutines()

	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, uint64(10*capacity))
	var ours, otters float64
	for i := range requests {
		name := fmt.Sprintf("key:%06d", zipf.Uint64())
		if i%16 == 0 { // both drain their buffers in step, however busy the machine is
			f.values.CleanUp()
			plain.CleanUp()
			f.reader.Begin()
		}
		if e, _ := f.hit([]byte(name)); e != nil {
			ours++
		} else if f.watchEvictions(f.Stats().Evictions > 0); f.reader.WorthACopy(f.reader.Hash(0, []byte(name))) {
			f.put(name, body)
		}
		if _, ok := plain.GetIfPresent(name); ok {
			otters++
		} else {
			plain.Set(name, true)
		}
	}
	ours, otters = 100*ours/requests, 100*otters/requests
	t.Logf("hit ratio %.2f%%; plain otter's %.2f%%", ours, otters)
	if ours < otters-1 {
		t.Fail()
	}
}

func TestOnlyACacheThatEvictsTurnsAwayAFirstRead(t *testing.T) {
	withClock(t, func(t *testing.T, f *fixture) {
		worth := func(name string) bool {
			f.reader.Begin()
			f.hit([]byte(name))
			return f.reader.WorthACopy(f.reader.Hash(0, []byte(name)))
		}
		aSecondPasses := func() { time.Sleep(time.Second); synctest.Wait() }
		if aSecondPasses(); !worth("first") {
			t.Error("a cache with room turned a key away")
		}
		for i := range 2000 {
			f.put(fmt.Sprint(i), make([]byte, 1000))
		}
		f.values.CleanUp()
		aSecondPasses()
		if worth("second") || !worth("second") {
			t.Error("a cache that evicts should take a key at its second read")
		}
		if f.put("stale", someBody, unconfirmed); !worth("stale") {
			t.Error("a key that has a copy was not to renew it")
		}
		f.values.CleanUp()
		aSecondPasses()
		if aSecondPasses(); !worth("third") {
			t.Error("the evictions have ended, yet a key was turned away")
		}
	})
}

// Run with -cpu 1,2 to see hits scale, and with -mutexprofile to see that they wait for no lock.
func BenchmarkHit(b *testing.B) {
	const keys, batch = 100_000, 16
	f, body := newFixture(b, 256<<20), make([]byte, 108)
	for i := range keys {
		f.put(fmt.Sprintf("key:%012d", i), body)
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, keys-1)
	trace := make([][]byte, 1<<20)
	for i := range trace {
		trace[i] = fmt.Appendf(nil, "key:%012d", zipf.Uint64())
	}
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		reader, at := f.NewReader(), rand.IntN(len(trace)/batch)*batch
		var (
			hashes [batch]uint64
			out    []byte
		)
		for i := 0; pb.Next(); i = (i + 1) % batch {
			if i == 0 {
				at, out = (at+batch)%len(trace), out[:0]
				for j := range hashes {
					hashes[j] = reader.Hash(0, trace[at+j])
				}
				reader.Begin()
				reader.Prefetch(hashes[:])
			}
			e, _ := reader.Hit(0, trace[at+i], hashes[i])
			if weight := reader.Draw(); weight > 0 {
				reader.Sample(Sample{Key: e.Key(), Weight: weight}, len(body))
			}
			out = append(out, e.Body()...)
		}
	})
}
