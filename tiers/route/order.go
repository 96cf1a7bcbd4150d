package route

// MostCounted is the keys of one write past which it counts as a write of any key.
const MostCounted = 32

// Order is a client's unanswered reads and writes, as far as later commands must know of them.
type Order struct {
	reads int // of plain keys, outside the line; every write waits for them
	loads int // reads of loader keys, which may wait long for SQL

	writes    int          // of known keys
	writesAny int          // of keys that cannot be known
	written   *[256]uint16 // those keys, counted by hash
}

// Reading is a read that takes the read path, and so no connection of the client's.
type Reading struct{ Plain, Loader bool }

// BeginReading must be paired with EndReading, once the reply is out.
func (o *Order) BeginReading(r Reading) { o.countReading(r, 1) }

// EndReading lets the writes behind it go.
func (o *Order) EndReading(r Reading) { o.countReading(r, -1) }

func (o *Order) countReading(r Reading, n int) {
	if r.Plain {
		o.reads += n
	}
	if r.Loader {
		o.loads += n
	}
}

// Loading reports an unanswered read of a loader key.
func (o *Order) Loading() bool { return o.loads > 0 }

// Written is the keys of a write, by their hashes.
type Written struct {
	// Any says that it may change keys besides those that were added.
	Any     bool
	count   uint8
	buckets [MostCounted]uint8
}

// Add takes a key's hash.
func (w *Written) Add(hash uint64) {
	if w.Any = w.Any || w.count == MostCounted; !w.Any {
		w.buckets[w.count] = uint8(hash)
		w.count++
	}
}

// BeginWriting must be paired with EndWriting.
func (o *Order) BeginWriting(w *Written) { o.countWriting(w, 1) }

// EndWriting lets copies answer for the keys again.
func (o *Order) EndWriting(w *Written) { o.countWriting(w, -1) }

func (o *Order) countWriting(w *Written, n int) {
	if w.Any {
		o.writesAny += n
		return
	}
	if o.written == nil && w.count > 0 {
		o.written = new([256]uint16)
	}
	for _, bucket := range w.buckets[:w.count] {
		o.written[bucket] += uint16(n)
		o.writes += n
	}
}

// Writing reports an unanswered write.
func (o *Order) Writing() bool { return o.writes+o.writesAny > 0 }

// BehindWrite reports a read that may use no copy, and join no flight, since an unanswered
// write may change its key. It may be true for a key that only shares a hash with one.
func (o *Order) BehindWrite(hash uint64) bool {
	return o.writesAny > 0 || o.writes > 0 && o.written[uint8(hash)] > 0
}
