package bloom

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/time/rate"

	"tiercache/cluster"
	"tiercache/loader"
)

// A miss is a row that the filter lacked, and a check in SQL found. Where there
// is one there are likely more, so the filter stops answering until a new scan
// is seen to have that row.

var errIncomplete = errors.New("bloom.keys does not list a row that the query finds")

// misses is what a filter knows of its own. filter.mu guards it.
type misses struct {
	// excused allows for reads that come between a commit and its event in the change stream.
	excused *rate.Limiter
	key     string // of the last
	at      time.Time
	// pause keeps an application that inserts with no DEL from having the table scanned all the time.
	pause    time.Duration
	rescanAt time.Time
}

func newMisses(l *loader.Loader) misses {
	if len(l.Conf.Watch) > 0 {
		return misses{excused: rate.NewLimiter(1, 3)}
	}
	return misses{excused: rate.NewLimiter(0, 0)}
}

func (f *filter) missed(key string) {
	f.add(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	m, t, now := &f.misses, f.table, time.Now()
	if t == nil || m.excused.Allow() {
		return
	}
	f.log.Warn("bloom filter lacked a row, so it is off until a scan has it: list every row in bloom.keys, and send DEL after an INSERT")
	interval := f.loader.Conf.Bloom.Rebuild
	if now.Sub(m.at) > m.pause+interval {
		m.pause = 0
	}
	m.pause = min(max(2*m.pause, f.minPause, 4*t.took), interval)
	m.key, m.at, m.rescanAt = strings.Clone(key), now, now.Add(m.pause)
	f.bypass(now)
}

// adoptMiss takes a peer's last miss, unless this node knows of one.
func (f *filter) adoptMiss(key []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.misses.key == "" {
		f.misses.key = string(key)
	}
}

// checkLastMiss refuses a new table that lacks the same row, and leaves the next try to `rebuild`.
func (f *filter) checkLastMiss(t *table, spelling *loader.Spelling) error {
	f.mu.Lock()
	key := f.misses.key
	f.mu.Unlock()
	if hash, _ := hashOf(spelling, key); key == "" || t.has(hash) {
		return nil
	}
	row, err := f.load(f.loader, key, loader.Background)
	if err != nil || !row.Found {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.misses.rescanAt = time.Now().Add(f.loader.Conf.Bloom.Rebuild)
	return fmt.Errorf("%w: %.100q", errIncomplete, key)
}

// announceMiss sends two notes, each the key's hash and then a name. Nodes with
// filters of format 1 know only the first, whose name is the loader's. The
// second adds a space and the key.
func (fs *Filters) announceMiss(name, key string) {
	for _, text := range []string{name, name + " " + key} {
		fs.cluster.Broadcast(cluster.Bloom, append(binary.BigEndian.AppendUint64(nil, xxhash.Sum64String(key)), text...), nil)
	}
}

func (fs *Filters) onMiss(_ string, note []byte) {
	if len(note) < hashSize {
		return
	}
	name, key, hasKey := strings.Cut(string(note[hashSize:]), " ")
	switch f := (*fs.byName.Load())[name]; {
	case f == nil:
	case hasKey:
		f.missed(key)
	default:
		f.mu.Lock()
		defer f.mu.Unlock()
		f.addHash(binary.BigEndian.Uint64(note))
	}
}
