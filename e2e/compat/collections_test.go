package compat_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

const collectionLoaders = `
databases:
  shop: {url: %q, timeout: 10s}
loaders:
  set: {key: "S:<id:int>", format: set, query: "SELECT member FROM items WHERE id = :id ORDER BY n", ttl: 1h}
  list: {key: "L:<id:int>", format: list, query: "SELECT member FROM items WHERE id = :id ORDER BY n", ttl: 1h}
  zset: {key: "Z:<id:int>", format: zset, query: "SELECT member, score FROM items WHERE id = :id ORDER BY n", ttl: 1h}
  map: {key: "H:<id:int>", format: map, query: "SELECT member, n FROM items WHERE id = :id ORDER BY n", ttl: 1h}
`

// collections has the same ones in a database and in a bare Redis. Key 0 is empty, and the last is large.
func collections(t *testing.T) (config string, bare *testbed.Redis) {
	db, bare := testbed.SQLite(t), testbed.StartRedis(t)
	g := generator{Rand: rand.New(rand.NewPCG(*seed, 0))}
	scores := []float64{0, 1, 1, 2, -2, 0.1, 2.5, 1e15, 1e17, 1e21, 1.5e300, 1e-5, 1.25e-7, 123456.789012, 0.000123456789, 1767225600.123}
	var rows []string
	direct := dial(t, bare.Endpoint, resp.RESP2)
	for id, size := range []int{0, 1, 3, 20, 100, 2500} {
		for range size {
			member, score := pick(g, []string{"a", "b", "c", fmt.Sprint(g.IntN(size))}), pick(g, scores)
			if size > 100 {
				member, score = fmt.Sprint(len(rows)), math.Round(g.NormFloat64()*1e6)/1e3
			}
			text := strconv.FormatFloat(score, 'g', -1, 64)
			rows = append(rows, fmt.Sprintf("(%d, %d, '%s', %s)", len(rows), id, member, text))
			direct.send(fmt.Sprintf("SADD S:%d %s", id, member), fmt.Sprintf("RPUSH L:%d %s", id, member),
				fmt.Sprintf("ZADD Z:%d %s %s", id, text, member), fmt.Sprintf("HSET H:%d %s %d", id, member, len(rows)-1))
			direct.next(":*", ":*", ":*", ":*")
		}
	}
	db.Exec("CREATE TABLE items (n integer, id integer, member text, score real); INSERT INTO items VALUES " + strings.Join(rows, ", "))
	return fmt.Sprintf(collectionLoaders, db.URL), bare
}

// rowReads are those that a loader's rows answer.
var rowReads = lines(`SCARD K; SISMEMBER K F|N; SMISMEMBER K F N x; SMEMBERS K; LLEN K; LINDEX K I; LRANGE K I I; HGET K F|N; HMGET K F N; HLEN K; HEXISTS K F
	ZCARD K; ZSCORE K F|N; ZMSCORE K F N; ZRANK|ZREVRANK K F|N; ZCOUNT K B B; ZRANGE|ZREVRANGE K I I; ZRANGE|ZREVRANGE K I I WITHSCORES; ZRANGE K I I REV withscores
	ZRANGEBYSCORE|ZREVRANGEBYSCORE K B B; ZRANGEBYSCORE|ZREVRANGEBYSCORE K B B WITHSCORES LIMIT 0|1|3 I; ZRANGE K B B BYSCORE; ZRANGE K B B REV BYSCORE LIMIT 0|2 I`)

func compareRows(t *testing.T, bare *testbed.Redis, node *testbed.Node, templates []string) {
	t.Helper()
	for _, proto := range []resp.Protocol{resp.RESP2, resp.RESP3} {
		g, w := generator{Rand: rand.New(rand.NewPCG(*seed, uint64(proto)))}, dialTwin(t, bare, node, proto)
		for range *pipelines {
			args := g.fill(pick(g, templates))
			if args[1] = args[0][:1] + ":" + args[1][len("key"):]; args[0] != "SMEMBERS" {
				w.compare(args)
				continue
			}
			got, want := w.node.Do(args...), w.redis.Do(args...)
			sorted := func(set resp.Value) string {
				return fmt.Sprint(set.Kind(), slices.SortedFunc(slices.Values(set.Elements()), func(a, b resp.Value) int { return bytes.Compare(a, b) }))
			}
			if sorted(got) != sorted(want) {
				t.Fatalf("%s: got %.200q, want %.200q", args, got, want)
			}
		}
	}
}

