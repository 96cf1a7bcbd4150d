package admin

import (
	"time"

	"tiercache/bloom"
	"tiercache/conf"
	"tiercache/tiers"
	"tiercache/warm"
)

// status is /api/status. It holds keys and never a value. Rates are a second,
// on this node, over the last few seconds.
type status struct {
	Diagnosis string `json:"diagnosis"`
	Level     level  `json:"level"`

	Version       string  `json:"version"`
	Listen        string  `json:"listen"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	Clients       int     `json:"clients"`
	MaxClients    int     `json:"max_clients"`
	// Rejected and Evicted are the rates of connections that are refused, and closed for not reading.
	Rejected float64 `json:"rejected"`
	Evicted  float64 `json:"evicted"`

	Commands float64         `json:"commands"`
	Failures []failureStatus `json:"failures"`

	Answers    answerRates      `json:"answers"`
	FromMemory float64          `json:"from_memory"`
	Coalesced  float64          `json:"coalesced"`
	L1         l1Status         `json:"l1"`
	Redis      []linkStatus     `json:"redis"`
	Databases  []databaseStatus `json:"databases"`
	Loaders    []loaderStatus   `json:"loaders"`
	Computed   []computedStatus `json:"computed"`
	Regions    []regionStatus   `json:"regions"`
	// Replica is nil unless upstream.replica is set.
	Replica *replicaStatus `json:"replica,omitzero"`
	// OpenKeys counts the computed keys with an unanswered nil, in the whole cluster.
	OpenKeys int            `json:"open_keys"`
	Members  []memberStatus `json:"members"`
	// MissingMembers counts nodes that vanished in the last ten minutes without leaving.
	MissingMembers int `json:"missing_members"`
	// Lost is their addresses.
	Lost      []string `json:"lost"`
	OutOfStep bool     `json:"out_of_step"`
	// RefusedLogins are the Redis servers and Sentinels that do not accept the node's credentials.
	RefusedLogins []refusedLogin `json:"refused_logins"`
	// Locked says that Redis demands a password, and the node has none. Then no key is shown.
	Locked bool `json:"locked"`
	// CutOff says that the node has peers, and reaches none.
	CutOff bool `json:"cut_off"`

	Hottest  []hotKey        `json:"hottest"`
	Biggest  []bigKey        `json:"biggest"`
	Patterns []patternStatus `json:"patterns"`
	// NearMisses are the reads of missing keys that just miss a loader's pattern.
	NearMisses []nearMissStatus `json:"near_misses"`
	History    []point          `json:"history"`

	justStarted bool // the rates are of less than their usual span
}

// answerRates is keyed by the names of [tiers.Origin].
type answerRates map[string]float64

func (a answerRates) of(origin tiers.Origin) float64 { return a[origin.String()] }

func (a answerRates) total() (sum float64) {
	for _, rate := range a {
		sum += rate
	}
	return sum
}

func (a answerRates) fromMemory() float64 {
	return a.of(tiers.FromL1) + a.of(tiers.FromAbsent) + a.of(tiers.FromStale) + a.of(tiers.FromBloom)
}

type l1Status struct {
	Keys      int     `json:"keys"`
	Bytes     uint64  `json:"bytes"`
	Limit     int64   `json:"limit"`
	Evictions float64 `json:"evictions"`
}

type refusedLogin struct {
	Addr     string `json:"addr"`
	Sentinel bool   `json:"sentinel"`
}

type linkStatus struct {
	Addr     string `json:"addr"`
	DB       int    `json:"db"`
	Up       bool   `json:"up"`
	Writable bool   `json:"writable"`
	// Untracked says that the configuration asks for tracking, and the link has none.
	Untracked bool `json:"untracked"`
	// Cause is why it is down.
	Cause string `json:"cause"`
}

type databaseStatus struct {
	Name      string `json:"name"`
	Engine    string `json:"engine"`
	Reachable bool   `json:"reachable"`
	Breaker   string `json:"breaker"`
	LastCause string `json:"last_cause"`
	Fault     string `json:"fault"`
	databaseLoad
	Slots    int     `json:"slots"`
	QPSLimit float64 `json:"qps_limit"`
	Queued   int     `json:"queued"`
	// Stream is nil for a database that is not watched.
	Stream *streamStatus `json:"stream,omitzero"`
}

type databaseLoad struct {
	Statements float64 `json:"statements"`
	Refusals   float64 `json:"refusals"`
	// BusySlots is the mean number of statements under way.
	BusySlots float64 `json:"busy_slots"`
}

type streamStatus struct {
	Up         bool    `json:"up"`
	Cause      string  `json:"cause"`
	LagSeconds float64 `json:"lag_seconds"`
	Late       bool    `json:"late"`
}

type loaderStatus struct {
	Name     string      `json:"name"`
	Key      string      `json:"key"`
	DB       int         `json:"db"`
	Database string      `json:"database"`
	Watched  bool        `json:"watched"`
	Answers  answerRates `json:"answers"`
	// Found, Absent, Failed and Refused are the rates of loads.
	Found   float64 `json:"found"`
	Absent  float64 `json:"absent"`
	Failed  float64 `json:"failed"`
	Refused float64 `json:"refused"`
	// UsualFound is Found's mean over the last several minutes, warm-ups aside.
	UsualFound   float64      `json:"usual_found"`
	QuerySeconds float64      `json:"query_seconds"`
	Filter       filterStatus `json:"filter,omitzero"`
	WarmUp       warmUpStatus `json:"warm_up,omitzero"`
	Audit        *auditStatus `json:"audit,omitzero"`

	justWarmed bool // the rates include a warm-up's loads
}

type computedStatus struct {
	Name string `json:"name"`
	Key  string `json:"key"`
	DB   int    `json:"db"`
	// Database is the one that it watches, if any.
	Database string      `json:"database"`
	Answers  answerRates `json:"answers"`
	Leases   leaseRates  `json:"leases"`
}

// leaseRates is keyed by the names of [tiers.LeaseEvent].
type leaseRates map[string]float64

func (l leaseRates) of(event tiers.LeaseEvent) float64 { return l[event.String()] }

type filterStatus struct {
	State   bloom.State `json:"state"`
	Scanned uint64      `json:"scanned"`
	Fill    float64     `json:"fill"`
	Bytes   uint64      `json:"bytes"`
}

type warmUpStatus struct {
	State   warm.State `json:"state"`
	Scanned uint64     `json:"scanned"`
	Done    uint64     `json:"done"`
}

type shownKey struct {
	Key string `json:"key"`
	DB  int    `json:"db"`
	// Loader or Computed names its pattern, unless it is plain.
	Loader   string `json:"loader"`
	Computed string `json:"computed"`
	// Cut says that Key is only the start of the name.
	Cut bool `json:"cut"`
}

type hotKey struct {
	shownKey
	// Rate, and its Share of the node's reads, are over about ten seconds.
	Rate  float64 `json:"rate"`
	Share float64 `json:"share"`
}

type bigKey struct {
	shownKey
	Bytes int `json:"bytes"`
	// AtLeast says that the node has seen only a part of it.
	AtLeast bool `json:"at_least"`
}

// point is one second of the charts.
type point struct {
	Answers   answerRates             `json:"answers"`
	Databases map[string]databaseLoad `json:"databases"`
	// Leases is the sum of the computed patterns'.
	Leases leaseRates `json:"leases"`
}

// A span is the time between two snapshots.
type span struct{ from, to *snapshot }

func (p span) rate(before, after uint64) float64 {
	// A node that has only just started would otherwise turn one read into a flood.
	return float64(growth(before, after)) / max(p.to.at.Sub(p.from.at), sampleInterval/2).Seconds()
}

// growth allows for a reload, which restarts the counters of what it replaces.
func growth[N uint64 | time.Duration](before, after N) N {
	if after < before {
		return after
	}
	return after - before
}

func (p span) answers(before, after [tiers.Origins]uint64) answerRates {
	rates := make(answerRates, tiers.Origins)
	for origin := range tiers.Origins {
		rates[origin.String()] = p.rate(before[origin], after[origin])
	}
	return rates
}

func (p span) databaseLoad(d databaseSnapshot) databaseLoad {
	var busy time.Duration
	for _, l := range p.to.loaders {
		if l.conf.Database == d.conf.Name {
			busy += growth(p.from.loader(l.conf.Name).QueryTime, l.QueryTime)
		}
	}
	before := p.from.database(d.conf.Name)
	return databaseLoad{
		Statements: p.rate(before.Statements, d.Statements), Refusals: p.rate(before.Refusals, d.Refusals),
		// A query's time is counted when it ends, so one second can be given more than it had.
		BusySlots: min(p.rate(0, uint64(busy))/float64(time.Second), float64(d.Slots)),
	}
}

func (p span) point() point {
	pt := point{p.answers(p.from.answers(), p.to.answers()), make(map[string]databaseLoad), p.leases(p.to.computed...)}
	for _, d := range p.to.databases {
		pt.Databases[d.conf.Name] = p.databaseLoad(d)
	}
	return pt
}

func (p span) loader(l loaderSnapshot) loaderStatus {
	name := l.conf.Name
	before, filter, warmUp := p.from.loader(name), p.to.filter(name), p.to.warmUp(name)
	return loaderStatus{
		Name: name, Key: l.conf.Key, DB: l.conf.DB, Database: l.conf.Database, Watched: len(l.conf.Watch) > 0,
		Answers: p.answers(p.from.Answers[name], p.to.Answers[name]),
		Found:   p.rate(before.Found, l.Found), Absent: p.rate(before.Absent, l.Absent),
		Failed: p.rate(before.Failed, l.Failed), Refused: p.rate(before.Refused, l.Refused),
		QuerySeconds: growth(before.QueryTime, l.QueryTime).Seconds() / float64(max(1, growth(before.RoundTrips, l.RoundTrips))),
		Filter:       filterStatus{filter.State, filter.Scanned, filter.Fill, filter.Bytes},
		WarmUp:       warmUpStatus{warmUp.State, warmUp.Scanned, warmUp.Loaded + warmUp.Skipped + warmUp.Failed},
		Audit:        p.to.audit(name),
		justWarmed:   underWay(warmUp.State) || warmUp != p.from.warmUp(name),
	}
}

func (p span) leases(patterns ...*conf.Computed) leaseRates {
	rates := make(leaseRates, tiers.LeaseEvents)
	for _, c := range patterns {
		for event := range tiers.LeaseEvents {
			rates[event.String()] += p.rate(p.from.Leases[c.Name][event], p.to.Leases[c.Name][event])
		}
	}
	return rates
}

func (p span) computed(c *conf.Computed) computedStatus {
	return computedStatus{c.Name, c.Key, c.DB, c.Database, p.answers(p.from.Answers[c.Name], p.to.Answers[c.Name]), p.leases(c)}
}

// status is the part of a status that two snapshots give.
func (p span) status() *status {
	now := p.to
	st := &status{
		Version: now.version, Clients: now.clients.Clients, MaxClients: now.clients.MaxClients, Locked: now.locked,
		Rejected: p.rate(p.from.clients.Rejected, now.clients.Rejected), Evicted: p.rate(p.from.clients.Evicted, now.clients.Evicted),
		Commands: p.rate(p.from.clients.Commands, now.clients.Commands), Failures: p.failures(),
		Answers: p.answers(p.from.answers(), now.answers()), Coalesced: p.rate(p.from.Coalesced, now.Coalesced),
		L1: l1Status{
			Keys: now.l1.Values, Bytes: now.l1.ValueBytes + now.l1.AbsentBytes, Limit: int64(now.cfg.L1.Memory),
			Evictions: p.rate(p.from.l1.Evictions, now.l1.Evictions),
		},
		MissingMembers: max(0, now.budgetMembers-len(now.members)), Lost: now.missing, OutOfStep: !now.inStep, CutOff: now.cutOff,
		OpenKeys: now.OpenLeases, Replica: replicaStatusOf(now.replica),
	}
	st.FromMemory = st.Answers.fromMemory()
	for _, r := range now.refusedLogins {
		st.RefusedLogins = append(st.RefusedLogins, refusedLogin{r.Addr, r.Sentinel})
	}
	for _, l := range now.Links {
		st.Redis = append(st.Redis, linkStatus{l.Addr, l.DB, l.Up, l.Fillable, now.cfg.Upstream.Tracking && !l.Tracked, l.Cause})
	}
	for _, d := range now.databases {
		db := databaseStatus{
			Name: d.conf.Name, Engine: string(d.conf.Engine), Reachable: d.Reachable, Breaker: d.Breaker, LastCause: d.LastCause, Fault: d.Fault,
			databaseLoad: p.databaseLoad(d), Slots: d.Slots, QPSLimit: d.QPS, Queued: d.Queued,
		}
		if w := now.stream(db.Name); w.Database != "" {
			db.Stream = &streamStatus{w.Up, w.Cause, w.Lag.Seconds(), len(w.Late) > 0}
		}
		st.Databases = append(st.Databases, db)
	}
	for _, l := range now.loaders {
		st.Loaders = append(st.Loaders, p.loader(l))
	}
	for _, c := range now.computed {
		st.Computed = append(st.Computed, p.computed(c))
	}
	for _, r := range now.regions {
		st.Regions = append(st.Regions, p.region(r))
	}
	for _, m := range now.members {
		st.Members = append(st.Members, memberStatus{Addr: m.Addr, Self: m.Self, Lagging: m.Lagging})
	}
	return st
}
