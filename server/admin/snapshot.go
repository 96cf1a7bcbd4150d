package admin

import (
	"slices"
	"time"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/conf"
	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/regions"
	"tiercache/server"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/warm"
)

// snapshot is every counter and state of the node at one moment.
type snapshot struct {
	tiers.Stats
	at      time.Time
	version string
	cfg     *conf.Config
	ready   bool

	locked        bool
	refusedLogins []upstream.RefusedLogin
	replica       *upstream.ReplicaStats

	l1        local.Stats
	clients   server.Stats
	loaders   []loaderSnapshot
	computed  []*conf.Computed
	databases []databaseSnapshot
	filters   []bloom.Stats
	warmUps   []warm.Stats
	streams   []watch.Stats
	regions   []regions.Stats

	members        []cluster.Member
	budgetMembers  int
	missing        []string
	inStep, cutOff bool
}

type loaderSnapshot struct {
	loader.LoaderStats
	conf *conf.Loader
}

type databaseSnapshot struct {
	loader.DatabaseStats
	conf *conf.Database
}

func (s *Server) snapshot() *snapshot {
	t := s.tiers
	now := &snapshot{
		Stats: t.Stats(), at: time.Now(), version: s.version, cfg: t.Config(), ready: s.node.Ready(),
		locked: t.Redis.Locked(), refusedLogins: t.Redis.RefusedLogins(), replica: t.Redis.ReplicaStats(),
		l1: t.L1.Stats(), clients: s.clients.Stats(),
		filters: s.node.FilterStats(), warmUps: s.node.WarmUpStats(), streams: s.node.StreamStats(), regions: t.Regions.Stats(),
		members: t.Peers.Members(), budgetMembers: t.Peers.BudgetMembers(), missing: t.Peers.Missing(), inStep: t.Peers.InStep(), cutOff: t.CutOff(),
	}
	set := t.Loaders()
	for _, l := range set.All() {
		now.loaders = append(now.loaders, loaderSnapshot{l.Stats(), l.Conf})
	}
	for _, l := range set.Computed() {
		now.computed = append(now.computed, l.Computed)
	}
	for _, d := range set.Databases() {
		now.databases = append(now.databases, databaseSnapshot{d.Stats(), d.Conf})
	}
	return now
}

// find returns the first item that matches, or the zero value.
func find[T any](items []T, matches func(T) bool) (item T) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		item = items[i]
	}
	return item
}

func (s *snapshot) loader(name string) loaderSnapshot {
	return find(s.loaders, func(l loaderSnapshot) bool { return l.conf.Name == name })
}

func (s *snapshot) database(name string) databaseSnapshot {
	return find(s.databases, func(d databaseSnapshot) bool { return d.conf.Name == name })
}

func (s *snapshot) filter(loader string) bloom.Stats {
	return find(s.filters, func(f bloom.Stats) bool { return f.Loader == loader })
}

func (s *snapshot) warmUp(loader string) warm.Stats {
	return find(s.warmUps, func(w warm.Stats) bool { return w.Loader == loader })
}

func (s *snapshot) stream(database string) watch.Stats {
	return find(s.streams, func(w watch.Stats) bool { return w.Database == database })
}

func underWay(state warm.State) bool { return state == warm.Waiting || state == warm.Running }

// answers sums the answers of every pattern and of the plain keys.
func (s *snapshot) answers() (sum [tiers.Origins]uint64) {
	for _, answers := range s.Answers {
		for origin, count := range answers {
			sum[origin] += count
		}
	}
	return sum
}

func (s *snapshot) reads() (sum uint64) {
	for _, count := range s.answers() {
		sum += count
	}
	return sum
}
