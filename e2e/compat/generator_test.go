package compat_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A template's words K (key), V (value), F (field), N (small number), I (index), B (bound of a score), T (seconds), P (milliseconds),
// A and M (instants in each), D (database) and those of scripts are drawn at random, as is one of a|b.
// Sets hold only numbers, and fields expire only under key H, since the order of a hash table is random.
var (
	stringReads  = lines(`GET K; GET K; GET K; get K; MGET K K K; MGET K; EXISTS K; EXISTS K K K; STRLEN K`)
	hashReads    = lines(`HGET K F; HMGET K F F F; HGETALL K; HKEYS K; HVALS K; HLEN K; HEXISTS K F; HSTRLEN K F`)
	clockReads   = lines(`TTL K; PTTL K`)
	stringWrites = lines(`SET K V; SET K V; SET K N; SET K V EX T; SET K V px P; SET K V EXAT A; SET K V PXAT M
		SET K V NX|XX|GET|KEEPTTL; SET K V NX|XX|GET|KEEPTTL NX|XX|GET|KEEPTTL; SET K V NX|XX|GET|KEEPTTL EX T; SET K V EX|PX 0|-1|x|9223372036854775807
		SET K V EX T EX|PX T; SET K V EX x NX|nonsense; SET K V EX; SETEX K T V; PSETEX K P V; SETEX|PSETEX K 0|x|9223372036854775807 V
		SETNX K V; GETSET K V; MSET K V K V; MSET K V K; GETDEL K; GETEX K; GETEX K EX T; GETEX K PXAT M|1; GETEX K PERSIST|NX
		DEL K; DEL|UNLINK K K; INCR|DECR K; INCRBY|DECRBY K N|V|9223372036854775807|-9223372036854775808; APPEND K V
		EXPIRE K T; PEXPIRE K P; EXPIREAT K A; PEXPIREAT K M; EXPIRE|PEXPIRE|EXPIREAT K 0|-1|x; EXPIRE K 9223372036854775807; PEXPIRE K 9223372036854775807
		EXPIRE K T NX|XX|GT|LT|no; EXPIRE K T|-1 NX|XX|GT|LT NX|XX|GT|LT; PERSIST K; TYPE K; TYPE K; DBSIZE; PING; PING V; ECHO V; SELECT D; SELECT 99|x|-1`)
	otherCommands = lines(`GETRANGE K N N; SETRANGE K N|x V; TOUCH K K; MSETNX K V K V; INCRBYFLOAT K 1.5; SETBIT K 9 1; GETBIT K 9; BITCOUNT K; BITOP OR K K K
		HSET K F V; HSET K F V F N; HSET K F V; HSETNX K F V; HMSET K F V; HDEL K F; HINCRBY K F N; HINCRBYFLOAT K F 0.5
		LPUSH|RPUSH K N N; LPOP|RPOP K; LPOP K 2; LRANGE K 0 -1; LLEN K; LINDEX K N; LMOVE K K LEFT RIGHT; LMPOP 2 K K LEFT; SORT K; SORT K STORE K
		SADD K N N; SREM K N; SMEMBERS K; SCARD K; SISMEMBER K N; SMOVE K K N; SINTERSTORE K K K; SINTERCARD 2 K K
		ZADD K N F; ZADD K INCR 1.5 F; ZSCORE K F; ZRANGE K 0 -1 WITHSCORES; ZPOPMIN K; ZREM K F; ZCARD K; ZUNIONSTORE K 2 K K; ZRANGESTORE K K 0 -1
		RENAME|RENAMENX K K; MOVE K D; COPY K K; COPY K K DB D REPLACE; PUBLISH K V; UNWATCH; CLIENT GETNAME; CLIENT SETNAME F
		EVAL <read> 1 K; EVAL_RO <read> 1 K; EVAL <write> 1 K V; EVAL <swap> 2 K K; EVAL <fail> 1 K V; EVAL <resp3> 1 K; EVALSHA 0000 0; EVAL <read> 5 K`)
	// The first letter of each of these is that of its type.
	collectionReads = lines(`LLEN K; LINDEX K N; LRANGE K N N|-1; LPOS K N; SCARD K; SISMEMBER K N; SMISMEMBER K N N; SMEMBERS K; XLEN K; XRANGE K - +
		ZCARD K; ZSCORE K F; ZRANK K F; ZCOUNT K B B; ZRANGE K 0 -1 WITHSCORES; ZREVRANGEBYSCORE K B B; BITCOUNT K; BITPOS K 1; GEOPOS K F`)
	collectionWrites = lines(`LPUSH K N N; LPOP K 3; LSET K 0 N; SADD K N; SREM K N N; XADD K MAXLEN 2 * F V; ZADD K N F; ZINCRBY K 0.1 F; ZPOPMIN K
		BITFIELD K SET u4 9 N; GEOADD K N N F`)
	fieldExpiry = lines(`HSET H F V F V; HEXPIRE H T FIELDS 1 F; HPEXPIREAT H 1 FIELDS 1 F; HPERSIST H FIELDS 1 F; HGET H F; HMGET H F F; HLEN H; HEXISTS H F; EXISTS H; TTL H`)
	flushes     = lines(`FLUSHDB; FLUSHALL; FLUSHDB ASYNC|sync|nonsense; FLUSHALL SYNC SYNC`)
	mistakes    = lines(`GET; GET K K; SET K; MGET; HGET K; TTL; DEL; EXPIRE K; PING V V; ECHO; SELECT; INCR K K`)
	strangers   = lines(`NOSUCH K; nosuch K V; OBJECT NOSUCH K; OBJECT; CLIENT NOSUCH; CLIENT; LPUSH K; ZADD K 1; CONFIG GET; EXEC K; MULTI K; DISCARD K; WATCH`)

	scripts = map[string]string{
		"<read>":  `return {redis.pcall('GET', KEYS[1]), 1.5, true, {ok = 'fine'}}`,
		"<write>": `return redis.call('SET', KEYS[1], ARGV[1])`,
		"<swap>":  `redis.call('DEL', KEYS[2]) return redis.call('COPY', KEYS[1], KEYS[2])`,
		"<fail>":  `redis.call('SET', KEYS[1], ARGV[1]) return redis.call('LPOP', KEYS[1])`,
		"<resp3>": `redis.setresp(3) return {redis.pcall('ZSCORE', KEYS[1], 'a'), false, {double = 0.5}}`,
	}
	values = []string{"", "a", "7", "-3", "007", "two words", "line\r\nbreak", "\x00\xff", "9223372036854775807"}
)

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ';' || r == '\n' })
}

