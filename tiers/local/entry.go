package local

import (
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"tiercache/tiers/value"
)

// Time is nanoseconds on the process's monotonic clock.
type Time int64

// Never is later than any time, with room to add a duration.
const Never Time = math.MaxInt64 / 2

var start = time.Now()

// Now reads the clock.
func Now() Time { return Time(time.Since(start)) }

// Add stops at Never.
func (t Time) Add(d time.Duration) Time { return min(t+min(Time(d), Never), Never) }

// Sub is the span from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

type atomicTime struct{ nanos atomic.Int64 }

func (t *atomicTime) load() Time   { return Time(t.nanos.Load()) }
func (t *atomicTime) store(v Time) { t.nanos.Store(int64(v)) }

func (t *atomicTime) raise(v Time) {
	for old := t.nanos.Load(); old < int64(v) && !t.nanos.CompareAndSwap(old, int64(v)); old = t.nanos.Load() {
	}
}

// Key is a Redis database number, in two bytes, followed by a key's name.
type Key string

const dbBytes = 2

// MaxDB is the highest database number that a Key holds.
const MaxDB = math.MaxUint16

// KeyOf copies name into a new Key.
func KeyOf[T string | []byte](db int, name T) Key {
	b := append(append(make([]byte, 0, dbBytes+len(name)), byte(db), byte(db>>8)), name...)
	return Key(unsafe.String(unsafe.SliceData(b), len(b)))
}

// DB is the key's database number.
func (k Key) DB() int { return int(k[0]) | int(k[1])<<8 }

// Name is the key as Redis knows it.
func (k Key) Name() string { return string(k[dbBytes:]) }

// Facts is what is known about a copy besides its key and body.
type Facts struct {
	// Born is no later than the moment at which the copy was read from its origin.
	Born Time
	// Expires is no later than the key's expiry.
	Expires Time
	// Source is the link that confirmed the copy, or that would have.
	Source SourceID
	// Loader numbers the key's loader, and is 0 for a plain key.
	Loader uint16
	Kind   value.Kind
	// Unconfirmed copies come from a load or a SET, and were not read from Redis. They are never fresh.
	Unconfirmed bool
	Marks       Marks
}

// Marks is a set of the rarer facts, in the one byte that an Entry has room for.
type Marks uint8

// The marks.
const (
	// Own copies come from this node's load, so it may hand them to other nodes.
	Own Marks = 1 << iota
	// FieldsExpire marks a hash whose Expires is a field's, and not the key's.
	FieldsExpire
	// Checked says that the value was that of its source at Born or later. See late.go.
	Checked
	// Borrowed copies come from another node, and end with the outage in which they came. Born is when they were asked for.
	Borrowed
)

// If is m, or no mark.
func (m Marks) If(holds bool) Marks {
	if holds {
		return m
	}
	return 0
}

// Is reports whether the copy has the mark.
func (f *Facts) Is(m Marks) bool { return f.Marks&m != 0 }

// Entry is one copy. It heads a single allocation that goes on with the key,
// the body and the notes, so a hit touches adjacent cache lines and the collector finds no
// pointers. Only its atomic fields and the last two ever change.
type Entry struct {
	// quickUntil ends the time in which a Reader may serve the copy with no
	// further thought. It is 0 once the copy is removed or doubted.
	quickUntil atomicTime
	Facts
	// counted is the last round in which otter counted a hit, times hitsPerRound, plus the hits counted in it.
	counted   atomic.Uint32
	bodyLen   uint32
	keyLen    uint16
	noteWords uint16 // the size of the notes, which begin with their padding's
	doubted   bool   // changes may have been missed
	reaped    bool   // Redis has reported the expiry
	// The caller's lock covers these.
	fromSet   bool
	echoesDue uint8 // reports that Redis has yet to send of the key's SETs through this node
}

const headerBytes = int(unsafe.Sizeof(Entry{}))

const noteWord = 8

func newEntry(key Key, body, notes []byte, facts Facts) *Entry {
	noteWords := 0
	if len(notes) > 0 {
		noteWords = len(notes)/noteWord + 1
	}
	block := make([]byte, headerBytes+len(key)+len(body)+noteWords*noteWord)
	copy(block[headerBytes:], key)
	copy(block[headerBytes+len(key):], body)
	if noted := block[headerBytes+len(key)+len(body):]; noteWords > 0 {
		noted[0] = byte(len(noted) - 1 - copy(noted[1:], notes))
	}
	e := (*Entry)(unsafe.Pointer(unsafe.SliceData(block)))
	e.Facts, e.keyLen, e.bodyLen, e.noteWords = facts, uint16(len(key)), uint32(len(body)), uint16(noteWords)
	return e
}

func (e *Entry) tail() *byte { return (*byte)(unsafe.Add(unsafe.Pointer(e), headerBytes)) }

// Key aliases the entry.
func (e *Entry) Key() Key { return Key(unsafe.String(e.tail(), e.keyLen)) }

// Body aliases the entry, and must not be changed.
func (e *Entry) Body() []byte {
	if e.bodyLen == 0 { // an empty slice would point past the allocation
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), headerBytes+int(e.keyLen))), e.bodyLen)
}

// Notes is what the copy holds besides its body, up to 512 KB. It aliases the entry.
func (e *Entry) Notes() []byte {
	if e.noteWords == 0 {
		return nil
	}
	notes := unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(e), headerBytes+int(e.keyLen)+int(e.bodyLen))), int(e.noteWords)*noteWord)
	return notes[1 : len(notes)-int(notes[0])]
}

// Replies is a plain key's notes.
func (e *Entry) Replies() value.Replies {
	if e.Loader != 0 {
		return nil
	}
	return e.Notes()
}

func (e *Entry) size() uint32 { return e.bodyLen + uint32(e.noteWords)*noteWord }

// Doubted reports a copy that may only be served when its load fails.
func (e *Entry) Doubted() bool { return e.doubted }

// MarkSet says that a SET made the copy. With echoDue, the next report on the key is taken for that SET's.
func (e *Entry) MarkSet(echoDue bool) {
	if e.fromSet = true; echoDue {
		e.echoesDue++
	}
}

// Unheld reports a row that was loaded, and that Redis is not known to have held.
func (e *Entry) Unheld() bool { return e.Unconfirmed && !e.fromSet }

// Due reports that the copy has reached the time, given to Put, from which it wants a refresh.
func (e *Entry) Due(now Time) bool { return now >= e.quickUntil.load() }

// Postpone moves a due copy's refresh to next. Of several callers, one gets true.
func (e *Entry) Postpone(now, next Time) bool {
	until := e.quickUntil.load()
	return until != 0 && until <= now && e.quickUntil.nanos.CompareAndSwap(int64(until), int64(min(next, e.Expires)))
}

func (e *Entry) is(db int, name []byte) bool {
	key := e.Key()
	return len(key) == dbBytes+len(name) && key.DB() == db && string(key[dbBytes:]) == string(name)
}