func TestLoadedCollectionsGetRedisReplies(t *testing.T) {
	t.Parallel()
	config, bare := collections(t)
	redis := testbed.StartRedis(t)
	nodes := testbed.StartCluster(t, 2, upstreamAt(redis.URL())+config)
	for _, node := range nodes {
		testbed.Eventually(t, "the node knows Redis's commands", func() bool { return !node.Do("TIME").IsError() })
	}
	others := lines(`LPOS K F; LINDEX K x; ZRANGE K - + BYLEX LIMIT 0 0; ZRANGE K 0 1 LIMIT 0 1; ZRANGEBYSCORE K x|0x1|nan|( 1; ZRANGEBYSCORE K B B LIMIT -1 1; ZRANK K F WITHSCORE`)
	compareRows(t, bare, nodes[0], slices.Concat(rowReads, others))
	compareRows(t, bare, nodes[1], rowReads)
	for _, read := range lines("TYPE S:5; TYPE H:5; SCARD S:5; HLEN H:5; LRANGE L:5 0 -1; ZRANGE Z:5 0 -1 WITHSCORES; EXISTS S:0 L:0 Z:0 H:0") {
		if args := strings.Fields(read); !bytes.Equal(redis.Do(args...), bare.Do(args...)) {
			t.Errorf("Redis answers %s with %.200q", read, redis.Do(args...))
		}
	}
	w := dialTwin(t, bare, nodes[0], resp.RESP3)
	for _, command := range lines("GET S:3; LLEN Z:3; HGET L:3 a; TYPE Z:3; HGETALL H:4; MULTI; SCARD S:3; ZRANGE Z:3 0 1; EXEC; SINTERCARD 2 S:3 S:4") {
		w.compare(strings.Fields(command))
	}
	w.node.want("SADD S:1 x", "-ERR SADD would edit*")

	redis.Kill()
	for _, node := range nodes {
		node.WaitInfo("tiercache_upstream", "down")
	}
	for range 2 { // from the copies, and then from SQL
		compareRows(t, bare, nodes[0], rowReads)
		compareRows(t, bare, nodes[1], rowReads)
		nodes[0].Do("TIERCACHE", "PURGE", "*")
	}
	w.node.want("LPOS L:3 a", "-LOADING*")
}

func TestSortAndStoreLoadTheirSources(t *testing.T) {
	t.Parallel()
	config, bare := collections(t)
	_, node := startPair(t, config)
	w := dialTwin(t, bare, node, resp.RESP2)
	for _, command := range lines(`SORT L:3 ALPHA; SORT L:4 ALPHA STORE out; SUNIONSTORE out S:1 S:4; SDIFFSTORE out out S:3; ZRANGESTORE out Z:4 0 1
		MULTI; ZINTERSTORE out 2 Z:2 Z:3; EXEC; SUNIONSTORE S:2 S:2 S:5`) {
		w.compare(strings.Fields(command))
	}
}

func TestNodeWithNoUpstreamAnswersFromRows(t *testing.T) {
	t.Parallel()
	config, bare := collections(t)
	node := testbed.StartNode(t, config)
	// It cannot know how this Redis would write a score.
	compareRows(t, bare, node, slices.DeleteFunc(slices.Clone(rowReads), func(read string) bool {
		return strings.Contains(read, "SCORE K F") || strings.Contains(strings.ToUpper(read), "WITHSCORES")
	}))
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("EXPIRE L:2 100", ":1")
	c.want("LLEN L:2", ":3")
}

// sessions has a loader whose values end. Its TTL is the given one, and its stale copies would last an hour.
func sessions(t *testing.T, ttl string) (*testbed.Database, *testbed.Redis, []client) {
	db, redis := testbed.SQLite(t), testbed.StartRedis(t)
	db.Exec("CREATE TABLE sessions (id integer, name text, ends real)")
	var clients []client
	for _, node := range testbed.StartCluster(t, 2, upstreamAt(redis.URL())+fmt.Sprintf(`
databases: {shop: {url: %q}}
loaders:
  session: {key: "session:<id:int>", format: value, query: "SELECT name, ends FROM sessions WHERE id = :id", expires: ends, ttl: %s, stale_if_error: 1h}
  offers: {key: "offers:<id:int>", format: list, query: "SELECT name, ends FROM sessions WHERE :id > 0 ORDER BY id", expires: ends, ttl: %[2]s}
`, db.URL, ttl)) {
		node.WaitInfo("tiercache_upstream", "up")
		clients = append(clients, dial(t, node.Endpoint, resp.RESP2))
	}
	return db, redis, clients
}

