package compat_test

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"tiercache/internal/resp"
	"tiercache/internal/testbed"
)

var jsonModule = flag.String("json-module", "", "a JSON module for Redis, to prove its commands too")

// A proof is a key's content, some reads of it, and writes that each change a reply.
type proof struct{ setUp, reads, writes string }

var proofs = []proof{
	{"RPUSH k a b c b", "LLEN k; LINDEX k 0; LRANGE k 0 -1; LPOS k b COUNT 0", `LPUSH k b; RPOP k; LSET k 0 x; LREM k 0 b; LTRIM k 1 2
		LINSERT k BEFORE a x; LMOVE k other LEFT LEFT; BLPOP k 0; LMPOP 1 k LEFT; SORT other STORE k`},
	{"SADD k 1 2 3", "SCARD k; SISMEMBER k 1; SMISMEMBER k 1 4; SMEMBERS k", "SADD k 4; SREM k 1; SPOP k; SMOVE k other 1; SINTERSTORE k k other"},
	{"ZADD k 1 a 1 b 1 c", `ZCARD k; ZSCORE k a; ZMSCORE k a d; ZRANK k b; ZREVRANK k b; ZCOUNT k 1 1; ZLEXCOUNT k - +; ZRANGE k 0 -1 WITHSCORES
		ZREVRANGE k 0 -1; ZRANGEBYSCORE k 1 1; ZREVRANGEBYSCORE k 1 1; ZRANGEBYLEX k - +; ZREVRANGEBYLEX k + -`,
		"ZADD k 1 d; ZINCRBY k 0.1 a; ZREM k a; ZPOPMAX k; BZPOPMIN k 0; ZREMRANGEBYRANK k 0 0; ZREMRANGEBYSCORE k 1 1; ZRANGESTORE k k 0 0"},
	{"SET k abc", "GETRANGE k 0 -1; SUBSTR k 0 -1; GETBIT k 7; BITCOUNT k; BITPOS k 1; BITFIELD_RO k GET u8 0",
		"SETBIT k 7 0; SETBIT k 99 0; SETRANGE k 0 x; APPEND k x; BITFIELD k SET u8 0 1; BITOP NOT k k; SET k x"},
	{"GEOADD k 13.36 38.11 a 15.08 37.50 b", `GEODIST k a b; GEOHASH k a; GEOPOS k a; GEOSEARCH k FROMLONLAT 15 37 BYRADIUS 500 km ASC WITHDIST
		GEORADIUS_RO k 15 37 500 km ASC; GEORADIUSBYMEMBER_RO k b 500 km ASC`, "GEOADD k 14 37 a; ZREM k a; GEOSEARCHSTORE k k FROMMEMBER b BYRADIUS 1 km"},
	{"XADD k 1 f v; XADD k 2 f v", "XLEN k; XRANGE k - +; XREVRANGE k + - COUNT 1", "XADD k 3 f v; XDEL k 2; XTRIM k MAXLEN 1"},
	{"HSET k f v" + manyFields, "HGET k f; HMGET k f g; HEXISTS k f; HSTRLEN k f", "HSET k f longer; HDEL k f; HINCRBY k g 1"},
	{`JSON.SET k $ {"a":[1],"s":"x"}`, "JSON.GET k; JSON.TYPE k $.s; JSON.STRLEN k $.s; JSON.ARRLEN k $.a; JSON.ARRINDEX k $.a 1; JSON.OBJLEN k; JSON.OBJKEYS k",
		`JSON.SET k $.s 1; JSON.DEL k $.a; JSON.ARRAPPEND k $.a 2; JSON.ARRPOP k $.a; JSON.STRAPPEND k $.s "y"; JSON.NUMINCRBY k $.a[0] 1; JSON.CLEAR k $.a`},
}

// manyFields makes a hash too large to fetch.
var manyFields = func() (pairs string) {
	for i := range 300 {
		pairs += fmt.Sprintf(" field%d v", i)
	}
	return pairs
}()

func TestEveryKeptReplyHasAProof(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	listed := regexp.MustCompile(`generated: kept -->\n(.*)`).FindSubmatch(page)
	for name := range strings.SplitSeq(string(listed[1]), ", ") {
		if name = strings.Trim(name, "`"); !regexp.MustCompile(`\s` + name + ` k`).MatchString(fmt.Sprint(proofs)) {
			t.Errorf("%s has none", name)
		}
	}
}

