package admin

import (
	"strings"
	"testing"

	"tiercache/bloom"
	"tiercache/warm"
)

// calmStatus is a healthy node with the loaders product and user.
func calmStatus() *status {
	return &status{
		Commands:  12500,
		Redis:     []linkStatus{{Addr: "r1:6379", Up: true, Writable: true}, {Addr: "r1:6379", DB: 1, Up: true, Writable: true}},
		Databases: []databaseStatus{{Name: "shop", Reachable: true, Breaker: "closed", Stream: &streamStatus{Up: true}}},
		Loaders: []loaderStatus{
			{Name: "product", Database: "shop", Answers: answerRates{"l1": 9000, "redis": 900, "sql": 100}, Found: 100, UsualFound: 90},
			{Name: "user", Database: "shop", Watched: true, Answers: answerRates{"l1": 1800, "absent": 200}, Found: 5, Absent: 2, UsualFound: 5},
		},
		Members: []memberStatus{{Addr: "n1:7946", Self: true}, {Addr: "n2:7946"}},
		Hottest: []hotKey{{shownKey{Key: "product:1", Loader: "product"}, 1200, 0.1}},
	}
}

func TestDiagnosis(t *testing.T) {
	type edit = func(st *status, product, user *loaderStatus)
	redisDies := func(st *status) { st.Redis[0].Up, st.Redis[1].Up = false, false }
	fail := func(st *status, code string, rate float64, own bool) {
		st.Failures = append(st.Failures, failureStatus{code, "why", rate, own})
	}
	shopDies := func(st *status) {
		st.Databases[0].Breaker, st.Databases[0].LastCause = "open", "the query timed out"
	}
	for _, c := range []struct {
		name  string
		edit  edit
		level level
		want  string
	}{
		{"calm", func(*status, *loaderStatus, *loaderStatus) {}, well, "All is well: 12,000 reads a second, 92% from memory."},
		{"idle", func(st *status, _, _ *loaderStatus) { *st = status{} }, well, "All is well, and no keys are being read."},
		{"one key, read seldom", func(st *status, p, u *loaderStatus) {
			p.Answers, u.Answers, p.Found, st.Hottest[0].Share = answerRates{"l1": 20}, nil, 0, 1
		}, well, "All is well: 20 reads"},

		{"one read", func(_ *status, p, u *loaderStatus) { p.Answers, u.Answers, p.Found = answerRates{"bloom": 1}, nil, 0 }, well,
			"All is well: 1 read a second, 100% from memory."},

		{"failures with no known cause", func(st *status, _, _ *loaderStatus) { fail(st, "OOM", 5, false) }, fault,
			"Clients see 5 commands a second fail (0.1%), with OOM: why."},
		{"failures come before a notice", func(st *status, _, _ *loaderStatus) {
			st.MissingMembers = 1
			fail(st, "closed", 600, false)
			fail(st, "ERR", 5, true)
		}, fault, "Clients see 605 commands a second fail (5%), most often as why. The cluster has lost"},
		{"a few of the clients' own errors", func(st *status, _, _ *loaderStatus) { fail(st, "WRONGTYPE", 100, true) }, well, "All is well"},
		{"many of them", func(st *status, _, _ *loaderStatus) { fail(st, "WRONGTYPE", 200, true) }, fault, "with WRONGTYPE"},
		{"one mistyped command", func(st *status, _, _ *loaderStatus) { st.Commands = 0.4; fail(st, "ERR", 0.4, true) }, notice, "0.4 commands a second fail (100%)"},
		{"fallbacks", func(_ *status, p, _ *loaderStatus) { p.Answers["fallback"] = 30 }, fault, "A loader's fallback answers 30 reads a second."},
		{"a full node", func(st *status, _, _ *loaderStatus) { st.Clients, st.MaxClients = 20, 20 }, fault, "refuses any new connection, at its limit of 20 clients."},
		{"refused connections", func(st *status, _, _ *loaderStatus) { st.Rejected, st.MaxClients = 40, 20 }, fault, "refuses 40 connections a second"},

		{"a stampede", func(st *status, _, _ *loaderStatus) {
			st.Patterns = []patternStatus{{Key: "views/<rest:text>", Repeats: 30, Lines: "computed:"}}
		}, notice,
			"Keys like views/<rest:text> have had stampedes, with 30 repeated computations a second"},
		{"a throttle", func(st *status, _, _ *loaderStatus) { st.Patterns = []patternStatus{{Repeats: 30}} }, well, "All is well"},

		{"a node with no figures", func(st *status, _, _ *loaderStatus) { st.Members[1].Mute = true }, well, "memory. That leaves out node n2:7946"},
		{"a silent node", func(st *status, _, _ *loaderStatus) { st.Members[1].Silent = true }, fault, "Node n2:7946 has not answered"},
		{"another node's fault, before a notice", func(st *status, _, _ *loaderStatus) {
			st.MissingMembers, st.Members[1].Summary = 1, &summary{Level: fault, Diagnosis: "Redis is down."}
		}, fault, "Node n2:7946 says: Redis is down."},
		{"another node's notice", func(st *status, _, _ *loaderStatus) {
			st.Members[1].Summary = &summary{Level: notice, Diagnosis: "One hot key."}
		}, notice, "says: One hot key."},

		{"a refused login", func(st *status, _, _ *loaderStatus) {
			redisDies(st)
			st.RefusedLogins = []refusedLogin{{Addr: "r1:6379"}}
		}, fault, "Redis at r1:6379 refuses the node's login"},
		{"a Sentinel's refusal", func(st *status, _, _ *loaderStatus) { st.RefusedLogins = []refusedLogin{{"s1:26379", true}} }, fault,
			"The Sentinel at s1:26379 refuses the node's login: correct the credentials in upstream.sentinel"},

		{"a replica in use", func(st *status, _, _ *loaderStatus) { st.Replica = &replicaStatus{InUse: true} }, well, "All is well"},
		{"a replica that is down", func(st *status, _, _ *loaderStatus) {
			st.Replica = &replicaStatus{Addr: "r2:6379", Cause: "it is down", Faulty: true}
		}, fault, "The replica at r2:6379 is passed over (it is down), so reads go to the master."},
		{"a replica on trial", func(st *status, _, _ *loaderStatus) {
			st.Replica = &replicaStatus{Addr: "r2:6379", Cause: "it has yet to keep up for 2s"}
		}, notice, "is passed over (it has yet to keep up for 2s)"},

		{"a region that keeps up", func(st *status, _, _ *loaderStatus) {
			st.Regions = []regionStatus{{Name: "us", Up: true, Backlog: 60, LagSeconds: 0.06}}
		}, well, "All is well"},
		{"a region that is cut off", func(st *status, _, _ *loaderStatus) {
			st.Regions = []regionStatus{{Name: "us", Cause: "it does not answer", Backlog: 4200, LagSeconds: 90, Late: true}}
		}, fault, "Region us is cut off (it does not answer), so it may serve old values: its backlog is 4,200, and 90 seconds old."},
		{"a region that refuses some keys", func(st *status, _, _ *loaderStatus) {
			st.Regions = []regionStatus{{Name: "us", Up: true, Cause: "its user may not", Backlog: 1}}
		}, fault, "Region us refuses deletes (its user may not)"},
		{"a region that is behind", func(st *status, _, _ *loaderStatus) {
			st.Regions = []regionStatus{{Name: "us", Up: true, Backlog: 9000, LagSeconds: 7, Late: true}}
		}, fault, "Region us is behind"},

		{"a flood that the filter absorbs", func(_ *status, _, u *loaderStatus) {
			u.Answers["bloom"], u.Absent, u.Filter.State = 4000, 33, bloom.Active
		}, notice, "A flood of absent keys is hitting loader user: 4,233 a second, of which the database gets 33."},
		{"a small flood with no filter", func(_ *status, p, _ *loaderStatus) { p.Absent = 400 }, notice,
			"loader product: 400 a second, of which the database gets 400 for want of a Bloom filter."},
		{"a flood that other nodes load", func(_ *status, _, u *loaderStatus) { u.Answers["sql"], u.Found, u.Absent = 3000, 0, 1000 }, notice,
			"3,200 a second, of which the database gets 3,000"},
		{"a flood of remembered keys", func(_ *status, _, u *loaderStatus) { u.Answers["absent"] = 5000 }, notice, "absent keys is hitting loader user"},
		{"a flood that stops at the node", func(_ *status, _, u *loaderStatus) { u.Answers["absent"], u.Absent = 5000, 0 }, notice,
			"5,000 a second, none of which reaches the database."},
		{"one absent key is no flood", func(st *status, _, u *loaderStatus) {
			u.Answers["absent"], st.Hottest[0] = 12000, hotKey{shownKey{Key: "user:0", Loader: "user"}, 12000, 0.5}
		}, notice, "One hot key, user:0 (of loader user), took 50%"},
		{"a hot plain key", func(st *status, _, _ *loaderStatus) { st.Hottest[0] = hotKey{shownKey{Key: "flags"}, 6000, 0.5} }, notice, "flags (a plain key)"},
		{"a hot key that is deleted often", func(st *status, p, _ *loaderStatus) { st.Hottest[0].Share, p.Found = 0.95, 900 }, notice, "One hot key, product:1"},
		{"a hot key does not hide an expiry", func(st *status, _, u *loaderStatus) { st.Hottest[0].Share, u.Found = 0.4, 900 }, notice, "Mass expiry"},
		{"an expiry that refreshes absorb", func(_ *status, _, u *loaderStatus) { u.Found = 60 }, notice,
			"Mass expiry or a cold cache has loader user loading 60 rows a second, where 5 is usual."},
		{"a cache that stays cold", func(_ *status, p, _ *loaderStatus) { p.Answers["sql"], p.Found, p.UsualFound = 5000, 5000, 4000 }, notice, "cold cache has loader product loading 5,000 rows a second, and 34% of its reads wait for SQL."},
		{"the first reads", func(st *status, p, _ *loaderStatus) { st.justStarted, p.Found = true, 5000 }, well, "All is well"},
		{"a warm-up", func(_ *status, p, _ *loaderStatus) { p.WarmUp.State, p.Found = warm.Running, 9000 }, notice, "loader product is warming up at 9,000 rows"},
		{"a warm-up that has just ended", func(_ *status, p, _ *loaderStatus) { p.justWarmed, p.Found = true, 9000 }, well, "All is well"},

		{"Redis, before what it causes", func(st *status, p, _ *loaderStatus) {
			redisDies(st)
			p.Found, p.Refused, st.Redis[0].Cause = 500, 20, "EOF"
			fail(st, "LOADING", 500, false)
		}, fault, "Redis is down (EOF): writes fail, and reads fall back on memory and on SQL, where loader product loads 500 keys a second. " +
			"Clients see 500 commands a second fail (4%), with LOADING: why."},
		{"a Redis that wants a password", func(st *status, _, _ *loaderStatus) { redisDies(st); st.Locked = true }, fault, "Redis demands a password"},
		{"Redis, with no loaders", func(st *status, _, _ *loaderStatus) { redisDies(st); st.Loaders = nil }, fault, "Redis is down: writes fail, and reads fall back on memory."},
		{"one master of two", func(st *status, _, _ *loaderStatus) { st.Redis[1] = linkStatus{Addr: "r2:6379"} }, fault, "Redis is down at r2:6379:"},
		{"Redis and the database", func(st *status, _, _ *loaderStatus) { redisDies(st); shopDies(st) }, fault, "Redis is down, and so is database shop"},
		{"a full Redis", func(st *status, _, _ *loaderStatus) { st.Redis[0].Writable = false }, fault, "Redis at r1:6379 takes no writes"},
		{"no tracking", func(st *status, _, _ *loaderStatus) { st.Redis[0].Untracked = true }, fault, "refuses CLIENT TRACKING"},
		{"the database, before its refusals", func(st *status, p, _ *loaderStatus) { shopDies(st); p.Refused = 100 }, fault,
			"Database shop is down (the query timed out), so loaders product and user can answer only from the cache."},
		{"a refused login", func(st *status, _, _ *loaderStatus) {
			st.Databases[0].Reachable, st.Databases[0].Fault = false, "the database refused the login"
		}, fault, "Database shop is up but gives no connection (the database refused the login), so loaders"},
		{"one loader spends another's budget", func(st *status, p, u *loaderStatus) { u.Absent, p.Refused, st.Databases[0].Refusals = 3000, 40, 40 }, fault,
			"Database shop is over its budget because of a flood of absent keys on loader user: it refuses 40 loads a second."},
		{"an expiry spends it", func(_ *status, p, _ *loaderStatus) { p.Found, p.Refused = 3000, 40 }, fault, "because of mass expiry, a cold cache or a slow query on loader product"},
		{"a broken query", func(_ *status, _, u *loaderStatus) { u.Failed = 7 }, fault, "Loader user is failing: 50% of its loads"},
		{"a rare failure", func(_ *status, p, _ *loaderStatus) { p.Failed = 0.3 }, well, "All is well"},
		{"the stream", func(st *status, _, _ *loaderStatus) { st.Databases[0].Stream = &streamStatus{Cause: "no slot is free"} }, fault,
			"The change stream of database shop is down (no slot is free), so loader user may serve old rows"},
		{"a slow stream", func(st *status, _, _ *loaderStatus) { st.Databases[0].Stream.LagSeconds = 12 }, fault, "is 12 seconds behind"},
		{"a stream far behind", func(st *status, _, _ *loaderStatus) { st.Databases[0].Stream.Late = true }, fault, "is later than watch_max_lag"},
		{"a lagging node", func(st *status, _, _ *loaderStatus) { st.Members[1].Lagging = true }, fault, "Node n2:7946 is lagging"},
		{"this node lags", func(st *status, _, _ *loaderStatus) { st.OutOfStep = true }, fault, "This node is lagging"},
		{"a lost node", func(st *status, _, _ *loaderStatus) { st.MissingMembers = 1 }, notice, "lost 1 of its 3 nodes"},
		{"no filter", func(_ *status, _, u *loaderStatus) { u.Filter.State = bloom.Failed }, notice, "The Bloom filter of loader user could not be built"},
		{"no warm-up", func(_ *status, _, u *loaderStatus) { u.WarmUp.State = warm.Failed }, notice, "The warm-up of loader user failed"},
	} {
		st := calmStatus()
		c.edit(st, &st.Loaders[0], &st.Loaders[1])
		st.Answers = answerRates{}
		for _, l := range st.Loaders {
			for source, rate := range l.Answers {
				st.Answers[source] += rate
			}
		}
		if got, level := diagnose(st); !strings.Contains(got, c.want) || level != c.level {
			t.Errorf("%s: got %s %q, want %s %q", c.name, level, got, c.level, c.want)
		}
	}
}

