//go:build clients

package cluster_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tiercache/e2e/clients/internal/harness"
)

// A trial takes every client through ordinary use and the faults on one side.
type trial struct {
	t        noting
	side     side
	clients  []client
	recovery time.Duration
	// harm reports what an app got wrong.
	harm func(format string, args ...any)

	apps  []*app // one for each client
	began time.Time
	table [][]string
}

func (tr *trial) run() {
	tr.began, tr.table = time.Now(), [][]string{{"Client"}}
	var seeds []string
	for _, m := range tr.side.masters() {
		seeds = append(seeds, m.Addr)
	}
	for _, c := range tr.clients { // one after another, since a crowd of starting JVMs starves the rest
		a := startApp(tr.t, c.name, c.command, seeds...)
		if _, err := a.ask("get", "first"); err != nil {
			tr.t.Fatalf("%s did not start: %v\n%s", c.name, err, harness.Tail(a.Log()))
		}
		a.limit = tr.recovery
		tr.apps, tr.table = append(tr.apps, a), append(tr.table, []string{c.name})
	}
	defer tr.report()

	tr.use("ordinary use", tr.apps)
	linger := func() { time.Sleep(time.Second) } // so that every app meets each state
	tr.fault("kill", tr.side.kill)
	tr.fault("return", tr.side.revive)
	tr.fault("rolling restart", func() { tr.side.roll(linger) })
	tr.use("use afterwards", tr.forgiving())
}

// forgiving is the apps that can use a master again after its restart.
func (tr *trial) forgiving() (apps []*app) {
	for i, a := range tr.apps {
		if !tr.clients[i].shuns {
			apps = append(apps, a)
		}
	}
	return apps
}

// column adds a stage's results to the table.
func (tr *trial) column(stage string, cell func(i int, a *app) string) {
	tr.table[0] = append(tr.table[0], stage)
	for i, a := range tr.apps {
		tr.table[i+1] = append(tr.table[i+1], cell(i, a))
	}
	tr.t.Logf("%s was over after %.0f s", stage, time.Since(tr.began).Seconds())
	if tr.t.Failed() { // more waits could use up go test's timeout, which hides the cause
		tr.t.FailNow()
	}
}

func (tr *trial) use(stage string, apps []*app) {
	tr.column(stage, func(i int, a *app) string {
		if !slices.Contains(apps, a) {
			return "-"
		}
		for _, store := range tr.side.stores() { // so that no table is shrinking, and no turn depends on the last
			store.Do("FLUSHALL")
		}
		var failed []string
		u := newUse(a, tr.side, i, len(tr.apps))
		for _, c := range checks {
			if slices.Contains(tr.clients[i].lacks, c.name) {
				continue
			}
			err := c.try(u)
			if err != nil {
				failed = append(failed, c.name)
				tr.harm("%s, %s, %s: %v", a.name, stage, c.name, err)
			}
			if errors.Is(err, errUnanswered) || a.Died() {
				break
			}
		}
		return cmp.Or(strings.Join(failed, ", "), "ok")
	})
}

func (tr *trial) fault(stage string, cause func()) {
	var all []*traffic
	subscriptions := map[*app]subscription{}
	for i, a := range tr.apps {
		name := strings.Fields(stage)[0]
		if !tr.clients[i].serial() {
			subscriptions[a] = subscribe(a, "subscribe", name)
		}
		all = append(all, startTraffic(a, name))
	}
	func() {
		defer func() { // also if the test bed gives up
			for _, traffic := range all {
				traffic.end(tr.recovery)
			}
		}()
		cause()
	}()
	var verdicts []error
	for _, traffic := range all {
		verdicts = append(verdicts, traffic.verdict(tr.side))
	}
	uneven := awaitSpread(tr.forgiving(), tr.side, tr.recovery)
	tr.column(stage, func(i int, a *app) string {
		var deaf error
		if sub, ok := subscriptions[a]; ok {
			deaf = sub.outlasts(tr.side)
		}
		if err := cmp.Or(verdicts[i], uneven[a], deaf); err != nil {
			tr.harm("%s, %s: %v\n%s", a.name, stage, err, harness.Tail(a.Log()))
			return fmt.Sprintf("%s, %.40s", all[i], err)
		}
		return all[i].String()
	})
}

func (tr *trial) report() {
	var text strings.Builder
	for _, row := range tr.table {
		fmt.Fprintf(&text, "\n| %s |", strings.Join(row, " | "))
	}
	tr.t.Log(&text)
}