func TestEachKeptReplyEndsWithAWriteStraightToRedis(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	if *jsonModule != "" {
		redis = testbed.StartRedis(t, testbed.Args("--loadmodule", *jsonModule))
	}
	node := startNode(t, upstreamAt(redis.URL()))
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		direct, c, keys := dial(t, redis.Endpoint, proto), dial(t, node.Endpoint, proto), 0
		for _, p := range proofs {
			if strings.HasPrefix(p.setUp, "JSON") && *jsonModule == "" {
				continue
			}
			for _, write := range append(lines(p.writes), "DEL k", "PEXPIREAT k 1", "RENAME k other", "EVAL return(redis.call('DEL',KEYS[1])) 1 k") {
				keys++
				onKey := func(text string) []string {
					return lines(regexp.MustCompile(`\bk\b`).ReplaceAllString(text, fmt.Sprintf("key:%d:%d", proto, keys)))
				}
				replies := func(from client) (all string) {
					for _, read := range onKey(p.reads) {
						all += string(from.do(read))
					}
					return all
				}
				direct.do("DEL other")
				for _, command := range onKey(p.setUp) {
					direct.do(command)
				}
				before := replies(direct)
				testbed.Eventually(t, "copies answer "+p.reads, func() bool {
					hits := l1Answers(t, node)
					return replies(c) == before && l1Answers(t, node) == hits+len(lines(p.reads))
				})
				direct.do(onKey(write)[0])
				if replies(direct) == before {
					t.Fatalf("%s changes none of %s", write, p.reads)
				}
				testbed.Eventually(t, write+" is seen", func() bool { return replies(c) == replies(direct) })
			}
		}
	})
}

// Each key has one type, so that most reads have a reply to keep.
func TestKeptRepliesFollowWritesThroughOtherNodesAndStraightToRedis(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	nodes := testbed.StartCluster(t, 2, upstreamAt(redis.URL()))
	for _, node := range nodes {
		node.WaitInfo("tiercache_upstream", "up")
	}
	inBothProtocols(t, func(t *testing.T, proto resp.Protocol) {
		g := generator{Rand: rand.New(rand.NewPCG(*seed, uint64(proto)))}
		twins := []twin{dialTwin(t, redis, nodes[0], proto), dialTwin(t, redis, nodes[1], proto)}
		draw := func(from []string) []string {
			args := g.fill(pick(g, from))
			args[1] = "of:" + args[0][:1] + args[1][len("key"):]
			return args
		}
		var questions [][]string
		for range 60 {
			questions = append(questions, draw(collectionReads))
		}
		hits := l1Answers(t, nodes[0])
		for range *pipelines {
			if w := pick(g, twins); g.IntN(3) > 0 {
				w.node.Do(draw(collectionWrites)...)
			} else {
				w.redis.Do(draw(collectionWrites)...)
				w.node.do("EVAL return 0") // a script's reply waits until every node has had Redis's reports
			}
			pick(g, twins).compare(questions...)
		}
		if hits = l1Answers(t, nodes[0]) - hits; hits < 10**pipelines {
			t.Errorf("copies gave only %d answers", hits)
		}
	})
}

func TestDestinationOfABlockingMoveHasNoCopy(t *testing.T) {
	t.Parallel()
	redis := testbed.StartRedis(t)
	nodes := testbed.StartCluster(t, 2, upstreamAt(redis.URL()))
	worker := dial(t, nodes[0].Endpoint, resp.RESP2)
	worker.eventually("LLEN of:queue", ":0")
	early := dial(t, nodes[1].Endpoint, resp.RESP2)
	early.eventually("LLEN of:queue", ":0")
	warm(early, nodes[1], "LLEN of:active", ":0")
	for i := range 2 {
		worker.send("BLMOVE of:queue of:active LEFT LEFT 0")
		awaitBlocked(t, redis.Endpoint, 1)
		producer := early
		if i == 1 { // a node that joins is told too
			late := testbed.Join(t, nodes, upstreamAt(redis.URL()))
			testbed.WaitMembers(3, late)
			producer = dial(t, late.Endpoint, resp.RESP2)
		}
		for range 3 {
			producer.eventually("LLEN of:active", fmt.Sprint(":", i))
		}
		if producer.want("EXISTS of:active", fmt.Sprint(":", i)); !bytes.Contains(producer.do("TIERCACHE EXPLAIN of:active"), []byte("no copy")) {
			t.Fatal("the destination has a copy")
		}
		producer.send("LPUSH of:queue job", "LLEN of:queue", "LLEN of:active")
		producer.next(":1", ":0", fmt.Sprint(":", i+1))
		worker.next("job")
	}
}

func TestKeptReplyEndsWithItsKeysTTL(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("SADD k a", ":1")
	c.want("PEXPIRE k 1000", ":1")
	warm(c, node, "SCARD k", ":1")
	redis.Kill() // so that nothing reports the expiry
	c.eventually("SCARD k", "-LOADING*")
}

func TestFieldWithATTLOfItsOwnIsNotKept(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("HSET k f v g v"+manyFields, ":302")
	fieldsExpire := !c.do("HEXPIRE k 1000 FIELDS 1 f").IsError()
	warm(c, node, "HGET k g", "v")
	c.want("HGET k f", "v")
	before := redis.Calls("HGET")
	if c.want("HGET k f", "v"); (redis.Calls("HGET") > before) != fieldsExpire {
		t.Fatalf("fields expire: %v, and Redis was asked %d times", fieldsExpire, redis.Calls("HGET")-before)
	}
}

