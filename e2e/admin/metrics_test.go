package admin

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

const (
	alertRules       = "../../deploy/prometheus/alerts.yml"
	grafanaDashboard = "../../deploy/grafana/tiercache.json"
	manual           = "../../docs/monitoring.md"
)

func TestMetrics(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), stock(testbed.Postgres(t))
	db.Exec("CREATE PUBLICATION tiercache FOR TABLE products")
	node := testbed.StartNode(t, shopConfig(redis, db)+`    bloom: {keys: SELECT id FROM products, verify_rate: 0}
    warm: {keys: SELECT id FROM products WHERE id = 1}
    watch: [{table: products, params: {id: id}}]
    settle: 0s
  audited: {key: "audited:<id:int>", query: "SELECT name FROM products WHERE id = :id", settle: 0s, audit_rate: 1}
computed: {pages: {key: "page:<name:text>", settle: 0s}}
regions: {us: {addrs: [`+testbed.FreeAddr(t)+`]}}
`)
	node.WaitInfo("tiercache_upstream", "up")
	waitReady(t, node)
	node.WaitInfo("tiercache_pending_purges", "0")
	redis.Do("SET", "private-key", "private-value")

	// The stream's first purge has the filter rebuilt, and keys pass meanwhile.
	var metrics string
	scraped := func(sample string) bool {
		_, metrics = get(t, node.Admin, "/metrics")
		return strings.Contains(metrics, sample+"\n")
	}
	testbed.Eventually(t, "the filter", func() bool { return scraped(`tiercache_bloom_state{loader="product",state="active"} 1`) })
	conn := node.Dial()
	hit := regexp.MustCompile(`tiercache_answers_total\{loader="product",source="l1"\} [1-9]`)
	testbed.Eventually(t, "a hit, once Redis reports on the prefix", func() bool {
		conn.Do("GET", "product:2")
		_, metrics = get(t, node.Admin, "/metrics")
		return hit.MatchString(metrics)
	})
	for _, key := range []string{"product:99999", "page:private-key", "private-key"} {
		conn.Do("GET", key)
	}
	testbed.Eventually(t, "the last answer", func() bool { return scraped(`tiercache_answers_total{loader="",source="redis"} 1`) })
	contains(t, metrics,
		`tiercache_answers_total{loader="product",source="sql"} 1`+"\n",
		`tiercache_answers_total{loader="product",source="bloom"} 1`+"\n",
		`tiercache_miss_duration_seconds_bucket{source="sql",le="+Inf"} 1`+"\n",
		`tiercache_redis_up{addr="`+redis.Addr+`",db="0"} 1`,
		`tiercache_database_slots{database="shop"} 20`,
		`tiercache_database_breaker_state{database="shop",state="closed"} 1`,
		`tiercache_watch_up{database="shop"} 1`,
		`tiercache_answers_total{loader="pages",source="lease"} 1`+"\n",
		`tiercache_computed_leases_total{pattern="pages"} 1`+"\n",
		`tiercache_region_up{region="us"} 0`,
		"tiercache_members 1",
	)
	lacks(t, metrics, "private-", "product:2")
	if output, code := run(t, metrics, "promtool", "check", "metrics"); code != 0 {
		t.Errorf("promtool: %s", output)
	}

	for _, file := range []string{alertRules, grafanaDashboard} {
		for _, use := range regexp.MustCompile(`(tiercache_\w+)(?:\{(.*?)\})?`).FindAllStringSubmatch(readFile(t, file), -1) {
			sample := regexp.MustCompile(`(?m)^` + use[1] + `[{ ].*`).FindString(metrics)
			if sample == "" {
				t.Errorf("%s names %s, which a node does not have", file, use[1])
			}
			for _, label := range regexp.MustCompile(`(\w+)[=!]`).FindAllStringSubmatch(use[2], -1) {
				if name := label[1]; name != "job" && name != "instance" && !strings.Contains(sample, name+"=") {
					t.Errorf("%s selects by %s, which is not in %s", file, name, sample)
				}
			}
		}
	}

	var names []string
	for _, found := range regexp.MustCompile(`(?m)^# TYPE tiercache_(\w+)|alert: (\w+)`).FindAllStringSubmatch(metrics+readFile(t, alertRules), -1) {
		names = append(names, found[1]+found[2])
	}
	for field := range node.Info() {
		names = append(names, regexp.MustCompile(`_(shop|us)$`).ReplaceAllString(strings.TrimPrefix(field, "tiercache_"), "_NAME"))
	}
	for _, name := range names {
		if !strings.Contains(readFile(t, manual), "`"+name+"`") {
			t.Errorf("%s does not describe %s", manual, name)
		}
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	tests := strings.Replace(alertRules, ".yml", "_test.yml", 1)
	for _, args := range [][]string{{"promtool", "check", "rules", alertRules}, {"promtool", "test", "rules", tests}} {
		if output, code := run(t, "", args...); code != 0 {
			t.Errorf("%s: %s", args, output)
		}
	}
}

func TestGrafanaQueriesAreValid(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readFile(t, grafanaDashboard)), &dashboard); err != nil {
		t.Fatal(err)
	}
	rules := "groups:\n- name: panels\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: panel\n    expr: '" + strings.ReplaceAll(target.Expr, "$__rate_interval", "1m") + "'\n"
		}
	}
	contains(t, rules, "tiercache_answers_total")
	if output, code := run(t, "", "promtool", "check", "rules", "--lint=none", configFile(t, rules)); code != 0 {
		t.Error(output)
	}
}

func TestProbesAndProfiles(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	lock, err := db.DB.Begin()
	if err == nil {
		_, err = lock.Exec("LOCK TABLE products")
	}
	if err != nil {
		t.Fatal(err)
	}
	node := testbed.StartNode(t, shopConfig(testbed.StartRedis(t), db)+"    warm: {keys: SELECT id FROM products}\n")
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable, "/debug/pprof/": http.StatusNotFound} {
		code, _ := get(t, node.Admin, path)
		equal(t, "while the warm-up waits, "+path, code, want)
	}
	if err := lock.Rollback(); err != nil {
		t.Fatal(err)
	}
	waitReady(t, node)

	profiled := testbed.StartNode(t, "", testbed.Env("TIERCACHE_PPROF=1"))
	_, profile := get(t, profiled.Admin, "/debug/pprof/goroutine?debug=1")
	contains(t, profile, "goroutine profile")
}
