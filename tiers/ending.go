package tiers

import (
	"encoding/binary"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The values of a loader with `expires`, each of which has an end that nothing outlasts.
//
// Redis holds only the TTL, which stops there at the latest. So a node knows a later end only if it asked
// for the load, and then notes it in its copy. Any other copy is taken to end with its TTL.

// ending is false for a plain key too.
func (b *binding) ending() bool { return b != nil && b.Conf.Expires != "" }

// endWith takes the row's end, and returns its TTL cut to that.
func (l *load) endWith(row loader.Row, ttl time.Duration, now local.Time) time.Duration {
	if l.row.ends, l.fence.Ends = local.Never, row.Ends; !row.Ends.IsZero() {
		l.row.ends = now.Add(max(time.Until(row.Ends), 0))
	}
	return min(ttl, l.row.ends.Sub(now))
}

// endNote is empty for an end that is not known, which is 0.
func endNote(ends local.Time) []byte {
	if ends == 0 {
		return nil
	}
	return binary.LittleEndian.AppendUint64(nil, uint64(ends))
}

func notedEnd(e *local.Entry) local.Time {
	if e.Loader == 0 || len(e.Notes()) == 0 {
		return 0
	}
	return local.Time(binary.LittleEndian.Uint64(e.Notes()))
}

// endOfFound is what the flight knows of the end of a value in Redis. old is the key's last copy, or nil.
func (f *flight) endOfFound(old *local.Entry) local.Time {
	if f.ends == 0 && old != nil && f.binding.ending() && f.t.L1.Unbroken(old) && f.link.Hears(f.key.Name(), old.Born) == upstream.Complete {
		return notedEnd(old)
	}
	return f.ends
}

// refreshBefore puts off a refresh that may only find the same end, and so be due again at once.
func refreshBefore(due, expires local.Time) local.Time {
	const leastLeft = 200 * time.Millisecond
	now := local.Now()
	if left := expires.Sub(now); left > leastLeft {
		return max(due, now.Add(left/2))
	}
	return expires
}
