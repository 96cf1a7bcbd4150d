package peers

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/change"
	"tiercache/tiers/slots"
)

// Which members hold cluster_mode's slots.

// Stage is where a node with cluster_mode is in its life. Nodes tell each other, so the words never change.
type Stage string

// The stages.
const (
	Starting Stage = "starting"
	Serving  Stage = "serving"
	Leaving  Stage = "leaving"
)

// maxPast bounds a layout's memory of this node's earlier slots.
const maxPast = 32

// Layout is this node's view of the slots. It never changes.
type Layout struct {
	*slots.Map
	Tenure
	// Addr and Stage are this node's.
	Addr  string
	Stage Stage
	// Past is the latest tenure of each earlier Own, oldest first.
	Past []Tenure
	// Universal says that every member that may load for another has cluster_mode, with an address of its own.
	Universal bool
	// Lists says that no holder has served for longer, so that whatever slots a client knows, it knows this node.
	// ListedLast says that this was so until the node began to leave.
	Lists, ListedLast bool

	members map[string]cluster.Member // the holders, by the address that they announce
}

// Tenure is this node's slots for some time.
type Tenure struct {
	Own slots.Set
	// Edition rises whenever Own changes.
	Edition uint64
}

// NodeOf names the member that holds a slot.
func (l *Layout) NodeOf(slot int) string { return l.members[l.HolderOf(slot).Addr].Name }

// Settled reports that a slot's holder is another node, which says so itself.
func (l *Layout) Settled(slot int) bool {
	return !l.Own.Has(slot) && slots.ParseSet(l.members[l.HolderOf(slot).Addr].Traits[traitSlots]).Has(slot)
}

// Slots keeps the layout current.
type Slots struct {
	// Changed follows each new layout.
	Changed change.Signal

	vetter *Vetter
	layout atomic.Pointer[Layout]
	offer  atomic.Pointer[offer]
	mu     sync.Mutex // orders the layouts
	warned bool
}

type offer struct {
	addr  string
	stage Stage
	since string // sorts by time
}

// Layout is nil on a node without cluster_mode.
func (s *Slots) Layout() *Layout { return s.layout.Load() }

// Offer tells the members where this node answers as part of a Redis Cluster, and at what stage it is.
func (s *Slots) Offer(addr string, stage Stage) {
	s.offer.Store(&offer{addr, stage, now()})
	s.vetter.publishTraits()
	s.Review()
}

func now() string { return fmt.Sprintf("%020d", time.Now().UnixNano()) }

// Rejoined makes this node the newest holder, since the others may have told clients of slots without it.
func (s *Slots) Rejoined() {
	if o := s.offer.Load(); o != nil && s.offer.CompareAndSwap(o, &offer{o.addr, o.stage, now()}) {
		s.vetter.publishTraits()
		s.Review()
	}
}

func (s *Slots) addTraits(traits cluster.Traits) {
	if o := s.offer.Load(); o != nil {
		traits[traitAnnounce], traits[traitStage], traits[traitSince] = o.addr, string(o.stage), o.since
	}
	if l := s.Layout(); l != nil {
		traits[traitSlots] = l.Own.String()
	}
}

// follow covers what the members' traits do not: who has this node's Redis.
func (s *Slots) follow(ctx context.Context) {
	for {
		news, redisChanged := s.vetter.news.Next(), s.vetter.redis.Changed.Next()
		s.Review()
		select {
		case <-news:
		case <-redisChanged:
		case <-ctx.Done():
			return
		}
	}
}

// Review brings the layout up to date with the members, and returns it.
func (s *Slots) Review() *Layout {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, old := s.offer.Load(), s.Layout()
	if o == nil {
		return nil
	}
	l := &Layout{Addr: o.addr, Stage: o.stage, Universal: true, members: map[string]cluster.Member{}}
	live := slices.DeleteFunc(s.vetter.cluster.Sharing(SameRedis).Members(), func(m cluster.Member) bool { return m.Lagging })
	for _, m := range live { // one with no traits is of the first release, and loads for itself
		l.Universal = l.Universal && (len(m.Traits) == 0 || m.Traits[traitAnnounce] != "")
	}
	for _, m := range holdersAmong(live) {
		addr := m.Traits[traitAnnounce]
		if _, taken := l.members[addr]; taken { // one node would run the loads of both
			l.Universal = false
		}
		l.members[addr] = m
		if addr == l.Addr && !m.Self && !s.warned {
			s.warned = true
			s.vetter.log.Warn("another member announces this node's address, so cluster clients take the two for one", "member", m.Name, "addr", m.Addr, "announce", addr)
		}
	}
	if old != nil && maps.EqualFunc(old.members, l.members, func(_, _ cluster.Member) bool { return true }) { // the same addresses
		l.Map = old.Map
	} else {
		l.Map = slots.Share(slices.Collect(maps.Keys(l.members)))
	}
	l.Own, l.Lists = l.SlotsOf(l.Addr), l.senior() == l.Addr
	if old != nil {
		l.succeed(old)
	}
	s.layout.Store(l)
	if old == nil || l.Edition != old.Edition {
		s.vetter.publishTraits()
	}
	s.Changed.Notify()
	return l
}

func (l *Layout) senior() (addr string) {
	var first string
	for _, h := range l.Holders {
		if since := l.members[h.Addr].Traits[traitSince]; addr == "" || since < first {
			addr, first = h.Addr, since
		}
	}
	return addr
}

// holdersAmong is those that are serving. While none is, a node that is not at its best beats no cluster at all.
func holdersAmong(members []cluster.Member) (holders []cluster.Member) {
	for _, stage := range []Stage{Serving, Starting, Leaving} {
		for _, m := range members {
			if Stage(m.Traits[traitStage]) == stage {
				holders = append(holders, m)
			}
		}
		if len(holders) > 0 {
			break
		}
	}
	return holders
}

func (l *Layout) succeed(old *Layout) {
	l.ListedLast = l.Stage == Leaving && (old.Lists || old.ListedLast)
	if l.Edition, l.Past = old.Edition, old.Past; l.Own == old.Own {
		return
	}
	past := slices.DeleteFunc(slices.Clone(old.Past), func(t Tenure) bool { return t.Own == old.Own })
	past = append(past, old.Tenure)
	l.Past = past[max(0, len(past)-maxPast):]
	l.Edition++
}
