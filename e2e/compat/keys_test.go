package compat_test

import (
	"fmt"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

func TestHashesInL1(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)

	c.want("HSET cart:5 colour red size L", ":2")
	c.want("HMGET cart:5 size colour", "[L red]")
	warm(c, node, "HGET cart:5 colour", "red")
	before := l1Answers(t, node)
	c.send("HGET cart:5 size", "HMGET cart:5 size none colour", "HGETALL cart:5", "HLEN cart:5", "HEXISTS cart:5 red")
	c.next("L", "[L nil red]", "[colour red size L]", ":2", ":0")
	if hits := l1Answers(t, node) - before; hits != 5 {
		t.Errorf("the copy gave %d of 5 answers", hits)
	}
	redis.Do("HSET", "cart:5", "size", "M")
	c.eventually("HGET cart:5 size", "M")

	redis.Do("EVAL", "for i = 1, 5000 do redis.call('HSET', 'many', i, i) end redis.call('HSET', 'wide', 1, 1, 2, string.rep('x', 1e6))", "0")
	fetched := redis.Calls("hgetall")
	for range 3 {
		c.want("HGET many 1", "1")
		c.want("HGET wide 1", "1")
	}
	if n := redis.Calls("hgetall") - fetched; n != 0 {
		t.Errorf("a huge hash was fetched whole %d times", n)
	}

	if hasCommand(redis, "hpexpire") { // from Redis 7.4 and Valkey 9
		redis.Do("DEBUG", "SET-ACTIVE-EXPIRE", "0") // so that no invalidation helps
		c.want("HPEXPIRE cart:5 1000 FIELDS 1 size", "[:1]")
		c.do("HGET cart:5 size")
		c.want("TTL cart:5", ":-1")
		c.eventually("HMGET cart:5 size colour", "[nil red]")
	}
}

func TestCommandsOnLoaderKeys(t *testing.T) {
	t.Parallel()
	t.Run("with an upstream", func(t *testing.T) {
		db, loaders := shop(t)
		redis, node := startPair(t, loaders)
		c := dial(t, node.Endpoint, resp.RESP2)
		checkLoaderKeys(c, db)

		c.want("GETRANGE name:20 0 2", "mug")
		c.want("HRANDFIELD row:20 -1", "[*")
		c.send("MULTI", "GET name:21", "INCR plain", "HGET row:21 name", "EXEC", "WATCH name:22", "GET name:22", "MULTI", "DEL name:22", "EXEC")
		c.next("+OK", "+QUEUED", "+QUEUED", "+QUEUED", "[mug21 :1 mug21]", "+OK", "mug22", "+OK", "+QUEUED", "[:1]")
		c.want("EVAL return(redis.call('GET',KEYS[1])) 1 name:23", "nil")
		c.want("EVAL_RO return(redis.call('GET',KEYS[1])) 1 name:23", "nil")
		c.want("EVAL return(redis.call('SET',KEYS[1],'scripted')) 1 name:1", "+OK")
		c.want("GET name:1", "scripted")
		c.send("SET a 1", "RENAME a name:24", "SET a 2", "COPY a name:25", "MULTI", "SET name:26 3", "EXEC")
		c.next("+OK", "+OK", "+OK", ":1", "+OK", "+QUEUED", "[+OK]")
		direct := dial(t, redis.Endpoint, resp.RESP2)
		for _, key := range []string{"name:1", "name:24", "name:25", "name:26"} {
			direct.wantBetween("TTL "+key, 900, 1000)
		}
		for _, edit := range lines(`HSET row:1 name x; HDEL row:1 name; SETRANGE name:1 0 x; LPUSH name:30 x; BF.ADD name:30 x`) {
			c.want(edit, "-ERR "+strings.Fields(edit)[0]+" would edit a key of loader *")
		}
		c.send("MULTI", "SET plain 5", "INCR name:1", "EXEC", "GET plain")
		c.next("+OK", "+QUEUED", "-ERR INCR would edit*", "-EXECABORT*", "1")
	})
	t.Run("with none", func(t *testing.T) {
		db, loaders := shop(t)
		c := dial(t, testbed.StartNode(t, loaders).Endpoint, resp.RESP2)
		checkLoaderKeys(c, db)
		for _, command := range lines(`LPUSH list a; HSET h f v; EVAL return 0; SUBSCRIBE a; WATCH k; CONFIG GET save; BF.ADD f a`) {
			c.want(command, "-ERR '"+strings.Fields(command)[0]+"' needs an upstream*")
		}
		c.want("SET brief 1 PX 20", "+OK")
		c.eventually("GET brief", "nil")
	})
}

