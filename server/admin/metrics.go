package admin

import (
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"tiercache/bloom"
	"tiercache/cluster"
	"tiercache/loader"
	"tiercache/loader/watch"
	"tiercache/server"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
	"tiercache/warm"
)

// families is every metric of ours. docs/monitoring.md lists them, and a test keeps it in step.
var families = slices.Concat(readFamilies, loadFamilies, computedFamilies, backgroundFamilies, auditFamilies, regionFamilies, nodeFamilies, replicaFamilies, userFamilies)

var readFamilies = []family{
	{counter, "answers_total", "Keys read, by what answered. The loader is a computed key's pattern, and empty for plain keys.", []string{"loader", "source"},
		func(s *snapshot, out series) {
			for name, answers := range s.Answers {
				for origin := range tiers.Origins {
					out.add(float64(answers[origin]), name, origin.String())
				}
			}
		}},
	{histogram, "miss_duration_seconds", "How long reads that missed L1 waited, by what answered in the end.", []string{"source"},
		func(s *snapshot, out series) {
			for origin := range tiers.Origins {
				out.histogram(tiers.LatencyBuckets[:], s.Waits[origin].Counts[:], s.Waits[origin].Sum, origin.String())
			}
		}},
	{histogram, "forward_duration_seconds", "How long commands forwarded to Redis took.", nil,
		func(s *snapshot, out series) {
			out.histogram(tiers.LatencyBuckets[:], s.Forwards.Counts[:], s.Forwards.Sum)
		}},
	{counter, "peer_copies_total", "Keys whose copies passed between this node and its peers, or were sought there.", []string{"event"},
		func(s *snapshot, out series) {
			for event := range tiers.CopyEvents {
				out.add(float64(s.Copies[event]), event.String())
			}
		}},
	single(counter, "coalesced_total", "Reads and loads that joined one already under way.", func(s *snapshot) uint64 { return s.Coalesced }),

	{gauge, "l1_bytes", "Memory that L1 uses, for values and for remembered absent keys.", []string{"kind"},
		func(s *snapshot, out series) {
			out.add(float64(s.l1.ValueBytes), "value")
			out.add(float64(s.l1.AbsentBytes), "absent")
		}},
	{gauge, "l1_keys", "Copies in L1.", []string{"kind"},
		func(s *snapshot, out series) {
			out.add(float64(s.l1.Values), "value")
			out.add(float64(s.l1.Absent), "absent")
		}},
	single(gauge, "l1_limit_bytes", "The setting l1.memory.", func(s *snapshot) int64 { return int64(s.cfg.L1.Memory) }),
	single(counter, "l1_evictions_total", "Copies removed to make room.", func(s *snapshot) uint64 { return s.l1.Evictions }),

	perLink("redis_up", "Whether the link to a Redis master answers.", func(l upstream.LinkState) bool { return l.Up }),
	perLink("redis_writable", "Whether the master takes loaded rows.", func(l upstream.LinkState) bool { return l.Fillable }),
	perLink("redis_tracking", "Whether the master reports changed keys.", func(l upstream.LinkState) bool { return l.Tracked }),
	single(gauge, "redis_logins_refused", "Redis servers and Sentinels that refused the node's latest login.", func(s *snapshot) int { return len(s.refusedLogins) }),
	single(gauge, "owed_deletes", "Deletes of loader keys and computed keys that wait for Redis to return.", func(s *snapshot) int { return s.OwedDeletes }),
	single(gauge, "pending_purges", "Purges that have yet to finish in Redis.", func(s *snapshot) int { return s.PendingPurges }),
	single(counter, "purges_total", "Purges begun.", func(s *snapshot) uint64 { return s.Purges }),
}

