package admin

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"tiercache/bloom"
	"tiercache/tiers"
	"tiercache/warm"
)

// level is how much a diagnosis matters.
type level string

const (
	well   level = "ok"
	notice level = "notice" // the node is absorbing it
	fault  level = "fault"
)

// What counts as trouble. Rates are a second, on one node.
const (
	floodReads, floodShare = 100, 1.0 / 3 // reads of absent keys, and their share of the loader's
	floodLoads             = 50           // loads that find no row
	hotReads, hotShare     = 100, 1.0 / 3 // reads of one key, and their share of the node's
	soleShare              = 0.8          // a key this hot explains its loader's loads by itself
	surgeLoads             = 20           // loads that find a row
	surgeFactor            = 3            // times the usual rate
	surgeShare             = 0.2          // or this share of the loader's reads waiting for SQL
	failingShare           = 0.01         // of a loader's loads
	streamLagSeconds       = 5
	wasteRate, wasteShare  = 5, 1.0 / 3 // leases, waits or SETs that come to nothing, and their share of the pattern's
)

// findings are tried in order, so a cause comes before what it causes. Each returns a sentence without its full stop, or "".
var findings = []struct {
	level level
	find  func(*status) string
}{
	{fault, loginRefused},
	{fault, redisDown},
	{fault, databaseDown},
	{fault, overBudget},
	{fault, failingLoader},
	{fault, streamTrouble},
	{fault, laggingNode},
	{fault, redisRefusing},
	{fault, faultyReplica},
	{fault, regionTrouble},
	{notice, loadingTraffic},
	{notice, discardedFills},
	{notice, unfilledLeases},
	{notice, waitsInVain},
	{notice, oneHotKey},
	{notice, unusedReplica},
	{notice, backgroundTrouble},
	{notice, missingNodes},
}

// diagnose names the most important thing that is going wrong, in one sentence.
func diagnose(st *status) (string, level) {
	for _, f := range findings {
		if sentence := f.find(st); sentence != "" {
			return strings.ToUpper(sentence[:1]) + sentence[1:] + ".", f.level
		}
	}
	reads := st.Answers.total()
	if reads < 1 {
		return "All is well, and no keys are being read.", well
	}
	sentence := fmt.Sprintf("All is well: %s reads a second, %s of them from memory", figure(reads), percent(fromMemory(st.Answers), reads))
	saved := 0.0
	for _, c := range st.Computed {
		saved += c.Leases.of(tiers.WaitsSaved)
	}
	if saved >= 2 {
		sentence += fmt.Sprintf(", and %s computations a second saved", figure(saved))
	}
	return sentence + ".", well
}

func fromMemory(a answerRates) float64 {
	return a.of(tiers.FromL1) + a.of(tiers.FromAbsent) + a.of(tiers.FromStale)
}

func (d databaseStatus) down() bool { return !d.Reachable || d.Breaker != "closed" }

