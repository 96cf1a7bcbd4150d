// Package users_test checks logins and ACL rules against the built program.
package users_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"tiercache/e2e/internal/shop"
	"tiercache/internal/resp"
	"tiercache/internal/testbed"
	"tiercache/tiers/upstream"
)

var (
	seed        = flag.Uint64("seed", 1, "of the random rules and commands")
	userCount   = flag.Int("users", 30, "how many sets of random rules to try")
	redisBinary = flag.String("redis", "", "another redis-server to compare with")
)

// Each key's type is its last letter.
var (
	prefixes = []string{"a:1:", "a:2:", "b:1:", "ab:"}
	globs    = []string{"a:*", "b:*", "a*", "a:1:*", "?:1:*", "[ab]:2:*", "*:s", "a:1:s", "*", `a\:*`, "[^a]*"}
	channels = []string{"news", "news:eu", "jobs", "news*", "*"}

	categories = strings.Fields("read read write keyspace string hash list set sortedset stream fast slow dangerous admin connection pubsub scripting transaction blocking geo bitmap")
	named      = strings.Fields("get get set mget hget del sismember zrange multi exec ping select select|0 client client|id object object|encoding sort eval config|get ttl")
)

// In a template, $ and a letter is a key of that type, and # is a channel.
var reads = []string{
	"GET $s", "GET $s", "GET $s", "MGET $s $s", "STRLEN $s", "EXISTS $s $h", "TTL $s", "GETRANGE $s 0 1", "BITCOUNT $s",
	"HGET $h f", "HGETALL $h", "HLEN $h", "HEXISTS $h f", "SISMEMBER $t m", "SMEMBERS $t", "SCARD $t", "LRANGE $l 0 -1", "LLEN $l",
	"ZRANGE $z 0 -1", "ZSCORE $z m", "XLEN $x",
}

var wholeRead = map[byte]string{'s': "GET", 'h': "HGETALL"}

var others = []string{
	"SET $s 1", "SET $s 1 GET", "SET $s get", "GETSET $s 1", "GETEX $s", "SETEX $s 999 1", "MSET $s 1 $s 2", "INCR $s", "APPEND $n 1", "EXPIRE $n 1",
	"DEL $n $n", "COPY $s $n", "RENAME $n $n", "HSET $h f 1", "SADD $t m", "ZADD $z 1 m", "LPUSH $l 1", "BLPOP $n $n 0.001", "LMOVE $l $l LEFT LEFT",
	"SUNIONSTORE $n $t $t", "ZUNIONSTORE $n 2 $z $z", "ZINTER 2 $z $z", "SINTERCARD 1 $t", "XREAD COUNT 1 STREAMS $x $x 0 0", "XINFO STREAM $x",
	"BITFIELD $s GET u4 0", "BITFIELD $n OVERFLOW SAT SET u4 0 1", "BITOP AND $n $s", "PFCOUNT $n", "OBJECT ENCODING $s", "MEMORY USAGE $s",
	"SORT $l", "SORT $l STORE $n", "SORT $l BY nosort", "SORT $l BY a:*", "SORT_RO $l GET a:*", "SORT $l GET b:* STORE $n",
	"GEORADIUS $z 0 0 1 km", "GEORADIUS $z 0 0 1 km STORE $n", "MIGRATE 127.0.0.1 0 $e 0 1",
	"EVAL return(1) 0", "EVAL return(redis.call('GET',KEYS[1])) 1 $s", "EVAL_RO return(redis.call('GET',ARGV[1])) 0 $s",
	"PUBLISH # 1", "SPUBLISH # 1", "SUBSCRIBE # #", "PSUBSCRIBE #", "SSUBSCRIBE #",
	"TYPE $h", "PING", "ECHO 1", "SELECT 0", "DBSIZE", "KEYS x", "SCAN 0", "CLIENT ID", "CLIENT GETNAME", "ACL WHOAMI", "CONFIG GET port", "ROLE", "HELLO 2", "UNWATCH",
}

type dice struct{ *rand.Rand }

