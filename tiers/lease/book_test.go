package lease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"tiercache/tiers/local"
)

const (
	life     = 5 * time.Second
	patience = time.Second
	quiet    = time.Second / 2
)

var key = local.KeyOf(0, "page")

// rig is a book with a clock of its own.
type rig struct {
	*Book
	t        *testing.T
	now      local.Time
	quiet    time.Duration
	unfilled atomic.Uint64
}

func newRig(t *testing.T) *rig {
	return &rig{Book: NewBook(), t: t, now: local.Time(time.Hour), quiet: 2 * life}
}

func (r *rig) pass(d time.Duration) { r.now = r.now.Add(d) }

func (r *rig) ask(key local.Key, fence string, ask Ask) (Grant, *Nils) {
	return r.Grant(key, &ask, Guard{Fence: fence}, Terms{Holders: 2, Life: life, Patience: patience, Quiet: r.quiet, Wait: patience, Unfilled: &r.unfilled}, r.now)
}

func (r *rig) read(readers int, want Grant) {
	r.t.Helper()
	if got, _ := r.ask(key, "fence", Ask{Hosts: slices.Repeat([]string{"app"}, readers)}); got != want {
		r.t.Fatalf("%d readers: got %+v, want %+v", readers, got, want)
	}
}

func (r *rig) set(key local.Key, host string, value uint64) (kept bool) {
	kept, _ = r.Answer(key, Set{Host: host, Value: value, TTL: time.Minute, Discarded: r.Judge(key, host, value, r.now).Void}, r.now)
	return kept
}

// Computations begin with a nil, at a version, and end on any node within their lease.
func TestNoKeptValueIsOlderThanADelete(t *testing.T) {
	type computation struct {
		key     local.Key
		host    string
		version int
		by      local.Time
	}
	kept, discarded := 0, 0
	for seed := range uint64(200) {
		random, owner := rand.New(rand.NewPCG(seed, 1)), newRig(t)
		nodes := []*Book{owner.Book, NewBook()}
		if seed%4 == 0 {
			nodes[random.IntN(2)].maxBytes = 500
		}
		versions, running := map[local.Key]int{}, []computation{}
		for range 300 {
			k := local.KeyOf(0, fmt.Sprint(random.IntN(3)))
			switch roll := random.IntN(20); {
			case roll < 6:
				hosts := []string{fmt.Sprint(random.IntN(2)), fmt.Sprint(random.IntN(2))}
				grant, nils := owner.ask(k, "fence", Ask{Hosts: hosts, Insisting: random.IntN(4) / 3})
				for _, host := range hosts[:grant.Told] {
					running = append(running, computation{k, host, versions[k], owner.now.Add(life)})
				}
				for _, node := range nodes[1:] {
					if grant.Told > 0 {
						node.Record(nils, owner.now)
					}
				}
			case roll < 8:
				versions[k]++
				for _, node := range nodes {
					node.Void(k)
				}
			case roll < 10:
				owner.pass(time.Duration(random.Int64N(int64(life / 2))))
			case roll == 10 && seed%4 != 0: // a node takes another's place
				nodes[1] = NewBook()
				for _, nils := range owner.All(owner.now) {
					nodes[1].Record(nils, owner.now)
				}
			case len(running) > 0:
				at := random.IntN(len(running))
				c := running[at]
				if running = slices.Delete(running, at, at+1); c.by <= owner.now || random.IntN(10) == 0 {
					continue
				}
				void := nodes[random.IntN(2)].Judge(c.key, c.host, uint64(c.version), owner.now).Void
				if !void && c.version < versions[c.key] {
					t.Fatalf("seed %d: version %d was stored after the delete of %d", seed, c.version, versions[c.key])
				}
				for _, node := range nodes {
					node.Answer(c.key, Set{Host: c.host, Value: uint64(c.version), Discarded: void}, owner.now)
				}
				if kept++; void {
					kept, discarded = kept-1, discarded+1
				}
			}
		}
	}
	if kept < 1000 || discarded < 1000 {
		t.Fatalf("%d values were kept and %d discarded: too few to tell", kept, discarded)
	}
}