func TestKeptRepliesOutliveRedis(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testbed.Redis){"killed": (*testbed.Redis).Kill, "frozen": (*testbed.Redis).Freeze} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := testbed.StartRedis(t)
			// Past max_age no copy is fresh, so the first read goes to the frozen Redis.
			node := startNode(t, fmt.Sprintf("upstream: {url: %q, timeout: 1s, dead_after: 10m}\nl1: {max_age: 1s}", redis.URL()))
			c := dial(t, node.Endpoint, resp.RESP2)
			c.want("ZADD board 1 a 2 b", ":2")
			c.want("ZADD changed 1 a", ":1")
			warm(c, node, "ZCARD changed", ":1")
			c.want("ZADD changed 2 b", ":1")
			c.want("HSET large f v"+manyFields, ":301")
			warm(c, node, "HGET large f", "v")
			warm(c, node, "ZRANGE board 0 -1", "[a b]")
			testbed.Eventually(t, "the copy is stale", func() bool { return bytes.Contains(c.do("TIERCACHE EXPLAIN board"), []byte("stale")) })
			lose(redis)
			c.send("HGET large f", "ZRANGE board 0 -1")
			c.next("v", "[a b]")
			redis.Kill()
			node.WaitInfo("tiercache_upstream", "down")
			c.send("MULTI", "ZRANGE board 0 -1", "EXISTS board", "EXEC", "MULTI", "ZRANGE board 0 -1", "ZCARD changed", "EXEC")
			c.next("+OK", "+QUEUED", "+QUEUED", "[[a b] :1]", "+OK", "+QUEUED", "+QUEUED", "-LOADING*")
			c.want("ZRANGE board 0 0", "-LOADING*")
			c.want("ZCARD changed", "-LOADING*")
			c.want("ZADD board 3 c", "-LOADING*")
			c.want("ZRANGE board 0 -1", "-LOADING*")
		})
	}
}

func TestErrorsAreNotKeptAndAKeysRepliesAreBounded(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("SADD k a", ":1")
	warm(c, node, "SCARD k", ":1")
	c.want("LLEN k", "-WRONGTYPE*")
	if c.want("LLEN k", "-WRONGTYPE*"); redis.Calls("LLEN") != 2 {
		t.Fatal("an error was kept")
	}
	askAbout := func(members int) string {
		for i := range members {
			c.send(fmt.Sprint("SISMEMBER k ", i))
		}
		for range members {
			c.next(":0")
		}
		return c.do("TIERCACHE EXPLAIN k").String()
	}
	testbed.Eventually(t, "the key is full", func() bool { return strings.Contains(askAbout(1100), "1024 kept replies") })
	if copied := askAbout(1200); !strings.Contains(copied, "1024 kept replies") {
		t.Fatal(copied)
	}
}

func TestStringThatWasSetThroughTheNodeKeepsReplies(t *testing.T) {
	t.Parallel()
	_, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	c.want("SET k a", "+OK")
	warm(c, node, "BITCOUNT k", ":3")
}

func TestKeyThatIsWrittenMoreThanItIsReadStopsBeingCopied(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	for write, read := range map[string]string{"INCR of:counter": "GET of:counter", "RPUSH of:queue job": "LLEN of:queue"} {
		// Whatever makes a copy asks for the key's TTL.
		testbed.Eventually(t, read+" makes no copy", func() bool {
			before := redis.Calls("PTTL")
			for range 10 {
				c.do(write)
				if c.do(read); strings.HasPrefix(read, "LLEN") { // one that finds the copy, but not its reply
					c.do("LINDEX of:queue 0")
				}
			}
			return redis.Calls("PTTL") == before
		})
		warm(c, node, read, show(redis.Do(strings.Fields(read)...)))
	}
}

func TestPrefixThatCostsMoreReportsThanItSavesIsGivenUp(t *testing.T) {
	t.Parallel()
	redis, node := startPair(t, "")
	c := dial(t, node.Endpoint, resp.RESP2)
	prefixes := func() int { return infoNumber(t, redis.Endpoint, "stats", "tracking_total_prefixes") }
	warm(c, node, "LLEN queue:0", ":0")
	tracked := prefixes()
	testbed.Eventually(t, "Redis stops reporting", func() bool {
		redis.Do("EVAL", "for i = 1, 11000 do redis.call('SADD', 'queue:' .. i, 1) redis.call('DEL', 'queue:' .. i) end", "0")
		return prefixes() < tracked
	})
	redis.Do("RPUSH", "queue:0", "job")
	c.eventually("LLEN queue:0", ":1")
	if prefixes() >= tracked {
		t.Fatal("the next read took the prefix up again")
	}
}