// generator draws pipelines.
type generator struct {
	*rand.Rand
	// alone keeps to what a node with no upstream runs.
	alone, fieldsExpire bool
}

func pick[T any](g generator, from []T) T { return from[g.IntN(len(from))] }

func (g generator) fill(template string) (args []string) {
	for word := range strings.FieldsSeq(template) {
		args = append(args, g.word(pick(g, strings.Split(word, "|"))))
	}
	if args[0] == "SET" && len(args) == 3 && g.IntN(20) == 0 {
		args[2] = strings.Repeat("large", 10_000)
	}
	return args
}

func (g generator) word(word string) string {
	seconds := 10_000 + 100*g.Int64N(1_000_000) // far enough apart for GT and LT
	switch word {
	case "K":
		return fmt.Sprint("key", g.IntN(6))
	case "H":
		return "expiring-fields"
	case "V":
		return pick(g, values)
	case "F":
		return pick(g, []string{"a", "b", "c"})
	case "N":
		return strconv.Itoa(g.IntN(8) - 2)
	case "I":
		return pick(g, []string{"0", "0", "1", "2", "7", "-1", "-1", "-3", "-50", "50", "9223372036854775807", "-9223372036854775808"})
	case "B":
		return pick(g, []string{"-inf", "+inf", "(-inf", "inf", "0", "1", "(1", "2.5", "(2.5", "-2", "0.1", "1e15"})
	case "D":
		return strconv.Itoa(g.IntN(2))
	case "T":
		return fmt.Sprint(seconds)
	case "P":
		return fmt.Sprint(seconds * 1000)
	case "A":
		return fmt.Sprint(4_000_000_000 + seconds)
	case "M":
		return fmt.Sprint((4_000_000_000 + seconds) * 1000)
	}
	if script, ok := scripts[word]; ok {
		return script
	}
	return word
}

func (g generator) read() []string {
	if !g.alone && g.IntN(4) == 0 {
		return g.fill(pick(g, collectionReads))
	}
	if g.IntN(3) == 0 {
		return g.fill(pick(g, hashReads))
	}
	return g.fill(pick(g, stringReads))
}

// command may be in a transaction.
func (g generator) command() []string {
	switch n := g.IntN(200); {
	case n < 1:
		return g.fill(pick(g, flushes))
	case n < 5:
		return g.fill(pick(g, mistakes))
	case n < 80:
		return g.read()
	case n < 135 || g.alone:
		return g.fill(pick(g, stringWrites))
	case n < 137:
		return g.fill("SWAPDB 0 1|0|x")
	case n < 141:
		return g.fill(pick(g, strangers))
	case n < 160 && g.fieldsExpire:
		return g.fill(pick(g, fieldExpiry))
	}
	return g.fill(pick(g, otherCommands))
}

// pipeline leaves no transaction open, but may leave keys watched.
func (g generator) pipeline() (commands [][]string) {
	onlyReads := g.IntN(3) == 0 // these leave copies, for the next writes to outdate
	for range 1 + g.IntN(20) {
		switch n := g.IntN(100); {
		case n < 10:
			commands = append(commands, g.fill(pick(g, clockReads)))
		case onlyReads:
			commands = append(commands, g.read())
		case n < 13 && !g.alone:
			commands = append(commands, g.fill("WATCH K K"))
		case n < 14:
			commands = append(commands, g.fill("EXEC|DISCARD"))
		case n < 22:
			commands = append(commands, g.transaction()...)
		default:
			commands = append(commands, g.command())
		}
	}
	return commands
}

func (g generator) transaction() [][]string {
	commands, draw := [][]string{{"MULTI"}}, g.command
	if g.alone || g.IntN(4) == 0 {
		draw = g.read
	}
	for range g.IntN(5) {
		commands = append(commands, draw())
	}
	if g.IntN(3) == 0 { // one key alone, which one copy can answer
		commands = [][]string{{"MULTI"}, g.read(), g.read()}
		commands[2][1] = commands[1][1]
	}
	return append(commands, g.fill("EXEC|EXEC|EXEC|EXEC|DISCARD"), []string{"DISCARD"})
}
