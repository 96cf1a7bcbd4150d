package admin

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"tiercache/internal/testbed"
)

func TestDashboardRefusesAnotherHostName(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, "")
	for path, want := range map[string]int{"/": http.StatusForbidden, "/api/status": http.StatusForbidden, "/metrics": http.StatusOK} {
		request, _ := http.NewRequest(http.MethodGet, "http://"+node.Admin+path, nil)
		request.Host = "other.example"
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		reply.Body.Close()
		equal(t, path, reply.StatusCode, want)
	}
}

func TestSentenceNamesTheTraffic(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf("databases: {shop: {url: %q, timeout: 10s}}\nloaders:%s", stock(testbed.SQLite(t)).URL, productLoader) +
		`  list: {key: "list:<id:int>", format: rows, query: "SELECT name FROM products WHERE id = :id"}`
	for want, traffic := range map[string]func(*testbed.Conn){
		"A flood of absent keys is hitting loader product": flood("product:"),
		"A flood of absent keys is hitting loader list":    flood("list:"),
		"A flood of keys that just miss loader product":    flood("product:0"),
		"One hot key, product:7 (of loader product)":       func(c *testbed.Conn) { c.Do(strings.Fields("MGET" + strings.Repeat(" product:7", 500))...) },
		"Mass expiry or a cold cache has loader product":   func(c *testbed.Conn) { c.Do("FLUSHALL"); mget(c, 1, products) },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			node := testbed.StartNode(t, config)
			conn := node.Dial()
			waitDiagnosis(t, node.Admin, want, func() { traffic(conn) })
		})
	}
}

// flood reads new keys with a prefix, whose ids have no row.
func flood(prefix string) func(*testbed.Conn) {
	id := products
	return func(c *testbed.Conn) {
		args := []string{"MGET"}
		for range 200 {
			id++
			args = append(args, fmt.Sprint(prefix, id))
		}
		c.Do(args...)
	}
}

func TestSentenceNamesWhatClientsGet(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, shopConfig(redis, stock(testbed.SQLite(t)))+"limits: {max_clients: 5, client_load_rate: 40}")
	node.WaitInfo("tiercache_upstream", "up")
	conn, absent := node.Dial(), flood("product:")

	// What libraries expect is no failure, and a script's code is no label.
	conn.Do("CLIENT", "MAINT_NOTIFICATIONS", "on")
	conn.Do("CLUSTER", "SLOTS")
	conn.Do("EVALSHA", strings.Repeat("0", 40), "0")
	conn.Do("EVAL", "return redis.error_reply('MADEUP code')", "0")
	_, metrics := get(t, node.Admin, "/metrics")
	contains(t, metrics, `commands_failed_total{code="ERR"} 0`+"\n", `commands_failed_total{code="other"} 1`+"\n")

	for _, command := range []string{"SET text x", "MULTI", "GET text", "LPOP text", "EXEC"} {
		conn.Do(strings.Fields(command)...)
	}
	_, metrics = get(t, node.Admin, "/metrics")
	contains(t, metrics, `commands_failed_total{code="WRONGTYPE"} 1`+"\n")

	waitDiagnosis(t, node.Admin, "with OVERLOADED: loads are past", func() { absent(conn) })
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	waitDiagnosis(t, node.Admin, "with OOM: Redis is full", func() { conn.Do("SET", "k", "v") })
	for range 5 {
		testbed.Dial(t, node.Addr)
	}
	waitDiagnosis(t, node.Admin, "limit of 5 clients", nil)
}

func TestSentenceNamesClientsThatTimeOut(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, `computed: {pages: {key: "page:<name:text>", holders: 1, lease: 1m, wait: 1m}}`)
	node.Dial().Do("GET", "page:slow")
	waitDiagnosis(t, node.Admin, "clients hang up before a slow reply", func() {
		reader := node.Dial()
		defer reader.Close()
		reader.Send("GET", "page:slow")
		if reply, err := reader.TryReceive(200 * time.Millisecond); err == nil {
			t.Fatalf("the reader got %q", reply)
		}
	})
}

func TestForwardedReadsAreCountedAndListed(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 5s}\nl1: {exclude: [\"x:*\"]}", testbed.StartRedis(t).URL()))
	node.WaitInfo("tiercache_upstream", "up")
	conn := node.Dial()
	conn.Do("ZADD", "x:board", "-1", "a")
	conn.Do("HELLO", "3")
	waitDiagnosis(t, node.Admin, "One hot key, x:board (a plain key)", func() {
		for range 200 {
			conn.Send("ZRANGE", "x:board", "0", "-1", "WITHSCORES")
		}
		for range 200 {
			conn.Receive()
		}
	})
}