func TestReadersPassOnceTheyHaveWaitedInVain(t *testing.T) {
	r := newRig(t)
	r.read(5, Grant{Told: 2, Wait: patience})
	r.pass(patience / 4)
	r.read(1, Grant{Wait: patience * 3 / 4})
	r.pass(patience)
	r.read(3, Grant{Told: 3})
	r.pass(2 * life)
	if r.read(3, Grant{Told: 3}); r.unfilled.Load() != 1 {
		t.Fatalf("%d misses count as unfilled", r.unfilled.Load())
	}
	r.set(key, "app", 1)
	r.read(3, Grant{Told: 2, Wait: patience})
}

func TestKeyThatIsAlwaysReadAndNeverSetCountsOnceForEachLease(t *testing.T) {
	r := newRig(t)
	for range 3*life/patience + 1 {
		r.read(1, Grant{Told: 1})
		r.pass(patience)
	}
	if got := r.unfilled.Load(); got != 3 {
		t.Fatalf("%d misses count as unfilled", got)
	}
}

func TestReadersThatOnlyLookedLeaveTheNextMissGuarded(t *testing.T) {
	r := newRig(t)
	r.read(2, Grant{Told: 2})
	r.pass(patience)
	r.read(9, Grant{Told: 2, Wait: patience})
}

func TestOnlyTheAddressThatWasToldNilAnswers(t *testing.T) {
	r := newRig(t)
	r.read(1, Grant{Told: 1})
	r.Void(key)
	if r.set(key, "other", 1) || r.set(key, "other", 2) || r.set(key, "app", 1) || !r.set(key, "other", 1) {
		t.Fatal("the key was not void until its holder's SET, and no longer")
	}
}

func TestValueThatMoreSetsBringThanWereOvertakenIsKept(t *testing.T) {
	r := newRig(t)
	r.read(2, Grant{Told: 2})
	r.Void(key)
	r.pass(patience)
	r.read(5, Grant{Told: 5})
	for i := 1; i <= 3; i++ {
		if kept := r.set(key, "app", 2); kept != (i == 3) {
			t.Fatalf("SET %d of a value was kept: %v", i, kept)
		}
	}
	if r.set(key, "app", 1) || !r.set(key, "app", 2) {
		t.Fatal("the proof did not hold for that value alone")
	}
	if r.Void(key); r.set(key, "app", 2) {
		t.Fatal("the proof outlasted the next delete")
	}
}

// Ten readers keep the key busy, each value differs, and a delete comes before the last one has run out.
func TestLostNilIsWrittenOffOnEveryNode(t *testing.T) {
	const step, readers = 100 * time.Millisecond, 10
	r, peer := newRig(t), NewBook()
	r.quiet = quiet
	ask := func(n int) int {
		grant, nils := r.ask(key, "fence", Ask{Hosts: slices.Repeat([]string{"app"}, n)})
		if grant.Told > 0 {
			peer.Record(nils, r.now)
		}
		return grant.Told
	}
	ask(1)
	for began, value := r.now, uint64(0); r.now.Sub(began) < life+2*quiet; {
		if r.now.Sub(began)%time.Second == 0 {
			r.Void(key)
			peer.Void(key)
		}
		told := ask(readers)
		r.pass(step)
		for range told {
			value++
			void := peer.Judge(key, "app", value, r.now).Void
			peer.Answer(key, Set{Host: "app", Value: value, Discarded: void}, r.now)
			if kept := r.set(key, "app", value); kept != !void || kept && r.now.Sub(began) < life {
				t.Fatalf("after %v the owner keeps a SET: %v, and its peer: %v", r.now.Sub(began), kept, !void)
			} else if kept {
				return
			}
		}
	}
	t.Fatal("the key was never cached again")
}

