package admin

import (
	"cmp"
	"fmt"
	"slices"

	"tiercache/bloom"
	"tiercache/warm"
)

// The findings about Redis, the databases and the work on them.

const (
	failingShare     = 0.01 // of a loader's loads
	streamLagSeconds = 5
)

const lockedOut = "Redis demands a password and the node has none, so it serves nothing: set upstream.password"

func passwordDemanded(st *status) string {
	if !st.Locked {
		return ""
	}
	return lockedOut
}

func (d databaseStatus) down() bool { return !d.Reachable || d.Breaker != "closed" }

func loginRefused(st *status) string {
	if len(st.RefusedLogins) == 0 {
		return ""
	}
	refused := st.RefusedLogins[0]
	if refused.Sentinel {
		return fmt.Sprintf("the Sentinel at %s refuses the node's login: correct the credentials in upstream.sentinel, and reload", refused.Addr)
	}
	return fmt.Sprintf("Redis at %s refuses the node's login, so no new connection can be made: correct the credentials in upstream, and reload", refused.Addr)
}

func redisDown(st *status) string {
	down := slices.IndexFunc(st.Redis, func(l linkStatus) bool { return !l.Up })
	if down < 0 {
		return ""
	}
	subject := "Redis is down"
	if addr := st.Redis[down].Addr; slices.ContainsFunc(st.Redis, func(l linkStatus) bool { return l.Up && l.Addr != addr }) {
		subject += " at " + addr
	}
	if cause := st.Redis[down].Cause; cause != "" {
		subject += " (" + cause + ")"
	}
	d, l := find(st.Databases, databaseStatus.down), worst(st.Loaders, loaderStatus.loads)
	effect := "writes fail, and reads fall back on memory"
	switch {
	case d.Name != "":
		subject += ", and so is database " + d.Name
	case l != nil:
		effect += fmt.Sprintf(" and on SQL, where loader %s loads %s a second", l.Name, some(l.Found+l.Absent, "key"))
	case len(st.Loaders) > 0:
		effect += " and on SQL"
	}
	if len(st.Computed) > 0 && !st.CutOff {
		effect = "computed keys are read and written in memory; for other keys, " + effect
	}
	return subject + ": " + effect
}

func databaseDown(st *status) string {
	d := find(st.Databases, databaseStatus.down)
	if d.Name == "" {
		return ""
	}
	sentence := fmt.Sprintf("database %s is down (%s)", d.Name, d.LastCause)
	if d.Fault != "" {
		sentence = fmt.Sprintf("database %s is up but gives no connection (%s)", d.Name, d.Fault)
	}
	if loaders := loaderNames(st, func(l loaderStatus) bool { return l.Database == d.Name }); loaders != "" {
		return fmt.Sprintf("%s, so %s can answer only from the cache", sentence, loaders)
	}
	if watchers := watcherNames(st, d.Name); watchers != "" {
		return fmt.Sprintf("%s, so %s may miss its changes", sentence, watchers)
	}
	return sentence
}

func overBudget(st *status) string {
	refused := worst(st.Loaders, func(l loaderStatus) float64 { return l.Refused })
	if refused == nil {
		return ""
	}
	// Those who are refused need not be those who spend the budget.
	spender := worst(st.Loaders, func(l loaderStatus) float64 { return bit(l.Database == refused.Database) * l.loads() })
	cause := "mass expiry, a cold cache or a slow query"
	switch {
	case spender.Absent > spender.Found:
		cause = "a flood of absent keys"
	case underWay(spender.WarmUp.State):
		cause = "the warm-up"
	}
	d := find(st.Databases, func(d databaseStatus) bool { return d.Name == refused.Database })
	return fmt.Sprintf("database %s is over its budget because of %s on loader %s: it refuses %s a second",
		d.Name, cause, spender.Name, some(d.Refusals, "load"))
}

func failingLoader(st *status) string {
	l := worst(st.Loaders, func(l loaderStatus) float64 { return bit(l.Failed >= failingShare*l.loads()) * l.Failed })
	if l == nil {
		return ""
	}
	return fmt.Sprintf("loader %s is failing: %s of its loads end in an error, which the log names", l.Name, percent(l.Failed, l.loads()))
}

func streamTrouble(st *status) string {
	for _, d := range st.Databases {
		watched := watcherNames(st, d.Name)
		switch {
		case d.Stream == nil:
		case !d.Stream.Up:
			return fmt.Sprintf("the change stream of database %s is down (%s), so %s may serve old rows, and reload them as the budget allows",
				d.Name, cmp.Or(d.Stream.Cause, "it has not started"), watched)
		case d.Stream.LagSeconds >= streamLagSeconds:
			return fmt.Sprintf("the change stream of database %s is %s seconds behind, so %s may serve old rows", d.Name, figure(d.Stream.LagSeconds), watched)
		case d.Stream.Late:
			return fmt.Sprintf("the change stream of database %s is later than watch_max_lag, so %s may serve old rows", d.Name, watched)
		}
	}
	return ""
}

func redisRefusing(st *status) string {
	for _, l := range st.Redis {
		switch {
		case !l.Writable:
			sentence := fmt.Sprintf("Redis at %s takes no writes, as when it is full or a replica", l.Addr)
			if len(st.Loaders) > 0 {
				sentence += ", so loaded rows stay in memory only"
			}
			return sentence
		case l.Untracked:
			return fmt.Sprintf("Redis at %s refuses CLIENT TRACKING, so every read goes to it", l.Addr)
		}
	}
	return ""
}

func backgroundTrouble(st *status) string {
	for _, l := range st.Loaders {
		switch {
		case l.Filter.State == bloom.Failed:
			return fmt.Sprintf("the Bloom filter of loader %s could not be built, so absent keys reach the database", l.Name)
		case l.WarmUp.State == warm.Failed:
			return fmt.Sprintf("the warm-up of loader %s failed, and will be tried again", l.Name)
		}
	}
	return ""
}
