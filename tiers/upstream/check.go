package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"tiercache/conf"
	"tiercache/internal/check"
	"tiercache/internal/resp"
	"tiercache/loader"
)

const oldestRedis = 7

// Check reaches each master as a node would, and tries each permission that a
// node with those loaders and computed patterns needs there. It changes no data.
func Check(ctx context.Context, cfg *conf.Config, patterns []*loader.Loader, report func(check.Result)) {
	if cfg.Upstream == nil {
		return
	}
	r, err := New(cfg.Upstream, nil, nil, slog.New(slog.DiscardHandler))
	if replica := cfg.Replica(); err == nil && replica != nil {
		err = r.UseReplica(replica)
	}
	if err != nil {
		report(check.Result{What: "upstream.tls", Err: err, Remedy: "Name PEM files that this user can read."})
		return
	}
	defer r.Close()
	r.Configure(cfg)
	if db := cfg.Upstream.DB; db != 0 {
		report(check.Result{What: fmt.Sprintf("upstream.url names database %d", db), Note: "That is the default db of loaders and computed patterns. " +
			"Clients begin in database 0, as on Redis, so keep the number in their URLs."})
	}
	var master replication
	for _, addr := range r.checkMasters(ctx, report) {
		c := &checker{redis: r, patterns: patterns, addr: addr, report: report}
		c.run(ctx)
		master = c.replication
	}
	if r.replica != nil {
		r.checkReplica(ctx, master, patterns, report)
	}
}

// checker checks one master.
type checker struct {
	redis    *Redis
	patterns []*loader.Loader
	addr     string
	report   func(check.Result)

	conn        net.Conn
	lost        error
	replication replication // if there is a replica
}

func (c *checker) result(what string, err error, remedy string) {
	c.report(check.Result{What: "Redis " + c.addr + " " + what, Err: err, Remedy: remedy})
}

func (c *checker) run(ctx context.Context) {
	conn, hello, err := c.redis.sayHello(ctx, c.addr)
	if turnedUsAway(err) {
		c.result("accepts the node", err, remedyForConnecting(err, atRedis, "Mend what it reports. The node needs a master that runs Redis 7 or later."))
		return
	} else if err != nil {
		c.result("answers", err, remedyForConnecting(err, atRedis, "If it is running, check the address, that upstream uses TLS if and only if it does, and whether it wants upstream.tls.cert and key."))
		return
	}
	c.conn = conn
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if !c.greet(hello) {
		return
	}
	if c.redis.cfg.Tracking {
		reply, err := c.do(trackingOn(ourPrefix + "check")...) // a prefix that no push will match
		if err != nil {
			err = fmt.Errorf("upstream.tracking is on, but: %w", err)
		}
		remedy := "Grant +client|tracking, or set upstream.tracking to false."
		if reply.Code() == "ERR" {
			remedy = "It has no CLIENT TRACKING with BCAST, so set upstream.tracking to false. A write made straight to Redis is then seen within l1.max_age."
		}
		c.result("allows CLIENT TRACKING", err, remedy)
	}
	if c.redis.replica != nil {
		c.replication, _ = c.tryInfo()
	}
	c.tryShards()
	for _, l := range c.patterns {
		if db := l.Conf.DB; db != 0 {
			reply, err := c.do("SELECT", strconv.Itoa(db))
			c.result(fmt.Sprintf("has database %d, for %s", db, l.Title()), err,
				remedyFor(reply, "SELECT", "Grant +select, or change "+l.Path("db")+" or the number in upstream.url. Redis Cluster and many managed services have only database 0."))
		}
	}

	// Redis judges a command as it queues it, and runs none without EXEC.
	if reply, err := c.do("MULTI"); err != nil {
		c.result("allows MULTI", err, remedyFor(reply, "MULTI", "Grant +multi and +exec. Transactions need them, and so does the rest of this check."))
		return
	}
	for _, need := range c.needs() {
		c.try(need)
	}
}

