package topology_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tiercache/internal/testbed"
)

// leastACL is the rules that docs/redis.md gives, for this package's loaders.
func leastACL(t *testing.T, r *testbed.Redis) []string {
	t.Helper()
	page, err := os.ReadFile("../../docs/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile("(?s)ACL SETUSER tiercache (.*?)\n```").FindSubmatch(page)
	if found == nil {
		t.Fatal("docs/redis.md has no ACL")
	}
	rules := append(strings.Fields(strings.NewReplacer(`\`, "", "'", "").Replace(string(found[1]))), "~row:*", "~tag:*")
	if show(r.Do("COMMAND", "INFO", "HPTTL")) != "[nil]" {
		rules = append(rules, "+hpttl")
	}
	return rules
}

const asUser = ", username: tiercache, password: secret"

func setUser(t *testing.T, r *testbed.Redis, rules ...string) {
	t.Helper()
	expect(t, r, "ACL SETUSER tiercache reset "+strings.Join(rules, " "), "OK")
}

func TestLeastACL(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t, testbed.Password("admin")), openShop(t)
	config := strings.Replace(db.config(viaURL("redis://"+redis.Addr)+asUser, "password: door"), "format: hash", "format: hash, db: 2", 1)
	setUser(t, redis, leastACL(t, redis)...)
	expectCheck(t, config, true)
	if changes := redis.InfoSection("persistence")["rdb_changes_since_last_save"]; changes != "0" {
		t.Errorf("check made %s changes", changes)
	}

	node := testbed.StartNode(t, config, testbed.Password("door"))
	cache(t, node, "product:1", "product:1=0")
	expect(t, redis, "SET product:1 direct", "OK")
	await(t, node, "GET product:1", "direct")
	expect(t, node, "DEL product:1", "1")
	client := node.Dial()
	client.SendRaw("GET product:1\r\nTIERCACHE PURGE product:*\r\nSELECT 2\r\nHGET row:1 version\r\n")
	expectReplies(t, client, "product:1=0")
	if reply := client.Receive(); reply.IsError() {
		t.Fatal(reply.String())
	}
	expectReplies(t, client, "OK", "0")
	await(t, redis, "EXISTS product:1", "0")
	for _, denial := range redis.Do("ACL", "LOG").Elements() {
		if object := denial.Field("object").String(); !slices.Contains([]string{"config|get", "info", "client|list", "pubsub|shardnumsub"}, object) { // the node can do without
			t.Errorf("the node was denied %s", object)
		}
	}
	expectError(t, node, "GET other", "NOPERM")
	expectError(t, node, "INCR tiercache:n", "NOPERM")
	if strings.Contains(node.Log(), "secret") {
		t.Error("the log holds the password")
	}
}

func TestLeastACLOnCluster(t *testing.T) {
	t.Parallel()
	c, db := calmCluster(t, 2, 0), openShop(t)
	for _, r := range c.All() {
		setUser(t, r, append(leastACL(t, r), "+cluster|slots +cluster|nodes +asking +subscribe +publish")...)
	}
	config := db.config(viaCluster(c)+asUser, "password: door")
	expectCheck(t, config, true)
	node := testbed.StartNode(t, config, testbed.Password("door"))
	cache(t, node, "product:1", "product:1=0")
	beginMigration(t, c, "product:1", otherThan(c, "product:1")).moveKeys()
	expect(t, node, "DEL product:1", "1")

	expect(t, c.Masters[1], "ACL SETUSER tiercache -asking -dump", "OK")
	expectCheck(t, config, false, "+asking", "+dump")
}

func TestCheckNamesEachMissingRule(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), openShop(t)
	rules := leastACL(t, redis)
	config := strings.Replace(db.config(viaURL(redis.URL())+asUser), "format: hash", "format: hash, db: 2", 1)
	for i, rule := range rules {
		if rule[0] == '+' && rule != "+exec" || rule[0] == '~' || rule[0] == '&' { // EXEC cannot be tried without running something
			setUser(t, redis, append(rules[:i:i], rules[i+1:]...)...)
			expectCheck(t, config, false, rule)
		}
	}
	expect(t, redis, "ACL SETUSER tiercache resetpass >other", "OK")
	expectCheck(t, config, false, "WRONGPASS")
	redis.Kill()
	expectCheck(t, config, false, redis.Addr)
}

func TestDeniedTrackingMakesNoCopyFresh(t *testing.T) {
	t.Parallel()
	redis, db := testbed.StartRedis(t), openShop(t)
	setUser(t, redis, "on >secret ~* &* +@all -client|tracking")
	upstream := viaURL(redis.URL()) + asUser
	expectCheck(t, db.config(upstream), false, "upstream.tracking")
	expectCheck(t, db.config(upstream+", tracking: false"), true)

	node := testbed.StartNode(t, db.config(upstream, "password: door"), testbed.Password("door"))
	node.WaitLog("upstream.tracking")
	for _, value := range []string{"1", "2", "3"} {
		expect(t, redis, "MSET k "+value+" product:1 "+value, "OK")
		expect(t, node, "MGET k product:1", "["+value+" "+value+"]")
	}
}

func TestTLSOnBothSides(t *testing.T) {
	t.Parallel()
	certs, other, db := testbed.NewCerts(t), testbed.NewCerts(t), openShop(t)
	secured := []testbed.Option{testbed.TLS(certs), testbed.Password("secret"), testbed.Args("--tls-auth-clients", "yes")}
	toRedis := fmt.Sprintf(", password: secret, tls: {ca: %q, cert: %q, key: %q}", certs.CA, certs.Cert, certs.Key)
	toClients := fmt.Sprintf("tls: {cert: %q, key: %q}", other.Cert, other.Key)
	redis := testbed.StartRedis(t, secured...)
	for name, upstream := range map[string]func(t *testing.T) string{
		"standalone": func(*testing.T) string { return viaURL(redis.URL()) },
		"sentinel":   func(t *testing.T) string { return viaSentinel(testbed.StartSentinel(t, secured...).Addrs()...) },
		"cluster":    func(t *testing.T) string { return viaCluster(calmCluster(t, 2, 0, secured...)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := db.config(upstream(t)+toRedis, toClients)
			expectCheck(t, config, true)
			node := testbed.StartNode(t, config, testbed.TLS(other), testbed.Password("secret"))
			cache(t, node, "product:1", "product:1=0")
			large, worker := strings.Repeat("x", 2<<20), node.Dial()
			worker.Send("BLPOP", "jobs", "0")
			if node.Do("RPUSH", "jobs", large).IsError() || show(worker.Receive()) != "[jobs "+large+"]" {
				t.Error("a large job did not arrive whole")
			}
			if reply, err := testbed.At(t, node.Addr).Try("PING"); err == nil {
				t.Errorf("a client without TLS got %q", reply)
			}
			expectError(t, testbed.At(t, node.Addr, testbed.TLS(other)), "GET product:1", "NOAUTH")
		})
	}
	t.Run("an unknown authority is refused", func(t *testing.T) {
		config := db.config(viaURL(redis.URL()) + strings.Replace(toRedis, certs.CA, other.CA, 1))
		expectCheck(t, config, false, "certificate")
		node := testbed.StartNode(t, config, testbed.Password("secret"))
		node.WaitLog("certificate")
		expectError(t, node, "SET k v", "LOADING")
	})
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	redis, db := testbed.StartRedis(t, testbed.Args("--unixsocket", socket)), openShop(t)
	config := db.config(viaURL("unix://" + socket))
	expectCheck(t, config, true)
	node := testbed.StartNode(t, config)
	cache(t, node, "product:1", "product:1=0")
	expect(t, redis, "SET product:1 direct", "OK")
	await(t, node, "GET product:1", "direct")
	if got, want := node.Do("HELLO").Field("version").String(), redis.InfoSection("server")["redis_version"]; got != want {
		t.Errorf("HELLO gives version %s, want %s", got, want)
	}
}

func TestReadOnlyReplica(t *testing.T) {
	t.Parallel()
	master, db := testbed.StartRedis(t), openShop(t)
	config := db.config(viaURL(testbed.StartReplica(t, master).URL()))
	expectCheck(t, config, true, "read-only replica")
	node := testbed.StartNode(t, config)
	for _, value := range []string{"1", "2"} {
		expect(t, master, "SET k "+value, "OK")
		await(t, node, "GET k", value)
		cache(t, node, "k", value)
	}
	expectError(t, node, "SET k 3", "READONLY")
	for range 3 {
		expect(t, node, "GET product:1", "product:1=0")
	}
	if loads := node.Info()["tiercache_loads"]; loads != "1" {
		t.Errorf("the row was loaded %s times", loads)
	}
}

func TestNodeWithoutThePasswordThatRedisDemandsServesNothing(t *testing.T) {
	t.Parallel()
	db, cluster, alone := openShop(t), calmCluster(t, 1, 0), testbed.StartRedis(t)
	for upstream, redis := range map[string]*testbed.Redis{viaURL(alone.URL()): alone, viaCluster(cluster): cluster.Masters[0]} {
		early, owner := testbed.StartNode(t, db.config(upstream)), redis.Dial()
		cache(t, early, "product:1", "product:1=0")
		client := early.Dial()
		client.SendRaw("GET product:1\r\n")
		expectReplies(t, client, "product:1=0")

		owner.Do("CONFIG", "SET", "requirepass", "secret")
		owner.Do("CLIENT", "KILL", "TYPE", "normal")
		testbed.Eventually(t, "a connected client is shut out", func() bool { return client.Do("GET", "product:1").Code() == "NOAUTH" })
		late := testbed.StartNode(t, db.config(upstream))
		for _, node := range []*testbed.Node{early, late} {
			stranger := node.Dial()
			stranger.SendRaw("AUTH default guess\r\nHELLO 3 AUTH default guess\r\nRESET\r\nGET product:2\r\n")
			for _, want := range []string{"WRONGPASS", "WRONGPASS", "RESET", "upstream.password"} {
				if got := stranger.Receive().String(); !strings.Contains(got, want) {
					t.Fatalf("got %q, want %s", got, want)
				}
			}
		}

		owner.Do("CONFIG", "SET", "requirepass", "")
		testbed.Eventually(t, "it is let back in", func() bool { return client.Do("GET", "product:1").String() == "product:1=0" })
		await(t, late, "GET product:2", "product:2=0")
	}
}