func TestScriptDropsItsKeysOnANodeThatNeverReachedRedis(t *testing.T) {
	t.Parallel()
	db, loaders := shop(t)
	c := dial(t, testbed.StartNode(t, upstreamAt("redis://"+testbed.FreeAddr(t))+loaders).Endpoint, resp.RESP2)
	c.want("GET name:1", "mug1")
	db.Exec("UPDATE products SET name = 'cup'")
	c.want("EVAL return(redis.call('DEL',KEYS[1])) 1 name:1", "-LOADING*")
	c.want("GET name:1", "cup")
}

func checkLoaderKeys(c client, db *testbed.Database) {
	c.t.Helper()
	c.send("TTL name:1", "PTTL name:1", "TYPE name:1")
	c.next(":-2", ":-2", "+none")
	c.send("GET name:1", "EXISTS name:2 name:99", "MGET name:3 name:99 name:03", "STRLEN name:4", "GETEX name:5", "GETEX name:6 EX 500", "GETEX name:99 EX 5", "TYPE name:1")
	c.next("mug1", ":1", "[mug3 nil nil]", ":4", "mug5", "mug6", "nil", "+string")
	c.send("GET name:9", "TTL name:9")
	c.next("mug9")
	if ttl, _ := c.Receive().Int(); ttl < 900 {
		c.t.Fatalf("a TTL behind the key's load is %d", ttl)
	}
	c.wantBetween("TTL name:1", 900, 1000)
	c.wantBetween("TTL name:6", 400, 500)
	c.send("HGETALL row:1", "HMGET row:2 name note", "HGET row:99 name", "TYPE row:1", "GET row:3", "HGET name:7 name", "GETEX row:4", "GETEX row:4 EX 500")
	c.next("[id 1 name mug1]", "[mug2 nil]", "nil", "+hash", "-WRONGTYPE*", "-WRONGTYPE*", "-WRONGTYPE*", "-WRONGTYPE*")
	c.send("MULTI", "GET name:8", "HGET row:8 id", "EXEC")
	c.next("+OK", "+QUEUED", "+QUEUED", "[mug8 8]")

	for _, edit := range lines(`INCR name:1; APPEND name:1 x; PERSIST name:1; GETEX name:1 PERSIST`) {
		c.want(edit, "-ERR "+strings.Fields(edit)[0]+" would edit a key of loader name in place*")
	}
	for _, replace := range lines(`SET name:10 new; SET name:11 new KEEPTTL; SETNX name:12 new; MSET name:13 new other x; GETSET name:14 new; SET name:99 new NX`) {
		key := strings.Fields(replace)[1]
		c.do(replace)
		c.want("GET "+key, "new")
		c.wantBetween("TTL "+key, 900, 1000)
	}
	c.send("SET name:10 newer EX 5000", "EXPIRE name:2 300")
	c.next("+OK", ":1")
	c.wantBetween("TTL name:10", 4900, 5000)
	c.wantBetween("TTL name:2", 200, 300)

	db.Exec("UPDATE products SET name = 'cup' WHERE id IN (1, 2, 3)")
	c.send("GET name:1", "DEL name:1", "GET name:1", "GETDEL name:2", "GET name:2", "EXPIRE name:3 0", "GET name:3", "UNLINK row:1", "HGET row:1 name")
	c.next("mug1", ":1", "cup", "mug2", "cup", ":1", "cup", ":1", "cup")

	c.send("SELECT 1", "GET name:1", "INCR name:1", "SELECT 0")
	c.next("+OK", "nil", ":1", "+OK")
}

func TestSpreadTTL(t *testing.T) {
	t.Parallel()
	const spread = "spread_ttl: [{keys: \"page:*\", jitter: 50%}]\n"
	_, node := startPair(t, spread)
	for _, node := range []*testbed.Node{node, testbed.StartNode(t, spread)} {
		c := dial(t, node.Endpoint, resp.RESP2)
		for _, command := range lines(`SET %s v EX 10000; SET %s v XX px 10000000; SETEX %s 10000 v; PSETEX %s 10000000 v; EXPIRE %s 10000; PEXPIRE %s 10000000; GETEX %s EX 10000`) {
			least, most := int64(10000), int64(0)
			for range 40 {
				c.want("SET page:1 v", "+OK")
				c.do(fmt.Sprintf(command, "page:1"))
				ttl := c.wantBetween("TTL page:1", 4900, 10000)
				least, most = min(least, ttl), max(most, ttl)
			}
			if most-least < 2000 {
				t.Errorf("%s: the TTLs run only from %d to %d", command, least, most)
			}
			c.want("SET other v", "+OK")
			c.do(fmt.Sprintf(command, "other"))
			c.wantBetween("TTL other", 9900, 10000)
		}
		c.send("SET page:1 v", "TTL page:1", "SET page:1 v EX 0", "SETEX page:1 0 v", "SET page:1 v PX 1")
		c.next("+OK", ":-1", "-ERR invalid expire time in 'set' command", "-ERR invalid expire time in 'setex' command", "+OK")
	}
}