// tryShards runs a script, as the node does to learn of shards, and then one with each pattern's key and its fence.
func (c *checker) tryShards() {
	command := acrossShards
	if c.redis.Clustered() {
		command = emptyScript(acrossShards[len(acrossShards)-1])
	}
	reply, err := c.do(command...)
	if reply.Code() == "ERR" && !isCrossSlot(reply) { // permissions are tried later
		c.result("runs scripts", err, remedyForUnknown("EVAL_RO"))
	}
	if !isCrossSlot(reply) {
		return
	}
	c.redis.explored(reply)
	c.result("has several shards behind its address", nil, "")
	for _, l := range c.patterns {
		if reply, err := c.do(emptyScript(sampleKey(l), c.redis.FenceOf(sampleKey(l)))...); isCrossSlot(reply) {
			c.result("keeps the keys of "+l.Title()+" on one shard with their fences", err,
				"Give the database a hashing policy that honours {tags}, as the standard one does, and leave unpaired braces out of the key.")
		}
	}
}

// greet reports whether the rest can be tried.
func (c *checker) greet(hello resp.Value) bool {
	version := hello.Field("version").String()
	major, _, _ := strings.Cut(version, ".")
	if n, _ := strconv.Atoi(major); n < oldestRedis {
		c.result("is recent enough", fmt.Errorf("its version is %s", version), "Upgrade to Redis 7 or later, or to Valkey.")
		return false
	}
	switch mode := hello.Field("mode").String(); {
	case mode == "cluster" && !c.redis.Clustered():
		c.result("holds every key", errors.New("it is a node of a Redis Cluster"), "List it in upstream.cluster.addrs.")
		return false
	case mode == "sentinel":
		c.result("holds keys", errors.New("it is a Sentinel"), "List it in upstream.sentinel.addrs.")
		return false
	}
	reply, err := c.do("PING")
	c.result("answers, and is version "+version, err, remedyFor(reply, "PING", "Grant +ping, and wait until Redis is neither loading nor busy."))
	return err == nil
}

func (c *checker) do(command ...string) (resp.Value, error) {
	if c.lost != nil {
		return nil, c.lost
	}
	_ = c.conn.SetDeadline(time.Now().Add(c.redis.cfg.DeadAfter))
	replies, err := exchange(c.conn, [][]string{command})
	if c.lost = err; err != nil {
		return nil, err
	}
	return replies[0], orReplyError(replies, nil)
}

// need is something that a node does, as the commands that it or its scripts send.
type need struct {
	what     string
	keys     string // an ACL pattern that covers them
	commands [][]string
}

func copyingReads(key string) [][]string {
	return [][]string{
		{"GET", key}, {"PTTL", key}, {"EVAL_RO", "return", "1", key}, {"TYPE", key},
		{"HLEN", key}, {"MEMORY", "USAGE", key}, {"HGETALL", key}, {"HPTTL", key, "FIELDS", "1", "field"},
	}
}

func (c *checker) needs() []need {
	// Which plain keys clients use is unknown, so one of ours stands for them.
	needs := []need{
		{"lists its commands", "", [][]string{{"COMMAND"}}},
		{"allows the reads that make copies", ourPrefix + "*", copyingReads(ourPrefix + "check")},
	}
	if c.redis.cfg.Tracking || len(c.patterns) > 0 {
		needs = append(needs, need{"lets the node subscribe, which limits what it queues for a node that does not read", ourPrefix + "*", [][]string{
			{c.redis.subscribeCommand(), noticeChannel}, {c.redis.publishCommand(), noticeChannel, ""},
		}})
	}
	if c.redis.Clustered() {
		needs = append(needs, need{"lets a moving slot be followed", "", [][]string{{"ASKING"}}})
	}
	if len(c.patterns) == 0 {
		return needs
	}
	fence := c.redis.FenceOf("check")
	needs = append(needs, need{"allows fences", ourPrefix + "*", [][]string{
		{"EVAL", "return", "1", fence}, {"SET", fence, "1", "GET"}, {"PEXPIRE", fence, "1"}, {"GET", fence}, {"MGET", fence}, {"DEL", fence},
	}}, need{"allows purges", ourPrefix + "*", [][]string{{"SCAN", "0"}, {"UNLINK", fence}}})
	for _, l := range c.patterns {
		key := sampleKey(l)
		commands := append(copyingReads(key), [][]string{
			{"EVAL", "return", "1", key}, {"EXISTS", key}, {"DUMP", key}, {"SET", key, "1"}, {"PEXPIRE", key, "1"}, {"DEL", key}, {"UNLINK", key},
		}...)
		commands = append(commands, map[conf.Format][][]string{
			conf.FormatHash: {{"HSET", key, "field", "1"}},
			conf.FormatMap:  {{"HSET", key, "field", "1"}},
			conf.FormatSet:  {{"SADD", key, "1"}, {"SMEMBERS", key}},
			conf.FormatZSet: {{"ZADD", key, "1", "1"}, {"ZRANGE", key, "0", "0"}},
			conf.FormatList: {{"RPUSH", key, "1"}, {"LRANGE", key, "0", "0"}},
		}[l.Conf.Format]...)
		if l.Conf.Expires != "" {
			commands = append(commands, []string{"PEXPIREAT", key, "1"})
		}
		needs = append(needs, need{"allows the keys of " + l.Title(), keyParameter.ReplaceAllString(l.Conf.Key, "*"), commands})
	}
	return needs
}

