package bloom

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"tiercache/cluster"
	"tiercache/loader"
)

// A watch rule that leaves out a parameter cannot name the keys of a new row. So the filter takes
// in their group, and lets its keys pass until the next scan. See TestNewRowPassesTheFilterOfAGroup.

// anyGroup is in a table that has taken a group. Other tables are spared the groups' false positives.
var anyGroup = xxhash.Sum64String("\x00group")

func hashOfGroup(g loader.Group) uint64 { return xxhash.Sum64String(g.Values) + uint64(g.Given) }

// AddGroups records that any key of the groups may have a row, and returns once every node has.
func (fs *Filters) AddGroups(l *loader.Loader, groups []loader.Group) {
	f := fs.of(l)
	if f == nil || len(groups) == 0 {
		return
	}
	hashes := []uint64{anyGroup}
	for _, g := range groups {
		hashes = append(hashes, hashOfGroup(g.Widest()))
	}
	slices.Sort(hashes)
	var noted sync.WaitGroup
	for _, hash := range slices.Compact(hashes) {
		note := append(binary.BigEndian.AppendUint64(nil, hash), l.Name...)
		fs.onMiss("", note)
		noted.Add(1)
		fs.cluster.Broadcast(cluster.Bloom, note, noted.Done)
	}
	noted.Wait()
}

// inChangedGroup needs mu, and a table.
func (f *filter) inChangedGroup(key string) bool {
	return f.table.has(anyGroup) && slices.ContainsFunc(f.loader.WideGroups(key), func(g loader.Group) bool { return f.table.has(hashOfGroup(g)) })
}
