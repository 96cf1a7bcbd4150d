package tiers

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/internal/fields"
	"tiercache/loader"
	"tiercache/tiers/local"
)

// A watch rule that leaves out a parameter names a group of keys. Each key that any tier holds has passed
// through some node, which has it in an index. So the follower asks them all, and scans Redis only to make
// up for a node that has gone. See TestGroupIsDeletedWithoutAScan and TestGroupOutlivesTheNodeThatLoadedIt.

const (
	// groupPatience allows for a node that has yet to make its index.
	groupPatience = 10 * time.Second
	// maxGroupKeys bounds the keys of one batch of changes. Past it a purge is cheaper.
	maxGroupKeys = 1_000_000
	// surveyAttempts allows for nodes that come or go during a scan.
	surveyAttempts = 3
)

type groups struct {
	mu      sync.Mutex // also orders the changes to each binding's indexes
	members []string
	changes uint64 // of members
}

func (gs *groups) sawMembers(members []cluster.Member) {
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if !slices.Equal(names, gs.members) {
		gs.members, gs.changes = names, gs.changes+1
	}
}

// census is the indexes that answered. While it stays the same, none of their knowledge has been lost.
type census struct {
	changes  uint64
	editions map[uint64]bool
	taken    local.Time
}

func (c *census) equal(other *census) bool {
	return other != nil && c.changes == other.changes && maps.Equal(c.editions, other.editions)
}

// findGroups is watch.Sink's KeysOf.
func (t *Tiers) findGroups(ctx context.Context, b *binding, given loader.ParamSet, groups []loader.Group, found func([]string)) bool {
	x := t.indexOf(b, given)
	for range surveyAttempts {
		rests, now := t.askForRests(ctx, b, given, groups)
		if now == nil || !joinAll(b.Loader, groups, rests, found) {
			return false
		}
		// The keys that were known have not waited for a scan.
		switch complete, err := t.survey(ctx, b, x, now); {
		case complete:
			return true
		case err != nil && len(groups) > 0 && ctx.Err() == nil:
			p := loaderPurge(b.Name)
			p.onlyRedis = true
			t.announcePurge(p)
			return true
		case err != nil:
			return false
		}
	}
	return false
}

// survey reports whether the nodes of a census knew every key in Redis. If not, they do afterwards.
func (t *Tiers) survey(ctx context.Context, b *binding, x *groupIndex, now *census) (complete bool, err error) {
	x.surveying.Lock()
	defer x.surveying.Unlock()
	if now.equal(x.census) {
		return now.taken > x.surveyed, nil
	}
	if err = t.l2.list(ctx, b, func(name string) { x.add(b.Loader, name, local.Never, always) }); err == nil {
		x.census, x.surveyed = now, local.Now()
	}
	return false, err
}

// joinAll gives found the keys in batches, and reports false if they are too many.
func joinAll(l *loader.Loader, groups []loader.Group, rests restsByBucket, found func([]string)) bool {
	total := 0
	for _, g := range groups {
		total += len(rests[bucketOf(g)])
	}
	if total > maxGroupKeys {
		return false
	}
	var keys []string
	for i, g := range groups {
		for rest := range rests[bucketOf(g)] {
			keys = append(keys, l.Join(g, rest))
		}
		if len(keys) >= 10*deletesAtOnce || i == len(groups)-1 {
			found(keys)
			keys = nil
		}
	}
	return true
}

type restsByBucket map[uint64]map[string]bool

// askForRests asks every node. The census is nil if one that is running cannot tell.
func (t *Tiers) askForRests(ctx context.Context, b *binding, given loader.ParamSet, groups []loader.Group) (restsByBucket, *census) {
	ctx, cancel := context.WithTimeout(ctx, groupPatience)
	defer cancel()
	t.groups.mu.Lock()
	rests, now := restsByBucket{}, &census{changes: t.groups.changes, editions: map[uint64]bool{}, taken: local.Now()}
	t.groups.mu.Unlock()
	request := binary.AppendUvarint(fields.AppendText(fields.AppendText(nil, b.Name), b.Conf.Key), uint64(given))
	for _, g := range groups {
		if bucket := bucketOf(g); rests[bucket] == nil {
			rests[bucket], request = map[string]bool{}, binary.AppendUvarint(request, bucket)
		}
	}
	for _, answer := range t.Peers.AskEach(ctx, cluster.Groups, t.Peers.Members(), request) {
		err := answer.Err
		switch _, lacksPattern := errors.AsType[cluster.RemoteError](err); {
		case lacksPattern:
		case errors.Is(err, cluster.ErrUnreachable):
			if len(groups) > 0 { // it drops what Redis does not vouch for, once it learns that it has missed a note
				t.Peers.Broadcast(cluster.Tiers, []byte{noteInvalidate}, nil)
			}
		case err != nil || !now.addReply(answer.Reply, rests):
			return nil, nil
		}
	}
	return rests, now
}

// A request is a pattern's name and key, the given parameters, and buckets. A reply is the index's
// edition, whether it is whole, and then buckets, each followed by a rest.

func (c *census) addReply(reply []byte, rests restsByBucket) (whole bool) {
	d := decode(reply)
	c.editions[d.Number()], whole = true, d.bool()
	for d.More() {
		if bucket, rest := d.Number(), d.Text(); rests[bucket] != nil {
			rests[bucket][string(rest)] = true
		}
	}
	return whole && !d.Bad
}

func (t *Tiers) serveGroups(_ context.Context, request []byte) ([]byte, error) {
	d := decode(request)
	b, given := t.rules.Load().named(string(d.Text()), string(d.Text())), loader.ParamSet(d.Number())
	var buckets []uint64
	for d.More() {
		buckets = append(buckets, d.Number())
	}
	if b == nil || d.Bad {
		return nil, errLoaderDiffers
	}
	x := t.indexOf(b, given)
	var rests []byte
	add := func(bucket uint64, rest string) { rests = fields.AppendText(binary.AppendUvarint(rests, bucket), rest) }
	if len(buckets) > 0 {
		for _, key := range t.underWay(b) { // first, since these enter the index as they end
			if g, rest, ok := b.Split(key.Name(), given); ok {
				add(bucketOf(g), rest)
			}
		}
	}
	whole := x.rests(buckets, add)
	return append(appendBool(binary.AppendUvarint(nil, x.edition), whole), rests...), nil
}
