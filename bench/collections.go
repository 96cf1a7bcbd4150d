package main

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"tiercache/internal/resp"
)

// A collection is the traffic of a workload on lists, sets or sorted sets. Its keys number questions, of which a Redis key may have many.
type collection struct {
	write, read func(b *batch, key int)
	// mixed, unless nil, is the measured traffic, given the place of each command in it.
	mixed func(b *batch, random *rand.Rand, key, place int)
}

const (
	elements = 100
	// manySets is how many keys the workloads have that ask about one member.
	manySets    = 1000
	queueLength = 5000
)

func (b *batch) add(reply string, command ...string) {
	b.request, b.reply = resp.AppendCommand(b.request, command...), append(b.reply, reply...)
}

func array(parts ...string) string { return string(resp.AppendCommand(nil, parts...)) }
func count(n int) string           { return string(resp.Int(int64(n))) }

// ids are a key's elements. Every Redis keeps a small set of integers in order.
func ids(key int) (all []string) {
	for i := range elements {
		all = append(all, strconv.Itoa(1e6+key+i))
	}
	return all
}

// scored is members and their scores, in the order of a reply, or with swapped of ZADD.
func scored(members []string, swapped bool) (pairs []string) {
	for i, member := range members {
		pair := []string{member, strconv.Itoa(10*i) + ".5"}
		if swapped {
			slices.Reverse(pair)
		}
		pairs = append(pairs, pair...)
	}
	return pairs
}

func adding(command string, parts func(key int) []string) func(*batch, int) {
	return func(b *batch, key int) {
		b.add(count(elements), append([]string{command, plainKey(key)}, parts(key)...)...)
	}
}

func memberOf(key int) (name, member string) {
	return plainKey(key % manySets), "user:" + strconv.Itoa(key/manySets)
}

var (
	topTen = &collection{
		write: adding("ZADD", func(key int) []string { return scored(ids(key), true) }),
		read: func(b *batch, key int) {
			b.add(array(scored(ids(key)[:10], false)...), "ZRANGE", plainKey(key), "0", "9", "WITHSCORES")
		},
	}
	wholeList = &collection{
		write: adding("RPUSH", ids),
		read:  func(b *batch, key int) { b.add(array(ids(key)...), "LRANGE", plainKey(key), "0", "-1") },
	}
	wholeSet = &collection{
		write: adding("SADD", ids),
		read:  func(b *batch, key int) { b.add(array(ids(key)...), "SMEMBERS", plainKey(key)) },
	}
	oneMember = &collection{
		write: func(b *batch, key int) { name, member := memberOf(key); b.add(count(1), "SADD", name, member) },
		read:  func(b *batch, key int) { name, member := memberOf(key); b.add(count(1), "SISMEMBER", name, member) },
	}
	oneScore = &collection{
		write: func(b *batch, key int) {
			name, member := memberOf(key)
			b.add(count(1), "ZADD", name, strconv.Itoa(1e6+key), member)
		},
		read: func(b *batch, key int) {
			name, member := memberOf(key)
			b.add(string(resp.AppendBulk(nil, strconv.Itoa(1e6+key))), "ZSCORE", name, member)
		},
	}
	queue = &collection{
		write: func(b *batch, key int) {
			b.add(count(queueLength), append([]string{"RPUSH", plainKey(key)}, slices.Repeat([]string{"job"}, queueLength)...)...)
		},
		mixed: func(b *batch, _ *rand.Rand, _, place int) {
			if name := plainKey(place / 2 % queues); place%2 == 0 {
				b.add(":????\r\n", "LPUSH", name, "job")
			} else {
				b.add("$3\r\njob\r\n", "RPOP", name)
			}
		},
	}
	scoreboard = &collection{
		write: func(b *batch, key int) { b.add(count(1), "ZADD", plainKey(key), "0", "player") },
		mixed: func(b *batch, random *rand.Rand, key, _ int) {
			if random.IntN(10) == 0 {
				b.add(array("player"), "ZRANGE", plainKey(key), "0", "9")
			} else {
				b.add(count(0), "ZADD", plainKey(key), strconv.Itoa(random.Int()), "player")
			}
		},
	}
)

const queues = 10
