package tiers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"tiercache/loader"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// One look at some keys: what each place holds, and then what SQL gives.

const (
	// A look reads from Redis on the connection of the clients' misses, so it sends only a few reads at once, and fewer of large values.
	readsAtOnce, bytesAtOnce = 32, 1 << 20
	// endSlack allows for clocks, when a value's expiry is compared with its row's end.
	endSlack = time.Second
)

// sighting is one key in one look.
type sighting struct {
	Verification
	held []holding // for each finding

	// The guard is held from before the look, and so tells of any write since.
	guard   *guard
	reports uint32
}

// sqlAnswer is what a key's query gave.
type sqlAnswer struct {
	digest value.Digest
	ends   time.Time
	err    error
}

// look returns nil if ctx ends. The sightings must be released.
func (c *comparison) look(ctx context.Context, keys []local.Key) []*sighting {
	c.looking.Lock()
	defer c.looking.Unlock()
	seen := make([]*sighting, len(keys))
	for i, key := range keys {
		s, shard := &sighting{Verification: Verification{Key: key, Loader: c.b.Name}}, c.t.shardOf(key)
		shard.Lock()
		s.guard = shard.hold(key)
		s.reports, seen[i] = s.guard.reports, s
		shard.Unlock()
	}
	if c.t.Config().Upstream != nil {
		c.lookAtRedis(seen)
	}
	c.lookAtNodes(ctx, keys, seen)
	looked := time.Now()
	answers := c.askSQL(ctx, keys)
	if ctx.Err() != nil {
		releaseSightings(seen)
		return nil
	}
	for i, s := range seen {
		s.judge(answers[i], looked)
	}
	return seen
}

func (s *sighting) saw(place string, h holding) {
	s.Findings, s.held = append(s.Findings, Finding{Place: place}), append(s.held, h)
}

func (s *sighting) missed(place, why string) {
	s.saw(place, holding{standing: holdsUnknown})
	s.Findings[len(s.Findings)-1].Detail = why
}

// written reports a write, a delete or a purge since the look began.
func (s *sighting) written() bool {
	s.guard.shard.Lock()
	defer s.guard.shard.Unlock()
	return s.guard.detached || s.guard.reports != s.reports
}

func releaseSightings(seen []*sighting) {
	for _, s := range seen {
		s.guard.shard.Lock()
		s.guard.release()
		s.guard.shard.Unlock()
	}
}

// lookAtRedis passes over a server that would not be asked for the key.
func (c *comparison) lookAtRedis(seen []*sighting) {
	for link, seen := range groupBy(seen, func(s *sighting) *upstream.Link { return c.t.link(s.Key) }) {
		var atMaster, atReplica []*sighting
		for _, s := range seen {
			switch {
			case link.Down():
				s.missed("redis", "it is down")
			case c.t.awaitsDelete(s.Key, c.b):
				s.missed("redis", "it is not trusted until a delete or a purge has reached it")
			default:
				atMaster = append(atMaster, s)
			}
			if c.t.replicaServes(s.Key) {
				atReplica = append(atReplica, s)
			}
		}
		c.read(link, "redis", atMaster, false)
		c.read(link, "replica", atReplica, true)
	}
}

// read asks nothing more of a server that has answered none of some reads.
func (c *comparison) read(link *upstream.Link, place string, seen []*sighting, nearby bool) {
	for answers := true; len(seen) > 0; {
		lookups := make([]*upstream.Lookup, min(max(c.readSize, 1), len(seen)))
		for i := range lookups {
			lookups[i] = &upstream.Lookup{Name: seen[i].Key.Name(), Want: c.b.want, Nearby: nearby}
		}
		if answers {
			readAnyType(link, lookups)
		}
		answers = false
		largest := 0
		for i, k := range lookups {
			switch found := k.Found; {
			case found == nil:
				seen[i].missed(place, "it did not answer")
				continue
			case found.Kind == value.Absent:
				seen[i].saw(place, holding{})
			default:
				seen[i].saw(place, c.b.holdingOf(found.Kind, found.Body, found.Expires, local.Now()))
			}
			answers, largest = true, max(largest, len(k.Found.Body))
		}
		seen, c.readSize = seen[len(lookups):], min(2*max(c.readSize, 1), readsAtOnce, bytesAtOnce/(largest+1))
	}
}

