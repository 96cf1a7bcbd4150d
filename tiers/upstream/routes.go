package upstream

import (
	"cmp"
	"slices"
)

// routes says which master holds each slot. It is replaced, never changed.
type routes struct {
	masters []*Master         // those that hold keys, in the order of their addresses
	owners  [slotCount]uint16 // indexes masters
	// spares are a Redis Cluster's masters with no keys. They have links and feeds
	// all the same, since a migration may bring them a key at any moment.
	spares     []*Master
	generation uint64
}

// layout is what a lookup or a redirection has told. A slot that it does not name keeps its master.
type layout struct {
	ranges []slotRange
	// importing holds keys of a slot that it does not own yet.
	importing string
	// whole says that every master is in ranges or slotless.
	whole    bool
	slotless []string
	// redial says that the same addresses now lead to other servers.
	redial bool
}

type slotRange struct {
	first, last int
	addr        string
}

func soleMaster(addr string) layout {
	return layout{ranges: []slotRange{{0, slotCount - 1, addr}}, whole: true}
}

func (rs *routes) all() []*Master { return slices.Concat(rs.masters, rs.spares) }

func withAddr(masters []*Master, addr string) *Master {
	if i := slices.IndexFunc(masters, func(m *Master) bool { return m.addr == addr }); i >= 0 {
		return masters[i]
	}
	return nil
}

// setRoutes lays what was learned over the present routes, and returns the result.
func (r *Redis) setRoutes(learned layout) *routes {
	r.routesMu.Lock()
	defer r.routesMu.Unlock()
	old := r.routes.Load()
	next := r.apply(old, learned)
	sameMasters := slices.Equal(old.masters, next.masters)
	if sameMasters && old.owners == next.owners && slices.Equal(old.spares, next.spares) {
		return old
	}
	r.routes.Store(next)
	defer r.Changed.Notify()
	r.cache.Reconfirm()
	for _, m := range old.all() {
		if !slices.Contains(next.all(), m) {
			m.retire()
		}
	}
	if !sameMasters && len(old.masters) > 0 {
		addrs := make([]string, len(next.masters))
		for i, m := range next.masters {
			addrs[i] = m.addr
		}
		r.log.Info("the Redis masters have changed", "masters", addrs)
		r.events.Down()
		r.events.Up(true)
	}
	return next
}

func (r *Redis) apply(old *routes, learned layout) *routes {
	next := &routes{owners: old.owners, generation: old.generation + 1}
	known := old.all() // owners indexes this until the end
	if learned.redial {
		known = nil
	}
	index := func(addr string) int {
		if withAddr(known, addr) == nil {
			known = append(known, r.newMaster(addr))
		}
		return slices.Index(known, withAddr(known, addr))
	}
	for _, span := range learned.ranges {
		owner := uint16(index(span.addr))
		for slot := max(span.first, 0); slot <= min(span.last, slotCount-1); slot++ {
			next.owners[slot] = owner
		}
	}
	for _, addr := range learned.slotless {
		index(addr)
	}
	if learned.importing != "" {
		i := index(learned.importing)
		known[i].importing = true
	}

	owns := make([]bool, len(known))
	for _, owner := range &next.owners {
		owns[owner] = true
	}
	for i, m := range known {
		m.importing = m.importing && !owns[i]
		switch stays := !learned.whole || slices.Contains(learned.slotless, m.addr); {
		case owns[i] || stays && m.importing:
			next.masters = append(next.masters, m)
		case stays:
			next.spares = append(next.spares, m)
		}
	}
	slices.SortFunc(next.masters, func(a, b *Master) int { return cmp.Compare(a.addr, b.addr) })
	places := make([]uint16, len(known))
	for place, m := range next.masters {
		places[slices.Index(known, m)] = uint16(place)
	}
	for slot, owner := range &next.owners {
		next.owners[slot] = places[owner]
	}
	return next
}