var keyParameter = regexp.MustCompile(`<[^<>]*>`)

func sampleKey(l *loader.Loader) string { return keyParameter.ReplaceAllString(l.Conf.Key, "1") }

func (c *checker) try(n need) {
	var (
		fault  error
		grants []string
		note   string
	)
	remedy := "Mend what Redis reports."
	for _, command := range n.commands {
		reply, err := c.do(command...)
		switch code := reply.Code(); {
		case err == nil || IsRedirection(reply) || isCrossSlot(reply): // permissions are judged first
		case code == "ERR" && command[0] == "HPTTL": // its hashes have no fields that expire
		case isUnknown(reply) && command[0] == "MEMORY":
			note = " (but it has no MEMORY USAGE, so no plain hash is copied whole)"
		case isUnknown(reply):
			if fault == nil {
				fault, remedy = err, remedyForUnknown(command[0])
			}
		case code == "READONLY":
			note = " (but it is a read-only replica, so loaded rows stay in memory)"
		case code == "NOPERM":
			fault, grants = cmp.Or(fault, err), append(grants, grantFor(command, reply, n.keys)...)
		case code == "OOM":
			fault, remedy = cmp.Or(fault, err), "Raise its maxmemory, or give it a maxmemory-policy that evicts."
		default:
			fault = cmp.Or(fault, err)
		}
	}
	if slices.Sort(grants); len(grants) > 0 {
		remedy = fmt.Sprintf("Run: ACL SETUSER %s %s", cmp.Or(c.redis.Login().User, "default"), strings.Join(slices.Compact(grants), " "))
	}
	c.result(n.what+note, fault, remedy)
}

// grantFor is the ACL rules whose absence a NOPERM reply complains of.
func grantFor(command []string, denial resp.Value, keys string) []string {
	name := "+" + strings.ToLower(command[0])
	switch {
	case len(command) > 1 && command[1] == noticeChannel: // a new user has no channels either
		return []string{name, "&" + keys}
	case !strings.Contains(denial.String(), "to run the"):
		return []string{"~" + keys}
	case command[0] == "MEMORY":
		return []string{"+memory|usage"}
	}
	return []string{name}
}

// checkMasters returns the masters' addresses.
func (r *Redis) checkMasters(ctx context.Context, report func(check.Result)) (addrs []string) {
	switch {
	case r.cfg.Cluster != nil:
		mapper := &slotMapper{redis: r}
		defer mapper.asked.close()
		learned, err := mapper.lookup(ctx)
		report(check.Result{What: "Redis Cluster says where its slots are", Err: err,
			Remedy: remedyForConnecting(err, atRedis, "Check upstream.cluster.addrs, and grant +cluster|slots and +cluster|nodes. "+
				"A server without them, or a service with one endpoint for all its shards, goes in upstream.url.")})
		for _, span := range learned.ranges {
			addrs = distinctInOrder(addrs, []string{span.addr})
		}
	case r.cfg.Sentinel != nil:
		var best claim
		for _, addr := range r.cfg.Sentinel.Addrs {
			sentinel := r.sentinelAt(addr)
			said, err := r.askSentinel(ctx, sentinel)
			sentinel.close()
			report(check.Result{What: "Sentinel " + addr + " names the master", Err: err,
				Remedy: remedyForConnecting(err, atSentinel, "Check master, addrs, username and password in upstream.sentinel.")})
			if err == nil && said.epoch >= best.epoch {
				best, addrs = said, []string{said.addr}
			}
		}
	default:
		addrs = []string{r.cfg.Addr}
	}
	return addrs
}
