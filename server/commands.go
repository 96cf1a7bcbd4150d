package server

import (
	"tiercache/internal/acl"
	"tiercache/internal/resp"
	"tiercache/tiers"
)

// rows is the command table. It drives dispatch, and the docs' page of commands is made from it.
func rows() []command {
	const (
		handshake = beforeAuth | waits
		control   = runsInMulti
		notAtomic = "Each key is read by itself, so the keys are no snapshot of one instant; read them in `MULTI` for that."
		scripted  = "A script loads nothing. A change to a key that it does not declare is seen when its invalidation arrives. It shares a connection, so while it runs too long other clients wait, or meet an outage, and get no `BUSY`."
		sorted    = "A `BY` or `GET` pattern that may name a loader key is refused."
		splitUp   = "On Redis Cluster it is split by slot, and is atomic only within each."
	)
	readsFilter, editsFilter := ownRights("read bloom", acl.Read), ownRights("write bloom", acl.Write)
	return append([]command{
		// Reads that copies answer.
		{name: "get", arity: 2, keys: oneKey, read: readGet},
		{name: "mget", arity: -2, keys: allKeys, read: readMGet, differs: notAtomic + " If one key fails, the whole command gets that error."},
		{name: "exists", arity: -2, keys: allKeys, read: readExists, merge: mergeSum, differs: notAtomic},
		{name: "ttl", arity: 2, keys: oneKey, read: readTTL},
		{name: "pttl", arity: 2, keys: oneKey, read: readPTTL, differs: "A copy counts its TTL from when it asked Redis, so it may be short by one round trip."},
		{name: "strlen", arity: 2, keys: oneKey, read: readStrlen},
		{name: "type", arity: 2, keys: oneKey, run: typeOf, alone: aloneType, flags: readOnly | loadsNothing | redisRunsInMulti},
		{name: "hget", arity: 3, keys: oneKey, read: readHGet, flags: keepsReply},
		{name: "hexists", arity: 3, keys: oneKey, read: readHExists, flags: keepsReply},
		{name: "hstrlen", arity: 3, keys: oneKey, read: readHStrlen, flags: keepsReply},
		{name: "hmget", arity: -3, keys: oneKey, read: readHMGet, flags: keepsReply},
		{name: "hgetall", arity: 2, keys: oneKey, read: readHGetAll},
		{name: "hkeys", arity: 2, keys: oneKey, read: readHKeys},
		{name: "hvals", arity: 2, keys: oneKey, read: readHVals},
		{name: "hlen", arity: 2, keys: oneKey, read: readHLen},

		// Reads whose replies are kept. TestEachKeptReplyEndsWithAWriteStraightToRedis must prove each.
		// Those that are left out are random, hold a cursor or a clock, or change with no report, as XPENDING does.
		{name: "scard", arity: 2, keys: oneKey, flags: keepsReply, rows: rowsSCard},
		{name: "sismember", arity: 3, keys: oneKey, flags: keepsReply, rows: rowsSIsMember},
		{name: "smismember", arity: -3, keys: oneKey, flags: keepsReply, rows: rowsSMIsMember},
		{name: "smembers", arity: 2, keys: oneKey, flags: keepsReply, rows: rowsSMembers},
		{name: "llen", arity: 2, keys: oneKey, flags: keepsReply | readsList, rows: rowsLLen},
		{name: "lindex", arity: 3, keys: oneKey, flags: keepsReply | readsList, rows: rowsLIndex},
		{name: "lrange", arity: 4, keys: oneKey, flags: keepsReply | readsList, rows: rowsLRange},
		{name: "zcard", arity: 2, keys: oneKey, flags: keepsReply, rows: rowsZCard},
		{name: "zscore", arity: 3, keys: oneKey, flags: keepsReply, rows: rowsZScore},
		{name: "zmscore", arity: -3, keys: oneKey, flags: keepsReply, rows: rowsZMScore},
		{name: "zrank", arity: -3, keys: oneKey, flags: keepsReply, rows: rowsZRank},
		{name: "zrevrank", arity: -3, keys: oneKey, flags: keepsReply, rows: rowsZRevRank},
		{name: "zcount", arity: 4, keys: oneKey, flags: keepsReply, rows: rowsZCount},
		{name: "zrange", arity: -4, keys: oneKey, flags: keepsReply, rows: rowsZRange},
		{name: "zrevrange", arity: -4, keys: oneKey, flags: keepsReply, rows: rowsZRevRange},
		{name: "zrangebyscore", arity: -4, keys: oneKey, flags: keepsReply, rows: rowsZRangeByScore},
		{name: "zrevrangebyscore", arity: -4, keys: oneKey, flags: keepsReply, rows: rowsZRevRangeByScore},
		{name: "lpos", flags: keepsReply | readsList},
		{name: "zlexcount zrangebylex zrevrangebylex xlen xrange xrevrange", flags: keepsReply},
		{name: "getrange substr getbit bitcount bitpos bitfield_ro", flags: keepsReply},
		{name: "geodist geohash geopos geosearch georadius_ro georadiusbymember_ro", flags: keepsReply},
		{name: "json.get json.type json.strlen json.arrlen json.arrindex json.objlen json.objkeys", flags: keepsReply},

		// Strings and expiry, which a node with no upstream runs itself.
		{name: "set", arity: -3, keys: oneKey, flags: replaces | givesTTL, stores: storesSet, rights: setRights, alone: aloneSet},
		{name: "setex psetex", arity: 4, keys: oneKey, flags: givesTTL, effect: tiers.Expiring, stores: storesSetEx, alone: aloneSetEx},
		{name: "setnx", arity: 3, keys: oneKey, flags: replaces, alone: aloneSetNX},
		{name: "getset", arity: 3, keys: oneKey, flags: replaces, alone: aloneGetSet},
		{name: "mset", arity: -3, keys: keyPairs, flags: replaces, merge: mergeSame, alone: aloneMSet, differs: splitUp},
		{name: "getdel", arity: 2, keys: oneKey, effect: tiers.Deletes, alone: aloneGetDel},
		{name: "getex", arity: -2, keys: oneKey, flags: givesTTL | loadsFirst, effect: tiers.SetsTTL, alone: aloneGetEx},
		{name: "del unlink", arity: -2, keys: allKeys, effect: tiers.Deletes, merge: mergeSum, alone: aloneDel, differs: splitUp},
		{name: "incr decr", arity: 2, keys: oneKey, alone: aloneIncr},
		{name: "incrby decrby", arity: 3, keys: oneKey, alone: aloneIncr},
		{name: "append", arity: 3, keys: oneKey, alone: aloneAppend},
		{name: "expire pexpire", arity: -3, keys: oneKey, flags: givesTTL | mayRemove, effect: tiers.SetsTTL, alone: aloneExpire},
		{name: "expireat pexpireat", arity: -3, keys: oneKey, flags: mayRemove, effect: tiers.SetsTTL, alone: aloneExpire},
		{name: "persist", arity: 2, keys: oneKey, alone: alonePersist},
		{name: "dbsize", arity: 1, flags: readOnly | shared, merge: mergeSum, alone: aloneDBSize, differs: "It counts the fences of loads under way."},
		{name: "flushall flushdb", arity: -1, flags: shared | flushes, merge: mergeSame, alone: aloneFlush, differs: "Every node invalidates its copies of all databases."},

		// Forwarded commands that need a word more than Redis gives. Those with an arity invalidate
		// their loader keys even on a node that has never reached Redis.
		{name: "msetnx", arity: -3, keys: keyPairs, flags: replaces},
		{name: "rename renamenx", arity: 3, keys: allKeys, flags: replaces | mayRemove},
		{name: "restore", arity: -4, keys: oneKey, flags: replaces},
		{name: "sunionstore sinterstore sdiffstore zunionstore zinterstore zdiffstore zrangestore bitop", flags: replaces | loadsSources},
		{name: "msetex", flags: replaces},
		{name: "blmove brpoplpush", flags: movesLater, differs: "From then on no node keeps replies about its destination, since a push to another key may change it."},
		{name: "delex delifeq", effect: tiers.Deletes},
		{name: "bitfield", rights: bitfieldRights},
		{name: "touch", merge: mergeSum},
		{name: "expiretime pexpiretime object|encoding object|freq object|idletime object|refcount memory|usage", flags: loadsNothing},
		{name: "move", flags: replaces | mayRemove, alsoWrites: moveWrites},
		{name: "copy", flags: replaces, alsoWrites: copyWrites},
		{name: "sort", flags: replaces | loadsSources | readsPatterns, findKeys: sortKeys, rights: sortRights, differs: sorted},
		{name: "sort_ro", flags: readsPatterns, rights: sortRights, differs: sorted},
		{name: "georadius", findKeys: geoKeys(6)},
		{name: "georadiusbymember", findKeys: geoKeys(5)},
		{name: "pfcount", flags: writesAnyway},
		{name: "migrate", flags: unshared, effect: tiers.Deletes, findKeys: migrateKeys},
		{name: "swapdb", flags: shared | flushes},
		{name: "ft.drop ft.dropindex", flags: flushes}, // they may delete the keys of an index
		{name: "xread xreadgroup", flags: blocksIfAsked},
		{name: "scan", flags: shared, differs: "It shows the fences of loads under way. On Redis Cluster it scans one master after another, and may miss keys if the masters change meanwhile."},
		{name: "keys", merge: mergeLists},
		{name: "randomkey", flags: shared, merge: mergeAny},
		{name: "time", flags: readOnly | shared | anyMaster},
		{name: "publish spublish", flags: shared | namesChannels | anyMaster, rights: publishRights},
		{name: "eval evalsha fcall", arity: -3, keys: scriptKeys, effect: tiers.Anything, differs: scripted},
		{name: "eval_ro evalsha_ro fcall_ro", effect: tiers.Anything, differs: scripted},
		{name: "script|load script|flush function|load function|delete function|flush function|restore", flags: shared, merge: mergeSame},
		{name: "script|exists", flags: readOnly | shared, merge: mergeEvery},
		{name: "script|kill function|kill", remote: killScript, flags: redisRunsInMulti | readOnly, merge: mergeKilled},
		{name: "config|get", amend: hidePassword, flags: failsFast | anyMaster, differs: "It shows the settings of Redis, but for the password that the node uses. It fails at once while Redis is down."},
		{name: "command module|list", flags: failsFast | anyMaster, differs: "It describes Redis, and fails at once while Redis is down."},
		{name: "module|load module|loadex module|unload", amend: relearn, differs: "A module that is loaded straight into Redis, or through another node, is known once this node reconnects."},
		{name: "wait waitaof", remote: waitForReplicas, flags: waits | readOnly, inMulti: waitInMulti, differs: "It waits for every write that Redis has taken so far. If Redis restarted, failed over or was cut off since a write of this connection that no `WAIT` has confirmed, it is an error until the connection writes again. It writes a short-lived key, so it fails where Redis refuses writes. In `MULTI` it counts 0. It is refused on Redis Cluster."},

		// More commands with no key that Redis Cluster can serve: see keyless.go.
		{name: "config|set config|resetstat config|rewrite slowlog|reset commandlog|reset memory|purge save bgsave bgrewriteaof", merge: mergeSame},
		{name: "latency|reset", merge: mergeSum},
		{name: "slowlog|len commandlog|len pubsub|numpat", flags: readOnly, merge: mergeSum},
		{name: "slowlog|get commandlog|get", flags: readOnly, merge: mergeLogs},
		{name: "lastsave", flags: readOnly, merge: mergeLeast},
		{name: "pubsub|channels pubsub|shardchannels", flags: readOnly, merge: mergeDistinct, amend: hideOwnChannels, differs: "It leaves out the nodes' own channels, which begin with `tiercache:`."},
		{name: "pubsub|numsub pubsub|shardnumsub", flags: readOnly, merge: mergeSubscribers},
		{name: "function|list function|dump script|show acl|cat acl|genpass acl|users acl|list acl|getuser acl|dryrun lolwut", flags: anyMaster},

		// Bloom filters, on a Redis that has none of its own.
		{name: "bf.reserve", arity: -4, keys: oneKey, script: reserveFilter, rights: editsFilter},
		{name: "bf.add", arity: 3, keys: oneKey, script: onItems("add", "one"), rights: editsFilter},
		{name: "bf.madd", arity: -3, keys: oneKey, script: onItems("add", "many"), rights: editsFilter},
		{name: "bf.exists", arity: 3, keys: oneKey, flags: readOnly, script: onItems("test", "one"), rights: readsFilter},
		{name: "bf.mexists", arity: -3, keys: oneKey, flags: readOnly, script: onItems("test", "many"), rights: readsFilter},
		{name: "bf.info", arity: -2, keys: oneKey, flags: readOnly, script: describeFilter, amend: shapeFilterInfo, rights: readsFilter},

		// Transactions and pub/sub.
		{name: "multi", arity: 1, answer: multi, flags: control, differs: "The node queues the commands, and Redis first sees them at `EXEC`. So an error that Redis would give while queueing shows only then: as itself if it is about Redis's state (`OOM`, `READONLY`, `LOADING`, `BUSY`), and otherwise as `EXECABORT`. `HELLO`, `AUTH`, the subscribe commands, `CLIENT KILL`, `UNBLOCK`, `TRACKING` and `CACHING`, and `TIERCACHE EXPLAIN`, `VERIFY` and `PURGE` cannot be queued."},
		{name: "exec", arity: 1, run: exec, flags: control, differs: "A transaction of nothing but the reads that copies answer is answered from copies if it names one key, or only loader keys, or if Redis is down. On Redis Cluster the keys of any other must share a slot. Loader keys are loaded before the transaction runs, so one that it deletes and then reads is nil."},
		{name: "discard", arity: 1, run: discard, flags: control},
		{name: "watch", arity: -2, keys: allKeys, remote: watchKeys, flags: control | readOnly, differs: "It loads its loader keys first."},
		{name: "unwatch", arity: 1, run: unwatch, flags: redisRunsInMulti | shared | anyMaster},
		{name: "subscribe psubscribe ssubscribe", arity: -2, remote: subscribe, rights: subscribeRights, flags: whileSubscribed | waits, differs: "A subscription is live, or its connection is closed: when Redis is lost, demoted, or silent for `dead_after`, which is checked that often. While Redis is down or busy, the command waits a second for it, and then the connection is closed."},
		{name: "unsubscribe punsubscribe sunsubscribe", arity: -1, remote: subscribe, flags: whileSubscribed | waits},

		// The connection, answered by the node.
		{name: "hello", arity: -1, answer: hello, flags: handshake, differs: "It lists no modules, and cannot change the protocol during `WATCH` or a subscription."},
		{name: "auth", arity: -2, answer: auth, flags: handshake, differs: "It takes the node's [users](users.md) and passwords, or with none the upstream's credentials; never another of Redis's users."},
		{name: "acl|whoami", arity: 2, flags: nodeRunsInMulti, answer: whoAmI, differs: "It names the client's user on the node. The rest of `ACL` is about Redis's users."},
		{name: "select", arity: 2, answer: selectDB, flags: waits | redisRunsInMulti | anyMaster},
		{name: "ping", arity: -1, run: ping, flags: whileSubscribed | redisRunsInMulti | shared | readOnly | anyMaster, differs: "It answers `PONG` while Redis is down or busy with a script."},
		{name: "echo", arity: 2, answer: echo, flags: redisRunsInMulti | shared | readOnly | anyMaster},
		{name: "quit", arity: -1, answer: quitNow, flags: beforeAuth | whileSubscribed | control},
		{name: "reset", arity: 1, answer: resetCommand, flags: handshake | whileSubscribed | control},
		{name: "post host:", arity: -1, answer: hangUp, flags: beforeAuth | whileSubscribed | control},
		{name: "info", arity: -1, answer: info, flags: waits | nodeRunsInMulti, differs: "It is Redis's, with the node's own clients, commands, uptime and role, and the section `tiercache`. While Redis is down, only those."},
		{name: "client", arity: -2},
		{name: "client|id", arity: 2, flags: nodeRunsInMulti, answer: func(s *session, _ *request) []byte { return resp.Int(s.id) }},
		{name: "client|setname", arity: 3, flags: nodeRunsInMulti, answer: clientSetName},
		{name: "client|getname", arity: 2, flags: nodeRunsInMulti, answer: clientGetName},
		{name: "client|setinfo", arity: 4, flags: nodeRunsInMulti, answer: clientSetInfo},
		{name: "client|info", arity: 2, flags: nodeRunsInMulti, answer: clientInfo, differs: "It has fewer fields."},
		{name: "client|unblock", arity: -3, run: clientUnblock, differs: "It takes the ids of this node's clients."},
		{name: "client|tracking", arity: -3, answer: clientTracking, flags: waits, differs: "A key may be invalidated when it has not changed, and `NOLOOP` has no effect. Each message names one key, also with `BCAST`. Of a script's keys, the declared ones are tracked. Everything is invalidated when Redis is lost or returns. A key that `l1.prefixes` or `upstream.tracking` keeps the node from hearing of is invalidated as soon as it is read, and such a `PREFIX` is refused."},
		{name: "client|caching", arity: 3, answer: clientCaching},
		{name: "client|getredir", arity: 2, flags: nodeRunsInMulti, answer: func(s *session, _ *request) []byte { return resp.Int(redirection(s)) }},
		{name: "client|trackinginfo", arity: 2, flags: nodeRunsInMulti, answer: clientTrackingInfo},
		{name: "client|no-evict", arity: 3, flags: nodeRunsInMulti, answer: clientNoEvict, differs: "It has no effect, since a node closes only clients that do not read."},
		{name: "client|reply", arity: 3, answer: clientReply, inMulti: clientReplyInMulti, flags: waits, differs: "While replies are off, a command that fails because Redis is down closes the connection. In `MULTI` only `OFF` has an effect."},
		{name: "client|capa", arity: -3, flags: nodeRunsInMulti, answer: always(resp.OK), differs: "It has no effect, since a node is never a replica."},
		{name: "client|help", arity: 2, flags: nodeRunsInMulti, answer: clientHelp},
		{name: "tiercache", arity: -2},
		{name: "tiercache|explain", arity: 3, answer: explain, flags: waits, rights: ownRights("keyspace read slow", acl.Read)},
		{name: "tiercache|verify", arity: 3, answer: verify, flags: waits, rights: ownRights("keyspace read slow", acl.Read)},
		{name: "tiercache|hotkeys", arity: 2, flags: nodeRunsInMulti, answer: hotKeys, rights: ownRights("admin slow dangerous", 0)},
		{name: "tiercache|patterns", arity: 2, answer: patterns, flags: waits, rights: ownRights("admin slow dangerous", 0)},
		{name: "tiercache|purge", arity: 3, answer: purge, flags: waits | purges, rights: ownRights("keyspace write slow dangerous", acl.Write)},
		{name: "tiercache|region", arity: -3, run: fromRegion, rights: regionRights},
		{name: "tiercache|help", arity: 2, flags: nodeRunsInMulti, answer: tiercacheHelp, rights: ownRights("slow", 0)},

		// Commands that would harm the node's other clients.
		{name: "shutdown", arity: -1, refusal: "it would stop Redis for every client; send it to Redis itself, or SIGTERM to the node"},
		{name: "replicaof slaveof failover", arity: -1, refusal: "it would change the role of Redis for every client; send it to Redis itself"},
		{name: "monitor sync psync replconf", arity: -1, refusal: "it needs a direct connection to Redis"},
		{name: "sentinel", arity: -1, refusal: "a node is no Sentinel; connect to it as to a standalone Redis"},
		{name: "script|debug", refusal: "it needs a direct connection to Redis"},
		{name: "client|pause client|unpause", arity: -2, refusal: "it would pause the connections that all clients share"},
		{name: "client|no-touch client|import-source", arity: 3, refusal: "clients share their connections to Redis"},
	}, clusterRows()...)
}
