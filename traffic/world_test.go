package traffic

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"tiercache/conf"
	"tiercache/loader"
	"tiercache/tiers/local"
)

const (
	ms    = time.Millisecond
	nodes = 3
)

// world is three nodes' recorders on a clock of their own. Each act goes through the next node.
type world struct {
	t         *testing.T
	config    string
	setting   Setting
	recorders [nodes]*Recorder
	turn, db  int
	random    *rand.Rand
}

func parse(t *testing.T, config string) Setting {
	t.Helper()
	cfg, err := conf.Parse("", []byte(config), conf.Overrides{})
	if err != nil {
		t.Fatalf("%v in\n%s", err, config)
	}
	set, err := loader.New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatalf("%v in\n%s", err, config)
	}
	return Setting{Config: cfg, Loaders: set}
}

// play takes a configuration that ends with its computed section, if it has one.
func play(t *testing.T, config string, scene func(*world)) {
	setting := parse(t, config)
	defer setting.Loaders.CloseUnshared(nil)
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, config: config, setting: setting, random: rand.New(rand.NewPCG(1, 2))}
		for i := range w.recorders {
			l1 := local.New(conf.L1{Memory: 1 << 20})
			defer l1.Close()
			w.recorders[i] = NewRecorder(l1, func() *loader.Set { return setting.Loaders })
			defer w.recorders[i].Start()()
		}
		scene(w)
	})
}

func (w *world) next() *Recorder {
	w.turn++
	return w.recorders[w.turn%nodes]
}

func (w *world) hit(name string) {
	w.next().read(local.Sample{Key: local.KeyOf(w.db, name), Weight: 1})
}

func (w *world) do(name string, acts ...Act) {
	for _, act := range acts {
		if r, key := w.next(), local.KeyOf(w.db, name); act == Miss {
			r.read(local.Sample{Key: key, Weight: 1, Outcome: local.Missing})
			r.Missed(key)
		} else {
			r.Wrote(w.db, name, act)
		}
		time.Sleep(20 * time.Microsecond)
	}
}

// compute has so many readers miss each key, and then fill it.
func (w *world) compute(readers int, takes time.Duration, fill Act, names ...string) {
	for _, name := range names {
		w.do(name, slices.Repeat([]Act{Miss}, readers)...)
	}
	time.Sleep(takes)
	for _, name := range names {
		w.do(name, slices.Repeat([]Act{fill}, readers)...)
		w.hit(name)
		for i := 1; fill == Add && i < readers; i++ { // each get_or_set reads again
			w.hit(name)
		}
	}
}

// refuses checks that nothing is offered, and the reason of the busiest pattern.
func (w *world) refuses(why string) {
	w.t.Helper()
	if all := w.infer(); len(w.paste().Patterns()) > 0 || !strings.Contains(all[0].WhyNot, why) {
		w.t.Errorf("got %+v, want %q", all, why)
	}
}

func (w *world) word(chars string, size int) string {
	b := make([]byte, size)
	for i := range b {
		b[i] = chars[w.random.IntN(len(chars))]
	}
	return string(b)
}

func names(n int, name func(i int) string) (all []string) {
	for i := range n {
		all = append(all, name(i))
	}
	return all
}

func numbered(format string, n int) []string {
	return names(n, func(i int) string { return fmt.Sprintf(format, i+2) })
}

func (w *world) infer() []Pattern {
	var seen []*Observation
	for _, r := range w.recorders {
		o, err := Decode(r.Encode(), time.Now(), time.Now())
		if err != nil {
			w.t.Fatal(err)
		}
		seen = append(seen, o)
	}
	return Infer(seen, w.setting)
}

func (w *world) pattern(key string) Pattern {
	w.t.Helper()
	all := w.infer()
	i := slices.IndexFunc(all, func(p Pattern) bool { return p.Key == key })
	if i < 0 {
		w.t.Fatalf("no %s in %+v", key, all)
	}
	return all[i]
}

// paste is the loaders of a node that has been given every offer.
func (w *world) paste() *loader.Set {
	w.t.Helper()
	config := w.config
	for _, p := range w.infer() {
		if (p.Lines == "") == (p.WhyNot == "") {
			w.t.Errorf("%+v has both lines and a reason, or neither", p)
		}
		if strings.Contains(config, "computed:\n") {
			p.Lines = strings.TrimPrefix(p.Lines, "computed:\n")
		}
		config += p.Lines
	}
	set := parse(w.t, config).Loaders
	set.CloseUnshared(nil)
	return set
}

// expect checks which keys the offers make computed.
func (w *world) expect(computed, plain []string) {
	w.t.Helper()
	set := w.paste()
	for i, name := range slices.Concat(computed, plain) {
		if want := i < len(computed); (set.Match(w.db, name) != nil) != want {
			w.t.Fatalf("%q is computed: %v, by %+v", name, !want, w.infer())
		}
	}
}