func TestSentenceNamesAnIdleDatabaseThatHasStopped(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	proxy := testbed.StartProxy(t, db.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("databases: {shop: {url: %q, timeout: 10s}}\nloaders:%s", db.URLAt(proxy.Addr), productLoader))
	equal(t, "a load", node.Do("GET", "product:1").String(), "name-1")
	proxy.Cut()
	waitDiagnosis(t, node.Admin, "Database shop is down", nil)
	proxy.Heal()
	waitDiagnosis(t, node.Admin, "All is well", nil)
}

func TestIdleDatabaseIsTriedWithinItsBudget(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	proxy := testbed.StartProxy(t, db.Addr)
	atStart := proxy.HoldOn(testbed.ToServer, "-- ping")
	node := testbed.StartNode(t, fmt.Sprintf("databases: {shop: {url: %q, timeout: 10s}}\nloaders:%s", db.URLAt(proxy.Addr), productLoader))
	atStart.Wait()
	atStart.Release()
	connections := func() int {
		return db.Int("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tiercache'")
	}
	equal(t, "a load", node.Do("GET", "product:1").String(), "name-1")
	testbed.Eventually(t, "only the load's connection is left", func() bool { return connections() == 1 })

	ping := proxy.HoldOn(testbed.ToServer, "-- ping")
	testbed.Eventually(t, "a try", func() bool { get(t, node.Admin, "/api/status"); return ping.Caught() })
	equal(t, "the node's connections", connections(), 1)
}

func TestPeersVerdictNamesNoKey(t *testing.T) {
	t.Parallel()
	config := fmt.Sprintf("upstream: {url: %q, timeout: 5s}", testbed.StartRedis(t).URL())
	open := testbed.StartCluster(t, 1, config)
	conn := testbed.Join(t, open, config+"\npassword: secret", testbed.Password("secret")).Dial()
	waitDiagnosis(t, open[0].Admin, "says: One hot key, which", func() { conn.Do(strings.Fields("MGET" + strings.Repeat(" private-key", 500))...) })
	_, status := get(t, open[0].Admin, "/api/status")
	lacks(t, status, "hot key, private-key")
}

func TestSentenceNamesARedisThatWantsAPassword(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	node := testbed.StartNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 5s}", redis.URL()))
	node.WaitInfo("tiercache_upstream", "up")
	conn, operator := node.Dial(), redis.Dial()
	conn.Do("SET", "private-key", "v")
	testbed.Eventually(t, "the key is listed", func() bool {
		conn.Do("GET", "private-key")
		_, status := get(t, node.Admin, "/api/status")
		return strings.Contains(status, "private-key")
	})
	operator.Do("CONFIG", "SET", "requirepass", "secret")
	operator.Do("CLIENT", "KILL", "USER", "default")
	waitDiagnosis(t, node.Admin, "Redis demands a password and the node has none", nil)
	_, status := get(t, node.Admin, "/api/status?biggest")
	lacks(t, status, "private-key")
	equal(t, "a question", post(t, node.Admin, "same-origin", `{"key":"k"}`), http.StatusForbidden)
}

func TestSentenceNamesTheDatabase(t *testing.T) {
	t.Parallel()
	db := stock(testbed.Postgres(t))
	proxy := testbed.StartProxy(t, db.Addr)
	node := testbed.StartNode(t, fmt.Sprintf("databases: {shop: {url: %q, timeout: 500ms, max_qps: 10}}\nloaders:%s", db.URLAt(proxy.Addr), productLoader))
	conn := node.Dial()
	waitDiagnosis(t, node.Admin, "Database shop is over its budget", func() { mget(conn, 1, products) })
	proxy.Cut()
	waitDiagnosis(t, node.Admin, "Database shop is down", func() { mget(conn, products+1, 1) })
}

func TestSentenceNamesTheChangeStream(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, shopConfig(testbed.StartRedis(t), stock(testbed.Postgres(t)))+"    watch: [{table: products, params: {id: id}}]\n")
	waitDiagnosis(t, node.Admin, "The change stream of database shop is down (there is no publication named tiercache), so loader product", nil)
}

func TestSentenceNamesARegionThatIsCutOff(t *testing.T) {
	t.Parallel()
	node := testbed.StartNode(t, `computed: {pages: {key: "page:<name:text>", settle: 0s}}`+"\nregions: {us: {addrs: ["+testbed.FreeAddr(t)+"]}}")
	node.Do("DEL", "page:a", "page:b")
	waitDiagnosis(t, node.Admin, "Region us is cut off (it cannot be reached), so it may serve old values: its backlog is 2", nil)
}

func TestSentenceNamesANodeThatFreezesAndIsLost(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartCluster(t, 2, fmt.Sprintf("upstream: {url: %q}", testbed.StartRedis(t).URL()))
	nodes[1].Freeze()
	waitDiagnosis(t, nodes[0].Admin, nodes[1].ClusterAddr, nil) // silent, lagging or lost, by the time of the look
	nodes[1].Kill()
	waitDiagnosis(t, nodes[0].Admin, "The cluster has lost 1 of its 2 nodes ("+nodes[1].ClusterAddr+")", nil)
}