func TestWriteOffLeavesTheNilsThatCameSince(t *testing.T) {
	r := newRig(t)
	r.quiet = quiet
	r.read(1, Grant{Told: 1})
	r.pass(life - patience)
	r.read(1, Grant{Told: 1})
	r.Void(key)
	if r.pass(2 * patience); r.State(key, r.now).Unanswered != 1 || r.set(key, "app", 1) {
		t.Fatal("a slow computation was written off with a lost one")
	}
}

func TestReadersWaitLongerForAKeyThatWasSlow(t *testing.T) {
	r := newRig(t)
	r.read(1, Grant{Told: 1})
	r.pass(patience)
	r.set(key, "app", 1)
	r.read(3, Grant{Told: 2, Wait: 3 * patience})
}

func TestNewFenceVoidsTheNilsUnderTheOld(t *testing.T) {
	r := newRig(t)
	r.read(1, Grant{Told: 1})
	if grant, _ := r.ask(key, "newer", Ask{Hosts: []string{"app"}}); grant.Told > 0 || !r.Judge(key, "app", 1, r.now).Void {
		t.Fatal("the old holder could fill under the new token")
	}
}

func TestUnfencedNilKeepsFillsOutOfRedis(t *testing.T) {
	r := newRig(t)
	r.ask(key, "", Ask{Hosts: []string{"app"}})
	if r.read(1, Grant{Told: 1}); r.Judge(key, "app", 1, r.now).Fence != "" {
		t.Fatal("a computation that no fence guards could fill under a later one")
	}
}

func TestOnlyAComputedValueIsRefreshedEarly(t *testing.T) {
	r := newRig(t)
	took := func(value uint64) time.Duration {
		took, _ := r.Took(key, func() uint64 { return value })
		return took
	}
	r.read(1, Grant{Told: 1})
	if r.set(key, "app", 1); took(1) != 0 {
		t.Fatal("a lock's immediate write counts as a computation")
	}
	const brief = 10 * time.Millisecond
	r.read(1, Grant{Told: 1})
	r.pass(brief)
	if r.set(key, "app", 1); took(1) != 0 {
		t.Fatal("a throttle's write on a busy machine counts as a computation")
	}
	r.read(2, Grant{Told: 2})
	r.pass(brief)
	r.set(key, "app", 1)
	if r.set(key, "app", 2); took(1) != brief || took(2) != brief || took(3) != 0 {
		t.Fatalf("the two fills and an edit took %v, %v and %v", took(1), took(2), took(3))
	}
	if r.set(key, "app", 1); took(1) != 0 {
		t.Fatal("a key that was overwritten is still refreshed")
	}
}

func TestFloodOfAbsentKeysIsBounded(t *testing.T) {
	r := newRig(t)
	r.maxBytes = 100 << 10
	r.read(1, Grant{Told: 1})
	for i := range 5000 {
		r.ask(local.KeyOf(0, fmt.Sprint(i)), "fence", Ask{Hosts: []string{fmt.Sprint(i)}})
	}
	open := r.Open(r.now)
	if spent := len(r.Spent()); open > 300 || open+spent != 5001 {
		t.Fatalf("%d keys are open, and %d fences spent", open, spent)
	}
	if r.set(key, "app", 1) {
		t.Fatal("a forgotten nil's SET was kept with no fence")
	}
	for i := range 2 * maxHosts {
		r.ask(key, "fence", Ask{Hosts: []string{fmt.Sprint(i)}, Insisting: 1})
	}
	if hosts := len(r.entries[key].counts); hosts > maxHosts+1 {
		t.Fatalf("%d addresses are counted apart", hosts)
	}
	if r.pass(life); r.Open(r.now) != 0 || r.bytes != 0 || !r.set(key, "app", 1) {
		t.Fatal("something outlasted its lease")
	}
}
