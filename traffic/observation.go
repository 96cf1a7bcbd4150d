package traffic

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"tiercache/internal/fields"
	"tiercache/tiers/local"
)

// Observation is what a node has seen, as it tells the others. Its times are before at, so they are negative.
type Observation struct {
	at time.Time
	// mask is that of its sample, and often the most acts that it takes to make a key busy.
	mask, often uint64
	tallies     []keyTally
	histories   []keyHistory
}

type keyTally struct {
	key local.Key
	tallied
}

type keyHistory struct {
	key local.Key
	history
	busy bool
}

// Encode is all that the node has seen, for Decode. Fields may be added at the end.
func (r *Recorder) Encode() (b []byte) {
	r.upToDate(func() {
		at := time.Now()
		now := at.Sub(r.began)
		numbers := func(all ...uint64) {
			for _, n := range all {
				b = binary.AppendUvarint(b, n)
			}
		}
		age := func(at time.Duration) uint64 { return uint64(max(now-at, 0).Microseconds()) }
		name := func(key local.Key) { b = fields.AppendText(binary.AppendUvarint(b, uint64(key.DB())), key.Name()) }
		numbers(uint64(at.UnixMicro()), r.choice.mask.Load(), uint64(max(r.choice.often[0].Load(), r.choice.often[1].Load())))

		tallied := 0
		for _, ts := range r.tallies {
			tallied += len(ts)
		}
		numbers(uint64(tallied))
		for _, ts := range r.tallies {
			for key, t := range ts {
				name(key)
				numbers(uint64(math.Round(t.reads)), uint64(math.Round(t.hits)), uint64(math.Round(t.misses)), age(t.first))
			}
		}
		for _, keys := range []map[local.Key]*followed{r.sampled, r.busy} {
			numbers(uint64(len(keys)))
			for key, f := range keys {
				name(key)
				numbers(flag(f.cut), uint64(len(f.runs)))
				for _, run := range f.runs {
					numbers(uint64(run.act), age(run.at), uint64(run.count))
				}
			}
		}
	})
	return b
}

func flag(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Decode reads a node's answer, given when it was asked for and when it had come. A clock that is off is held to those times.
func Decode(encoded []byte, asked, answered time.Time) (*Observation, error) {
	d := &fields.Reader{Rest: encoded}
	key := func() local.Key {
		db, name := d.UpTo(local.MaxDB), d.Text()
		d.Require(len(name) <= longestKey)
		return local.KeyOf(int(db), name)
	}
	past := func() time.Duration {
		return -time.Duration(min(d.Number(), uint64(time.Hour.Microseconds()))) * time.Microsecond
	}
	micros := min(max(int64(d.UpTo(math.MaxInt64)), asked.UnixMicro()), answered.UnixMicro())
	o := &Observation{at: time.UnixMicro(micros), mask: d.Number(), often: d.UpTo(mostCounted)}
	for n := d.Number(); n > 0 && !d.Bad; n-- {
		o.tallies = append(o.tallies, keyTally{key(), tallied{tally{float64(d.Number()), float64(d.Number()), float64(d.Number())}, past()}})
	}
	for _, busy := range []bool{false, true} {
		for n := d.Number(); n > 0 && !d.Bad; n-- {
			h := keyHistory{key(), history{cut: d.UpTo(1) == 1}, busy}
			for runs := d.Number(); runs > 0 && !d.Bad; runs-- {
				h.runs = append(h.runs, run{Act(d.UpTo(uint64(acts - 1))), past(), uint32(d.UpTo(math.MaxUint32))})
			}
			if len(h.runs) > 0 {
				o.histories = append(o.histories, h)
			}
		}
	}
	if d.Bad {
		return nil, errors.New("malformed observation")
	}
	return o, nil
}