// readAnyType reads again what is no string, since the wrong type is a difference too.
func readAnyType(link *upstream.Link, lookups []*upstream.Lookup) {
	link.ReadAll(lookups, false)
	for _, k := range lookups {
		if k.WrongType {
			k.Want = value.WantRow
			link.ReadAll([]*upstream.Lookup{k}, false)
		}
	}
}

func (c *comparison) lookAtNodes(ctx context.Context, keys []local.Key, seen []*sighting) {
	fingerprint := c.t.fingerprint(c.b)
	for _, n := range c.t.inspectNodes(ctx, keys) {
		place := "node " + n.Addr
		if n.Self {
			place = "this node"
		}
		for i, s := range seen {
			switch {
			case n.silence != "":
				s.missed(place, n.silence)
			case n.copies[i].fingerprint != fingerprint:
				s.missed(place, "it is not known to have the same loader and database")
			case n.copies[i].standing == holdsUnknown:
				s.missed(place, "it is catching up with the other nodes")
			default:
				s.saw(place, n.copies[i].holding)
			}
		}
	}
}

// askSQL asks again for the keys that found no room in the budget, for as long as others do.
func (c *comparison) askSQL(ctx context.Context, keys []local.Key) []sqlAnswer {
	answers, left := make([]sqlAnswer, len(keys)), make([]int, len(keys))
	for i := range left {
		left[i] = i
	}
	for asked := 0; len(left) > 0 && len(left) != asked; {
		asked = len(left)
		ended := make(chan struct{}, asked)
		for _, i := range left {
			c.b.Consult(keys[i].Name(), c.priority, sqlReceiver{c.b, &answers[i], ended})
		}
		for range asked {
			select {
			case <-ended:
			case <-ctx.Done():
				return nil
			}
		}
		left = slices.DeleteFunc(left, func(i int) bool { return !errors.Is(answers[i].err, loader.ErrOverloaded) })
	}
	return answers
}

type sqlReceiver struct {
	b      *binding
	answer *sqlAnswer
	ended  chan<- struct{}
}

// Loaded encodes the row as a load would, and keeps only its digest.
func (r sqlReceiver) Loaded(row loader.Row, err error) {
	l := load{claim: &claim{binding: r.b}}
	l.encode(row)
	*r.answer = sqlAnswer{r.b.digestOf(l.row.kind, l.row.body), row.Ends, err}
	r.ended <- struct{}{}
}

func (s *sighting) judge(sql sqlAnswer, looked time.Time) {
	if s.Err = sql.err; s.Err != nil {
		s.Findings = nil
		return
	}
	s.SQL = describeDigest(sql.digest)
	for i, h := range s.held {
		f := &s.Findings[i]
		switch f.Verdict = Differs; {
		case h.standing == holdsUnknown:
			f.Verdict = NotCompared
		case h.standing == holdsFallback:
			f.Verdict, f.Detail = NotCached, "only an old copy, for when there is nothing better"
		case h.standing == holdsNothing, h.standing == holdsNo && sql.digest.Kind == value.Absent:
			f.Verdict = NotCached
		case h.standing == holdsNo:
			f.Detail = "its Bloom filter says that there is no such row"
		case h.digest != sql.digest && h.digest.Kind == sql.digest.Kind && h.digest.Size == sql.digest.Size:
			f.Detail = "it holds another value of the same size"
		case h.digest != sql.digest:
			f.Detail = "it holds " + describeDigest(h.digest)
		case !sql.ends.IsZero() && h.left-endSlack > sql.ends.Sub(looked):
			f.Detail = "it would be served past the row's end"
		default:
			f.Verdict = Same
		}
		if f.Verdict == Differs {
			f.Age = h.age
		}
	}
}

func describeDigest(d value.Digest) string {
	unit := "element"
	switch d.Kind {
	case value.Absent:
		return `"no such row"`
	case value.Exists, value.Large:
		return "a value of another type"
	case value.String:
		unit = "byte"
	case value.Hash:
		unit = "field"
	}
	if d.Size != 1 {
		unit += "s"
	}
	return fmt.Sprintf("%v of %d %s", d.Kind, d.Size, unit)
}