var loadFamilies = []family{
	{counter, "loads_total", "Keys that this node loaded from SQL, or tried to.", []string{"loader", "result"},
		func(s *snapshot, out series) {
			for _, l := range s.loaders {
				out.add(float64(l.Found), l.conf.Name, "found")
				out.add(float64(l.Absent), l.conf.Name, "absent")
				out.add(float64(l.Failed), l.conf.Name, "failed")
				out.add(float64(l.Refused), l.conf.Name, "refused")
			}
		}},
	{histogram, "query_duration_seconds", "Round trips to SQL. One may carry a batch of keys.", []string{"loader"},
		func(s *snapshot, out series) {
			for _, l := range s.loaders {
				out.histogram(loader.QueryTimeBuckets[:], l.QueryTimes[:], l.QueryTime, l.conf.Name)
			}
		}},

	perDatabase(gauge, "database_up", "0 from a failed connection until the database next answers.", func(d databaseSnapshot) float64 { return bit(d.Reachable) }),
	perDatabase(counter, "database_statements_total", "Statements sent.", func(d databaseSnapshot) uint64 { return d.Statements }),
	perDatabase(counter, "database_refusals_total", "Loads that the budget or the breaker refused.", func(d databaseSnapshot) uint64 { return d.Refusals }),
	perDatabase(gauge, "database_slots", "This node's share of max_concurrency.", func(d databaseSnapshot) int { return d.Slots }),
	perDatabase(gauge, "database_slots_in_use", "Statements under way.", func(d databaseSnapshot) int { return d.SlotsInUse }),
	perDatabase(gauge, "database_qps_limit", "This node's share of max_qps; 0 for no limit.", func(d databaseSnapshot) float64 { return d.QPS }),
	perDatabase(gauge, "database_queued_keys", "Keys that wait for the budget.", func(d databaseSnapshot) int { return d.Queued }),
	{gauge, "database_breaker_state", "1 for the circuit breaker's present state.", []string{"database", "state"},
		func(s *snapshot, out series) {
			for _, d := range s.databases {
				states(out, d.conf.Name, d.Breaker, "closed", "half-open", "open")
			}
		}},
}

var computedFamilies = []family{
	perPattern(tiers.LeasesOnMiss, "Readers of a missing key that were told nil at once, to compute it."),
	perPattern(tiers.LeasesEarly, "Readers that were told nil near a key's end, while the others got its value."),
	perPattern(tiers.Waits, "Readers that waited for another's SET."),
	perPattern(tiers.WaitsSaved, "Computations saved: waits that ended with the value."),
	perPattern(tiers.WaitsInVain, "Waits that ended with nil."),
	perPattern(tiers.LeasesUnfilled, "Misses whose lease ran out with no SET."),
	perPattern(tiers.FillsDiscarded, "SETs that were not kept, since they may be older than a delete."),
	perPattern(tiers.FillsInMemory, "SETs that the nodes kept in memory, in place of Redis."),
	single(gauge, "computed_open", "Keys with a nil that no SET has answered yet, in the whole cluster.", func(s *snapshot) int { return s.OpenLeases }),
}

var backgroundFamilies = []family{
	{gauge, "bloom_state", "1 for the Bloom filter's present state.", []string{"loader", "state"},
		func(s *snapshot, out series) {
			for _, f := range s.filters {
				states(out, f.Loader, f.State, bloom.Building, bloom.Active, bloom.Rebuilding, bloom.Bypassed, bloom.Failed)
			}
		}},
	perFilter(gauge, "bloom_bytes", "The filter's size.", func(f bloom.Stats) uint64 { return f.Bytes }),
	perFilter(gauge, "bloom_fill_ratio", "Keys held over capacity. Past 1 the filter is rebuilt early.", func(f bloom.Stats) float64 { return f.Fill }),
	perFilter(gauge, "bloom_build_duration_seconds", "How long the scan behind the filter took.", func(f bloom.Stats) float64 { return f.LastBuild.Seconds() }),
	perFilter(counter, "bloom_false_positives_total", "Keys that the filter let through, and that had no row.", func(f bloom.Stats) uint64 { return f.FalsePositives }),
	perFilter(counter, "bloom_verified_total", "Keys that the filter lacked, and that were checked in SQL all the same.", func(f bloom.Stats) uint64 { return f.Verified }),
	perFilter(counter, "bloom_missed_rows_total", "Rows that those checks found: inserts that no node was told of.", func(f bloom.Stats) uint64 { return f.FoundByVerify }),

	{gauge, "warm_state", "1 for the warm-up's present state.", []string{"loader", "state"},
		func(s *snapshot, out series) {
			for _, w := range s.warmUps {
				states(out, w.Loader, w.State, warm.Waiting, warm.Running, warm.Done, warm.Failed)
			}
		}},
	{counter, "warm_keys_total", "Keys that this node's warm-ups dealt with. Skipped ones were in Redis.", []string{"loader", "result"},
		func(s *snapshot, out series) {
			for _, w := range s.warmUps {
				out.add(float64(w.Loaded), w.Loader, "loaded")
				out.add(float64(w.Skipped), w.Loader, "skipped")
				out.add(float64(w.Failed), w.Loader, "failed")
			}
		}},

	perStream(gauge, "watch_up", "Whether some node receives the database's changes.", func(w watch.Stats) float64 { return bit(w.Up) }),
	perStream(gauge, "watch_follower", "Whether that node is this one.", func(w watch.Stats) float64 { return bit(w.Self) }),
	perStream(gauge, "watch_lag_seconds", "Time from commit to delete; 0 when idle.", func(w watch.Stats) float64 { return w.Lag.Seconds() }),
	perStream(gauge, "watch_late_loaders", "Loaders whose changes are later than watch_max_lag.", func(w watch.Stats) float64 { return float64(len(w.Late)) }),
	perStream(counter, "watch_changes_total", "Changed rows that this node received.", func(w watch.Stats) uint64 { return w.Changes }),
	perStream(counter, "watch_deleted_keys_total", "Keys that it deleted for them.", func(w watch.Stats) uint64 { return w.Keys }),
	perStream(counter, "watch_purges_total", "Purges for changes that could not be mapped to keys, or were missed.", func(w watch.Stats) uint64 { return w.Purges }),
}