// readUntilItEnds fails if a read that began after the end gives the value.
func readUntilItEnds(t *testing.T, clients []client, end time.Time, read, value, after string) {
	t.Helper()
	testbed.Eventually(t, read+" ends", func() bool {
		over := time.Now().After(end)
		for _, c := range clients {
			if got := show(c.do(read)); !matches(got, after) && (over || got != value) {
				t.Fatalf("%s gave %q, %v after its end", read, got, time.Since(end))
			}
		}
		return over
	})
}

func addSession(db *testbed.Database, id int, life time.Duration) time.Time {
	end := time.Now().Add(life).Truncate(time.Second)
	db.Exec(fmt.Sprintf("INSERT INTO sessions VALUES (%d, 'user%[1]d', %d)", id, end.Unix()))
	return end
}

func TestValueEndsInEveryTier(t *testing.T) {
	t.Parallel()
	db, redis, clients := sessions(t, "1h")
	addSession(db, 2, 24*time.Hour)
	end := addSession(db, 1, 3*time.Second)
	c := clients[0]
	c.want("GET session:1", "user1")
	c.want("LRANGE offers:1 0 -1", "[user1 user2]")
	c.want("EXPIRE session:1 1000", ":0")
	c.want("EXPIRE session:1 1000 GT", ":0")
	c.want("EXPIREAT session:1 9999999999 XX", ":0")
	c.want("GETEX session:1 EX 1000", "user1")
	readUntilItEnds(t, clients, end, "GET session:1", "user1", "nil")
	readUntilItEnds(t, clients, end, "LRANGE offers:1 0 -1", "[user1 user2]", "[user2]")
	dial(t, redis.Endpoint, resp.RESP2).want("EXISTS session:1", ":0")
	c.want("GET session:2", "user2")
	c.want("EXPIRE session:2 10", ":1")

	redis.Kill()
	end = addSession(db, 3, 2*time.Second)
	readUntilItEnds(t, clients, end, "GET session:3", "user3", "nil")
}

func TestEndOfOneValueIsNotTakenForTheNextOnes(t *testing.T) {
	t.Parallel()
	db, redis := testbed.SQLite(t), testbed.StartRedis(t)
	db.Exec("CREATE TABLE sessions (id integer, name text, ends real)")
	addSession(db, 1, time.Hour)
	c := dial(t, startNode(t, fmt.Sprintf(`
upstream: {url: %q, tracking: false, timeout: 10s, dead_after: 20s}
l1: {max_age: 100ms}
databases: {shop: {url: %q}}
loaders:
  session: {key: "session:<id:int>", format: value, query: "SELECT name, ends FROM sessions WHERE id = :id", expires: ends, stale_if_error: 1h}
`, redis.URL(), db.URL)).Endpoint, resp.RESP2)
	c.want("GET session:1", "user1")
	db.Exec("DROP TABLE sessions")
	redis.Do("SET", "session:1", "reloaded", "PX", "2000") // as by a node outside the cluster
	end := time.Now().Add(2 * time.Second)
	c.eventually("GET session:1", "reloaded")
	readUntilItEnds(t, []client{c}, end.Add(time.Millisecond), "GET session:1", "reloaded", "-LOADFAILED*")
}

func TestStaleFallbackStopsAtTheEnd(t *testing.T) {
	t.Parallel()
	db, redis, clients := sessions(t, "500ms, refresh_ahead: false")
	addSession(db, 2, 24*time.Hour)
	end := addSession(db, 1, 3*time.Second)
	c := clients[0]
	c.want("MGET session:1 session:2", "[user1 user2]")
	db.Exec("DROP TABLE sessions")
	dial(t, redis.Endpoint, resp.RESP2).eventually("EXISTS session:1 session:2", ":0")
	readUntilItEnds(t, clients[:1], end, "GET session:1", "user1", "-LOADFAILED*")
	c.want("GET session:2", "user2")
}
