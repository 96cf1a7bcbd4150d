package main

// A row is one line of the table.
type row struct {
	name, about string
	goal        goal
	setup       setup
}

// A setup starts the servers for a row.
type setup interface {
	start(*scope) match
	// layout says what runs where, for the table's header.
	layout(cores) string
}

// headline matches the rows that run when none is chosen.
const headline = `^hit/p\d+$`

func times(ratio float64) goal { return goal{throughput, ratio} }

var rows = []row{
	{"hit/p1", "GET hits", times(1.1), hits{}},
	{"hit/p16", "GET hits, pipeline 16", times(2), hits{workload: workload{pipeline: 16}}},
	{"hit/p64", "GET hits, pipeline 64", times(2.5), hits{workload: workload{pipeline: 64}}},
	{"hit/equal-load-p1", "GET hits at half of the slowest side's peak", goal{p99, 1}, hits{halfLoad: true}},
	{"hit/equal-load-p16", "The same, pipeline 16", goal{p99, 1}, hits{workload: workload{pipeline: 16}, halfLoad: true}},
	{"hit/uniform", "Uniform keys, pipeline 16", times(1), hits{workload: workload{pipeline: 16, uniform: true}}},
	{"hit/million", "1,000,000 uniform keys, pipeline 16", times(1), hits{workload: workload{pipeline: 16, uniform: true, keys: 1_000_000}}},
	{"hit/16B", "Values of 16 B, pipeline 16", times(1), hits{workload: workload{pipeline: 16, size: 16}}},
	{"hit/4KB", "10,000 values of 4 KB, pipeline 16", times(1), hits{workload: workload{pipeline: 16, size: 4 << 10, keys: 10_000}}},
	{"hit/256KB", "200 values of 256 KB", times(1), hits{workload: workload{size: 256 << 10, keys: 200}}},
	{"hit/1-conn", "One connection", times(1), hits{workload: workload{conns: 1}}},
	{"hit/2000-conns", "2,000 connections", times(1), hits{workload: workload{conns: 2000}}},
	{"hit/mget", "MGET of 100 keys", times(1), hits{workload: workload{command: mget}}},
	{"hit/hgetall", "HGETALL of 10 fields, pipeline 16", times(1), hits{workload: workload{command: hgetall, pipeline: 16}}},
	{"hit/zrange", "ZRANGE of 10 with scores, 10,000 keys, pipeline 16", times(2), hits{workload: workload{collection: topTen, keys: 10_000, pipeline: 16}}},
	{"hit/lrange", "LRANGE of 100, 10,000 keys, pipeline 16", times(2), hits{workload: workload{collection: wholeList, keys: 10_000, pipeline: 16}}},
	{"hit/smembers", "SMEMBERS of 100, 10,000 keys, pipeline 16", times(2), hits{workload: workload{collection: wholeSet, keys: 10_000, pipeline: 16}}},
	{"hit/sismember", "SISMEMBER on 1,000 sets of 100, pipeline 16", times(1.5), hits{workload: workload{collection: oneMember, pipeline: 16}}},
	{"hit/zscore", "ZSCORE on 1,000 sorted sets of 100, pipeline 16", times(1.5), hits{workload: workload{collection: oneScore, pipeline: 16}}},
	{"hit/loaded-zrange", "That ZRANGE, on a loader's keys", times(1), hits{workload: workload{collection: topTen, keys: 10_000, pipeline: 16}, format: "zset"}},
	{"hit/loaded-sismember", "That SISMEMBER, on a loader's keys", times(1), hits{workload: workload{collection: oneMember, pipeline: 16}, format: "set"}},
	{"hit/resp3", "RESP3, pipeline 16", times(1), hits{workload: workload{pipeline: 16, resp3: true}}},
	{"hit/tls", "TLS, pipeline 16", times(1), hits{workload: workload{pipeline: 16, tls: true}}},
	{"hit/redis-down", "GET hits with Redis killed, pipeline 16", times(0.9), hits{workload: workload{pipeline: 16}, redisDown: true}},
	{"hit/computed", "GET hits on computed keys, pipeline 16", times(0.9), hits{workload: workload{pipeline: 16}, computed: true}},
	{"hit/user-p16", "GET hits for a user with ACL rules, pipeline 16", times(0.9), hits{workload: workload{pipeline: 16}, restricted: true}},
	{"hit/user-p64", "The same, pipeline 64", times(0.9), hits{workload: workload{pipeline: 64}, restricted: true}},
	{"hit/user-mget", "MGET of 100 keys for that user", times(0.9), hits{workload: workload{command: mget}, restricted: true}},
	{"hit/user-hgetall", "HGETALL for that user, pipeline 16", times(0.9), hits{workload: workload{command: hgetall, pipeline: 16}, restricted: true}},
	{"hit/user-sismember", "SISMEMBER for that user, pipeline 16", times(0.9), hits{workload: workload{collection: oneMember, pipeline: 16}, restricted: true}},
	{"hit/memory", "Memory for 1,000,000 values of 100 B, while they are read", goal{memory, 1.5}, hits{workload: workload{pipeline: 16, uniform: true, keys: 1_000_000}}},

	{"proxy/set-p1", "SET", times(1), proxied{workload: workload{command: set}}},
	{"proxy/set-p16", "SET, pipeline 16", times(1), proxied{workload: workload{command: set, pipeline: 16}}},
	{"proxy/incr-p1", "INCR", times(1), proxied{workload: workload{command: incr}}},
	{"proxy/incr-p16", "INCR, pipeline 16", times(1), proxied{workload: workload{command: incr, pipeline: 16}}},
	{"proxy/queue", "LPUSH and RPOP on 10 lists, pipeline 16", times(1), proxied{workload: workload{collection: queue, keys: queues, pipeline: 16}}},
	{"proxy/scores", "ZADD with one read in ten, pipeline 16", times(1), proxied{workload: workload{collection: scoreboard, pipeline: 16}}},
	{"proxy/scores-10", "The same, on 10 keys", times(1), proxied{workload: workload{collection: scoreboard, keys: 10, pipeline: 16}}},
	{"proxy/miss-p1", "GET that misses L1", times(1), proxied{workload: workload{uniform: true}, missing: true}},
	{"proxy/miss-p16", "GET that misses L1, pipeline 16", times(1), proxied{workload: workload{uniform: true, pipeline: 16}, missing: true}},
	{"proxy/mixed-p1", "95% GET, 5% SET", times(2), proxied{workload: workload{writesPerThousand: 50}}},
	{"proxy/mixed-p16", "95% GET, 5% SET, pipeline 16", times(2), proxied{workload: workload{writesPerThousand: 50, pipeline: 16}}},
	{"proxy/mixed-3-nodes-p1", "95% GET, 5% SET, three nodes on the one core", times(0), proxied{workload: workload{writesPerThousand: 50}, cluster: true}},
	{"proxy/mixed-3-nodes-p16", "The same, pipeline 16", times(0), proxied{workload: workload{writesPerThousand: 50, pipeline: 16}, cluster: true}},

	{"redis/unread-p1", "Writes to keys that no node reads, with 4 prefixes in use", goal{cpuPerRequest, 1.3}, direct{prefixes: 4}},
	{"redis/unread-p16", "The same, pipeline 16", goal{cpuPerRequest, 1.3}, direct{workload: workload{pipeline: 16}, prefixes: 4}},
	{"redis/unread-1-p64", "With 1 prefix, pipeline 64", goal{cpuPerRequest, 1.3}, direct{workload: workload{pipeline: 64}, prefixes: 1}},
	{"redis/unread-10-p64", "With 10 prefixes, pipeline 64", goal{cpuPerRequest, 0}, direct{workload: workload{pipeline: 64}, prefixes: 10}},
	{"redis/cached-p16", "Writes under a prefix that every node uses, pipeline 16", goal{cpuPerRequest, 0}, direct{workload: workload{pipeline: 16}, cached: true}},

	{"sql/postgres-get", "Cold fill from Postgres by GET", times(4), coldReads{engine: postgres}},
	{"sql/postgres-mget", "Cold fill from Postgres by MGET", times(4), coldReads{engine: postgres, mget: true}},
	{"sql/postgres-batch-get", "Cold fill from Postgres by GET, with `batch`", times(5), coldReads{engine: postgres, batch: true}},
	{"sql/postgres-batch-mget", "Cold fill from Postgres by MGET, with `batch`", times(5), coldReads{engine: postgres, batch: true, mget: true}},
	{"sql/postgres-batched-peer", "The same, beside code that batches its own locks and queries", times(0), coldReads{engine: postgres, batch: true, mget: true, peerBatches: true}},
	{"sql/mariadb-batch-get", "Cold fill from MariaDB by GET, with `batch`", times(5), coldReads{engine: mariadb, batch: true}},
	{"sql/mariadb-batch-mget", "Cold fill from MariaDB by MGET, with `batch`", times(5), coldReads{engine: mariadb, batch: true, mget: true}},
	{"sql/absent-get", "Absent ids by GET: Bloom filter beside a null marker", times(5), coldReads{engine: postgres, absent: true}},
	{"sql/absent-mget", "The same by MGET", times(5), coldReads{engine: postgres, absent: true, mget: true}},
	{"sql/ceiling-get", "Hits by GET, beside the peer's cold fill: the most that a GET row could reach", times(0), coldReads{engine: postgres, warm: true}},

	{"computed/miss", "GET that misses, one connection", goal{p50, 0}, uncontended{nodes: 1, callers: 1}},
	{"computed/miss-3-nodes", "The same, with three nodes", goal{p50, 0}, uncontended{nodes: 3, callers: 1}},
	{"computed/fill", "GET that misses, then SET, 50 connections", times(0), uncontended{nodes: 1, callers: 50, fills: true}},
	{"computed/fill-3-nodes", "The same, with three nodes", times(0), uncontended{nodes: 3, callers: 50, fills: true}},

	{"watch/postgres", "From a Postgres commit until three nodes show it", goal{p99, 0.020}, watched{postgres}},
	{"watch/mariadb", "From a MariaDB commit until three nodes show it", goal{p99, 0.020}, watched{mariadb}},

	{"regional/hit", "GET of a key that the node has read before", goal{p50, 0}, regional{}},
	{"regional/miss", "GET that misses L1", goal{p50, 0}, regional{missing: true}},
	{"regional/replica-miss", "The same, with a local replica", goal{p50, 0}, regional{missing: true, replica: true}},
	{"regional/load", "GET that loads a row", goal{p50, 0}, regionalLoad{}},
}