var nodeFamilies = []family{
	{gauge, "build_info", "Always 1.", []string{"version"}, func(s *snapshot, out series) { out.add(1, s.version) }},
	single(gauge, "ready", "Whether the node has finished starting, as /readyz sees it.", func(s *snapshot) float64 { return bit(s.ready) }),
	single(gauge, "members", "Live nodes, this one included.", func(s *snapshot) int { return len(s.members) }),
	single(gauge, "members_lagging", "Live nodes that do not acknowledge this one's writes in time.", func(s *snapshot) int {
		return len(slices.DeleteFunc(slices.Clone(s.members), func(m cluster.Member) bool { return !m.Lagging }))
	}),
	single(gauge, "members_budgeted", "Nodes among which the databases' budgets are divided.", func(s *snapshot) int { return s.budgetMembers }),
	single(gauge, "clients", "Open client connections.", func(s *snapshot) int { return s.clients.Clients }),
	single(gauge, "clients_limit", "limits.max_clients, or as many as the descriptors allow.", func(s *snapshot) int { return s.clients.MaxClients }),
	single(gauge, "clients_blocked", "Clients in a blocking command.", func(s *snapshot) int { return s.clients.Blocked }),
	single(counter, "connections_accepted_total", "Client connections accepted.", func(s *snapshot) uint64 { return s.clients.Accepted }),
	single(counter, "connections_rejected_total", "Connections refused for limits.max_clients.", func(s *snapshot) uint64 { return s.clients.Rejected }),
	single(counter, "connections_evicted_total", "Clients closed for not reading their replies.", func(s *snapshot) uint64 { return s.clients.Evicted }),
	single(counter, "commands_total", "Commands received from clients.", func(s *snapshot) uint64 { return s.clients.Commands }),
	{counter, "commands_failed_total", "Commands that got an error, by its first word, or a closed connection.", []string{"code"},
		func(s *snapshot, out series) {
			for i, f := range server.Failures {
				out.add(float64(s.clients.Failed[i]), f.Code)
			}
		}},
}

type number interface {
	int | int64 | uint64 | float64
}

func single[N number](kind prometheus.ValueType, name, help string, value func(*snapshot) N) family {
	return family{kind, name, help, nil, func(s *snapshot, out series) { out.add(float64(value(s))) }}
}

func perDatabase[N number](kind prometheus.ValueType, name, help string, value func(databaseSnapshot) N) family {
	return family{kind, name, help, []string{"database"}, func(s *snapshot, out series) {
		for _, d := range s.databases {
			out.add(float64(value(d)), d.conf.Name)
		}
	}}
}

func perPattern(event tiers.LeaseEvent, help string) family {
	return family{counter, "computed_" + event.String() + "_total", help, []string{"pattern"}, func(s *snapshot, out series) {
		for name, counts := range s.Leases {
			out.add(float64(counts[event]), name)
		}
	}}
}

func perFilter[N number](kind prometheus.ValueType, name, help string, value func(bloom.Stats) N) family {
	return family{kind, name, help, []string{"loader"}, func(s *snapshot, out series) {
		for _, f := range s.filters {
			out.add(float64(value(f)), f.Loader)
		}
	}}
}

func perStream[N number](kind prometheus.ValueType, name, help string, value func(watch.Stats) N) family {
	return family{kind, name, help, []string{"database"}, func(s *snapshot, out series) {
		for _, w := range s.streams {
			out.add(float64(value(w)), w.Database)
		}
	}}
}

func perLink(name, help string, value func(upstream.LinkState) bool) family {
	return family{gauge, name, help, []string{"addr", "db"}, func(s *snapshot, out series) {
		// Masters that have yet to be found share an empty address, and one repeated series would fail the scrape.
		all := make(map[[2]string]bool)
		for _, l := range s.Links {
			labels := [2]string{l.Addr, strconv.Itoa(l.DB)}
			others, seen := all[labels]
			all[labels] = value(l) && (others || !seen)
		}
		for labels, on := range all {
			out.add(bit(on), labels[:]...)
		}
	}}
}