func TestDiagnosisWithOnlyComputedKeys(t *testing.T) {
	watch := func(st *status, reachable bool) {
		st.Computed[0].Database = "shop"
		st.Databases = []databaseStatus{{Name: "shop", Reachable: reachable, Breaker: "closed", LastCause: "refused", Stream: &streamStatus{}}}
	}
	for _, c := range []struct {
		edit  func(*status, leaseRates)
		level level
		want  string
	}{
		{func(*status, leaseRates) {}, well, "All is well: 1,000 reads a second, 94% from memory, and 200 computations a second saved."},
		{func(_ *status, l leaseRates) { l["unfilled"], l["discarded"], l["waits_in_vain"] = 10, 10, 30 }, well, "All is well"},
		{func(_ *status, l leaseRates) { l["saved"], l["waits_in_vain"] = 0, 2 }, well, "94% from memory."},
		{func(_ *status, l leaseRates) { l["discarded"], l["waits_in_vain"] = 40, 500 }, notice, "Computed pattern pages has 40 SETs a second discarded"},
		{func(_ *status, l leaseRates) { l["unfilled"], l["waits_in_vain"] = 40, 500 }, notice, "40 misses a second that no SET follows"},
		{func(st *status, l leaseRates) { l["waits_in_vain"], st.Hottest[0].Share = 500, 1 }, notice, "500 readers a second that wait and still get nil"},
		{func(st *status, _ leaseRates) { st.Hottest[0].Share = 1 }, notice, "page:1 (of computed pattern pages)"},
		{func(st *status, _ leaseRates) { st.Hottest[0].Share, st.Answers["lease"] = 1, 9000 }, notice, "nearly all get nil"},
		{func(st *status, _ leaseRates) { st.MissingMembers = 1 }, notice, "lost 1 of its 2 nodes."},
		{func(st *status, _ leaseRates) { st.Redis[0].Up = false }, fault, "Redis is down: computed keys are read and written in memory; for other keys, writes fail"},
		{func(st *status, _ leaseRates) { st.Redis[0].Up, st.CutOff = false, true }, fault, "Redis is down: writes fail, and reads fall back on memory."},
		{func(st *status, _ leaseRates) { watch(st, true) }, fault, "so computed pattern pages may serve old rows"},
		{func(st *status, _ leaseRates) { watch(st, false) }, fault, "Database shop is down (refused), so computed pattern pages may miss its changes."},
	} {
		answers, leases := answerRates{"l1": 940, "lease": 60}, leaseRates{"saved": 200}
		st := &status{
			Answers: answers, Computed: []computedStatus{{Name: "pages", Answers: answers, Leases: leases}},
			Redis: []linkStatus{{Up: true, Writable: true}}, Members: []memberStatus{{Self: true}},
			Hottest: []hotKey{{shownKey: shownKey{Key: "page:1", Computed: "pages"}}},
		}
		c.edit(st, leases)
		if got, level := diagnose(st); !strings.Contains(got, c.want) || level != c.level {
			t.Errorf("got %s %q, want %s %q", level, got, c.level, c.want)
		}
	}
}