func loginRefused(st *status) string {
	if len(st.RefusedLogins) == 0 {
		return ""
	}
	refused := st.RefusedLogins[0]
	if refused.Sentinel {
		return fmt.Sprintf("the Sentinel at %s refuses the node's login: correct the credentials in upstream.sentinel, and reload%s", refused.Addr, failing(st.Answers))
	}
	return fmt.Sprintf("Redis at %s refuses the node's login, so no new connection can be made: correct the credentials in upstream, and reload%s",
		refused.Addr, failing(st.Answers))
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
	d, l := find(st.Databases, databaseStatus.down), worst(st.Loaders, loaderStatus.loads)
	var effect string
	switch {
	case d.Name != "":
		subject, effect = subject+", and so is database "+d.Name, "only copies in memory can answer"
	case l != nil:
		effect = fmt.Sprintf("reads fall back on memory and on SQL, where loader %s loads %s keys a second", l.Name, figure(l.Found+l.Absent))
	case len(st.Loaders) > 0:
		effect = "writes fail, and reads fall back on memory and the loaders"
	default:
		effect = "writes fail, and reads fall back on memory"
	}
	if len(st.Computed) > 0 && !st.CutOff {
		effect = "computed keys are read and written in memory; for other keys, " + effect
	}
	return subject + ": " + effect + failing(st.Answers)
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
		return fmt.Sprintf("%s, so %s can answer only from the cache%s", sentence, loaders, failing(st.Answers))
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
	return fmt.Sprintf("database %s is over its budget because of %s on loader %s: %s loads a second are refused",
		d.Name, cause, spender.Name, figure(d.Refusals))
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

func laggingNode(st *status) string {
	if m := find(st.Members, func(m memberStatus) bool { return m.Lagging }); m.Lagging {
		return fmt.Sprintf("node %s is lagging: writes no longer wait for it, and other nodes take over its keys", m.Addr)
	}
	if st.OutOfStep {
		return "this node is lagging: its reads are held back until the other nodes have taken it on"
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

// hot is the hottest key, or nil if it does not stand out.
func (st *status) hot() *hotKey {
	if len(st.Hottest) > 0 && st.Hottest[0].Share >= hotShare && st.Hottest[0].Share*st.Answers.total() >= hotReads {
		return &st.Hottest[0]
	}
	return nil
}

// loadingTraffic names a pattern of reads that would hurt the database, even while the node absorbs it.
func loadingTraffic(st *status) string {
	hot := st.hot()
	if hot != nil && hot.Share >= soleShare {
		return ""
	}
	return cmp.Or(absentFlood(st, hot), warmingUp(st), loadSurge(st))
}

func oneHotKey(st *status) string {
	hot, owner, advice := st.hot(), "a plain key", ""
	switch {
	case hot == nil:
		return ""
	case hot.Loader != "":
		owner = "of loader " + hot.Loader
	case hot.Computed != "":
		owner = "of computed pattern " + hot.Computed
		// Its leases are not counted as unfilled while new ones keep coming.
		if c := find(st.Computed, func(c computedStatus) bool { return c.Name == hot.Computed }); c.nils() >= soleShare*c.Answers.total() {
			advice = ", and nearly all get nil: if it has no value, have the application cache an empty one"
		}
	}
	return fmt.Sprintf("one hot key, %s (%s), took %s of the last ten seconds' reads%s", hot.Key, owner, percent(hot.Share, 1), advice)
}

func absentFlood(st *status, hot *hotKey) string {
	absent := func(l loaderStatus) float64 {
		rate := l.Answers.of(tiers.FromBloom) + l.absentInSQL()
		if hot == nil || hot.Loader != l.Name { // or these may all be of one key
			rate += l.Answers.of(tiers.FromAbsent)
		}
		return rate
	}
	l := worst(st.Loaders, func(l loaderStatus) float64 {
		rate := absent(l)
		return bit(rate >= floodReads && rate >= floodShare*l.Answers.total() || l.Absent >= floodLoads && l.Absent > l.Found) * rate
	})
	if l == nil {
		return ""
	}
	sentence := fmt.Sprintf("a flood of absent keys is hitting loader %s: %s a second, of which %s reach the database",
		l.Name, figure(absent(*l)), figure(l.absentInSQL()))
	if l.Filter.State == "" {
		sentence += " for want of a Bloom filter"
	}
	return sentence
}

func warmingUp(st *status) string {
	if l := find(st.Loaders, func(l loaderStatus) bool { return underWay(l.WarmUp.State) }); l.Name != "" {
		return fmt.Sprintf("the cache is cold, and loader %s is warming up at %s rows a second", l.Name, figure(l.Found))
	}
	return ""
}

func loadSurge(st *status) string {
	l := worst(st.Loaders, func(l loaderStatus) float64 {
		unusual := !l.justWarmed && l.Found >= surgeFactor*l.UsualFound
		waited := l.Answers.of(tiers.FromSQL) > surgeShare*l.Answers.total()
		return bit(l.Found >= surgeLoads && (unusual || waited)) * l.Found
	})
	if l == nil {
		return ""
	}
	return fmt.Sprintf("mass expiry or a cold cache has loader %s loading %s rows a second, where %s is usual", l.Name, figure(l.Found), figure(l.UsualFound))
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

func missingNodes(st *status) string {
	if st.MissingMembers == 0 {
		return ""
	}
	sentence := fmt.Sprintf("the cluster has lost %d of its %d nodes", st.MissingMembers, st.MissingMembers+len(st.Members))
	if len(st.Loaders) > 0 {
		sentence += ", whose share of the databases' budgets stays unused for ten minutes"
	}
	return sentence
}

func (l loaderStatus) loads() float64 { return l.Found + l.Absent + l.Failed + l.Refused }

// absentInSQL is the rate of reads that reached SQL and found no row. Other nodes
// load most of this node's keys, so it takes their loads to turn out as its own do.
func (l loaderStatus) absentInSQL() float64 {
	if l.Absent == 0 {
		return 0
	}
	return l.Absent * max(1, l.Answers.of(tiers.FromSQL)/(l.Found+l.Absent))
}

// worst is the pattern with the highest score, or nil if none is above 0.
func worst[P any](patterns []P, score func(P) float64) (found *P) {
	highest := 0.0
	for i, p := range patterns {
		if s := score(p); s > highest {
			found, highest = &patterns[i], s
		}
	}
	return found
}

func loaderNames(st *status, include func(loaderStatus) bool) string {
	var names []string
	for _, l := range st.Loaders {
		if include(l) {
			names = append(names, l.Name)
		}
	}
	return listed("loader", names)
}

// watcherNames lists the loaders and computed patterns that follow a database's changes.
func watcherNames(st *status, database string) string {
	var names []string
	for _, c := range st.Computed {
		if c.Database == database {
			names = append(names, c.Name)
		}
	}
	loaders, computed := loaderNames(st, func(l loaderStatus) bool { return l.Database == database && l.Watched }), listed("computed pattern", names)
	if loaders != "" && computed != "" {
		return loaders + " and " + computed
	}
	return loaders + computed
}

// listed is "" for no names.
func listed(kind string, names []string) string {
	switch last := len(names) - 1; last {
	case -1:
		return ""
	case 0:
		return kind + " " + names[0]
	case 1, 2:
		return kind + "s " + strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return "its " + kind + "s"
}

// failing is a closing clause if reads get errors.
func failing(a answerRates) string {
	if a.of(tiers.FromError) == 0 {
		return ""
	}
	return fmt.Sprintf(", and %s of reads fail", percent(a.of(tiers.FromError), a.total()))
}

// figure rounds a rate, and groups its digits.
func figure(rate float64) string {
	if rate > 0 && rate < 0.95 {
		return strconv.FormatFloat(max(rate, 0.1), 'f', 1, 64)
	}
	digits := strconv.FormatFloat(rate, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// percent never rounds some to none.
func percent(part, whole float64) string {
	share := 100 * part / whole
	if share > 0 && share < 1 {
		return figure(share) + "%"
	}
	return figure(math.Round(share)) + "%"
}
