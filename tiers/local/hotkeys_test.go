package local

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// read reads a key so many times, and lets the sample keep up.
func (f *fixture) read(name string, times int) {
	key := KeyOf(0, name)
	for range times {
		if weight := f.reader.Draw(); weight > 0 {
			f.reader.Sample(Sample{Key: key, Weight: weight}, 0)
			synctest.Wait()
		}
	}
}

func TestARateIsOfTheLastTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 16<<20)
		f.reader.random = 1
		expect := func(name string, rate float64, listed int) {
			t.Helper()
			if hot := f.Hottest(5); len(hot) != listed || hot[0].Key.Name() != name || math.Abs(hot[0].Rate/rate-1) > 0.15 {
				t.Errorf("the hottest are %+v, want %d with %s first at %v", hot, listed, name, rate)
			}
		}
		time.Sleep(time.Second / 2)
		f.read("old", 2_000_000)
		for second := 1; second <= 12; second++ {
			time.Sleep(time.Second)
			if f.read("new", 100); second == 9 {
				expect("old", 200_000, 2)
			}
		}
		expect("new", 100, 1)
		time.Sleep(HotWindow + time.Second)
		if hot := f.Hottest(5); len(hot) > 0 {
			t.Errorf("%+v are still hot", hot)
		}
	})
}

func TestAHotKeyIsFoundAmongManyWhateverItsLength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, size := range []int{1, 2 << 10, 2 * longestName} {
			f, name := newFixture(t, 16<<20), strings.Repeat("k", size)
			for i := range 2000 {
				if f.read(fmt.Sprint(i), 1); i%10 == 0 {
					f.read(name, 1)
				}
			}
			if hot := f.Hottest(1)[0].Key.Name(); hot != name[:min(size, longestName)] {
				t.Errorf("the hottest key is %.20q, and not that of %d bytes", hot, size)
			}
		}
	})
}