func (d dice) of(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) selector() (words []string) {
	for range d.IntN(3) {
		words = append(words, d.of("~", "~", "%R~", "%W~", "%RW~")+d.of(globs...))
		if words[len(words)-1] == "~*" {
			break
		}
	}
	if d.IntN(2) == 0 {
		words = append(words, "&"+d.of(channels...))
	}
	words = append(words, d.of("+@all", "+@all", "+@read", "allcommands", "-@all"))
	for range d.IntN(5) {
		sign, name := d.of("+", "+", "-"), d.of(d.of(named...), "@"+d.of(categories...))
		if name != "select|0" || sign == "+" {
			words = append(words, sign+name)
		}
	}
	return words
}

func (d dice) rules() []string {
	words := d.selector()
	for range d.IntN(3) {
		words = append(words, "("+strings.Join(d.selector(), " ")+")")
	}
	return words
}

func (d dice) command(templates []string) []string {
	args := strings.Fields(d.of(templates...))
	for i, arg := range args {
		switch {
		case arg == "#":
			args[i] = d.of(channels...)
		case arg[0] == '$':
			args[i] = d.of(prefixes...) + arg[1:]
		case i > 1 && slices.Contains([]string{"GET", "STORE", "STREAMS", "BY"}, arg) && args[0] != "CONFIG":
			args[i] += d.of("", "", "\x00", "\x00x") // Redis reads an option only that far
		}
	}
	return args
}

// verdict is what a reply says of permissions, in words that all versions of Redis share.
func verdict(reply resp.Value) string {
	text := strings.ToLower(reply.String())
	switch {
	case !reply.IsError() || reply.Code() != "NOPERM" && !strings.Contains(text, "acl") && !strings.Contains(text, "executing the script"):
		return "allowed"
	case reply.Code() != "NOPERM":
		return "denied inside"
	case strings.Contains(text, "to run the"):
		return "command denied"
	case strings.Contains(text, "channel"):
		return "channel denied"
	}
	return "key denied"
}

// trial is one Redis and a node before it, which have the same random users.
type trial struct {
	dice
	redis *testbed.Redis
	node  *testbed.Node
	rules map[string][]string
	names []string
}

func startTrial(t *testing.T) *trial {
	tr := &trial{dice: dice{rand.New(rand.NewPCG(*seed, 0))}, redis: testbed.StartRedis(t, testbed.Binary(*redisBinary)), rules: map[string][]string{}}
	config := patient(tr.redis.URL()) + "password: admin\nusers:\n"
	for i := range *userCount {
		name := fmt.Sprint("user", i)
		tr.names, tr.rules[name] = append(tr.names, name), tr.dice.rules()
		shop.Want(t, tr.redis, "OK", append([]string{"ACL", "SETUSER", name, "on", ">" + password}, tr.rules[name]...)...)
		config += fmt.Sprintf("  %s: {password: %s, rules: %q}\n", name, password, strings.Join(tr.rules[name], " "))
	}
	for _, prefix := range prefixes {
		for _, fill := range []string{"SET $s 1", "HSET $h f 1", "SADD $t m", "LPUSH $l 1", "ZADD $z 1 m", "XADD $x * f 1"} {
			tr.redis.Do(strings.Fields(strings.Replace(fill, "$", prefix, 1))...)
		}
	}
	tr.node = startNode(t, config)
	return tr
}

func TestRandomRulesAllowWhatRedisAllows(t *testing.T) {
	t.Parallel()
	tr := startTrial(t)
	admin, counts := tr.node.Dial(), map[string]int{}
	fromMemory := func() int { return shop.Sum("answers_l1", tr.node) }
	type judged struct {
		user, verdict string
		args          []string
	}
	var history []judged
	compare := func(j judged, got resp.Value) {
		t.Helper()
		if verdict(got) != j.verdict {
			t.Fatalf("under %q, %q is %s on Redis; the node answers %q", tr.rules[j.user], j.args, j.verdict, got)
		}
	}
	for turn, name := range slices.Concat(tr.names, tr.names) {
		direct, through := logIn(t, tr.redis.Endpoint, name), logIn(t, tr.node.Endpoint, name)
		for range 30 {
			args := tr.command(others)
			if turn < len(tr.names) { // the reads come before any write, and each is a hit
				args = tr.command(reads)
				testbed.Eventually(t, fmt.Sprintf("memory answers %q", args), func() bool {
					for _, key := range args[1:] { // a read of a key's size or TTL makes no copy
						if whole := wholeRead[key[len(key)-1]]; whole != "" && strings.Contains(key, ":") {
							admin.Do(whole, key)
						}
					}
					before := fromMemory()
					admin.Do(args...)
					return fromMemory() > before
				})
			}
			j := judged{name, verdict(direct.Do(args...)), args}
			compare(j, through.Do(args...))
			counts[j.verdict]++
			if strings.HasSuffix(args[0], "SUBSCRIBE") {
				direct, through = logIn(t, tr.redis.Endpoint, name), logIn(t, tr.node.Endpoint, name)
			} else if !strings.HasPrefix(args[0], "EVAL") && args[0] != "BLPOP" {
				history = append(history, j)
			}
		}
	}
	for _, v := range []string{"allowed", "command denied", "key denied", "channel denied", "denied inside"} {
		if counts[v] == 0 {
			t.Errorf("no command was %s: %v", v, counts)
		}
	}
	t.Log(counts)

	tr.redis.Kill()
	tr.node.WaitInfo("tiercache_upstream", "down")
	conns := map[string]*testbed.Conn{}
	for _, j := range history {
		if conns[j.user] == nil {
			conns[j.user] = logIn(t, tr.node.Endpoint, j.user)
		}
		compare(j, conns[j.user].Do(j.args...))
	}
}

// leftOut are those that a transaction runs at once, and those that Redis refuses before it looks at the rules.
var leftOut = strings.Fields("multi exec discard quit reset watch client|reply debug module|load module|loadex module|unload")

// A transaction lets every command be judged, and none be run.
func TestEveryCommandIsQueuedOrDeniedAsOnRedis(t *testing.T) {
	t.Parallel()
	tr := startTrial(t)
	specs := upstream.Standard().WithSubcommands()
	slices.SortFunc(specs, func(a, b *upstream.Spec) int { return strings.Compare(a.Name, b.Name) })
	specs = slices.DeleteFunc(specs, func(spec *upstream.Spec) bool {
		known := tr.redis.Do("COMMAND", "INFO", spec.Name).Elements()
		return known[0].IsNull() || spec.Subcommands != nil || spec.NoMulti || slices.Contains(leftOut, spec.Name)
	})
	var compared int
	for _, name := range tr.names {
		direct, through := logIn(t, tr.redis.Endpoint, name), logIn(t, tr.node.Endpoint, name)
		if direct.Do("MULTI").IsError() {
			continue
		}
		shop.Want(t, through, "OK", "MULTI")
		for _, spec := range specs {
			if tr.IntN(4) > 0 {
				continue
			}
			args := tr.argumentsFor(spec)
			if want, got := verdict(direct.Do(args...)), through.Do(args...); verdict(got) != want {
				t.Errorf("under %q, %q is %s on Redis; the node answers %q", tr.rules[name], args, want, got)
			}
			compared++
		}
	}
	if compared < 1000 {
		t.Errorf("only %d commands were compared", compared)
	}
}

// argumentsFor are keys, but for the counts and keywords that say where the keys are.
func (d dice) argumentsFor(spec *upstream.Spec) []string {
	args := strings.Split(spec.Name, "|")
	for len(args) < max(spec.Arity, -spec.Arity) {
		args = append(args, d.of(prefixes...)+"s")
	}
	if spec.Name == "pfmerge" { // with no source, Redis checks no key at all
		args = append(args, d.of(prefixes...)+"s")
	}
	for _, k := range spec.Keys {
		if k.Counted {
			args[k.Index+k.CountAt] = "1"
			if len(args) == k.Index+k.First {
				args = append(args, d.of(prefixes...)+"s", "1")
			}
		} else if k.Keyword == "STREAMS" {
			args[len(args)-3] = k.Keyword
		}
	}
	return args
}
