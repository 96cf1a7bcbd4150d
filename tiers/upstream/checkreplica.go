package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"tiercache/internal/check"
	"tiercache/loader"
)

// tryInfo reports whether the server says where it is in its history, and what it says.
func (c *checker) tryInfo() (said replication, ok bool) {
	reply, err := c.do("INFO", "replication")
	if said = parseReplication(reply); err == nil && said.refusal != "" {
		err = errors.New(said.refusal)
	}
	c.result("gives its replication offset, which upstream.replica needs", err,
		remedyFor(reply, "INFO", fmt.Sprintf("Run: ACL SETUSER %s +info", cmp.Or(c.redis.Login().User, "default"))))
	return said, err == nil
}

// checkReplica reaches the replica as a node would, and compares it with the master, unless that is unknown.
func (r *Redis) checkReplica(ctx context.Context, master replication, patterns []*loader.Loader, report func(check.Result)) {
	server := r.replica.server
	c := &checker{redis: server.redis, patterns: patterns, addr: server.addr + " (the replica)", report: report}
	conn, hello, err := c.redis.sayHello(ctx, server.addr)
	if err != nil {
		c.result("accepts the node", err, "Check upstream.replica. It has the upstream's credentials and TLS, unless its URL gives its own. "+remedyForConnecting(err, atRedis, ""))
		return
	}
	c.conn = conn
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if !c.greet(hello) {
		return
	}
	if said, ok := c.tryInfo(); ok && master.Known() {
		var fault error
		if cause := replicaFault(master, said); cause != "" {
			fault = errors.New(cause)
		}
		c.result("follows the master", fault, "Name a replica of the upstream's master in upstream.replica, or wait until it has synchronized. Until then the master is read.")
	}
	if r.cfg.Tracking {
		_, err := c.do(trackingOn(ourPrefix + "check")...)
		c.result("allows CLIENT TRACKING", err, "Grant +client|tracking there too: a replica does not get its master's users.")
	}
	needs := []need{{"allows the reads that make copies", ourPrefix + "*", copyingReads(ourPrefix + "check")}}
	for _, l := range patterns {
		if db := l.Conf.DB; db != 0 {
			_, err := c.do("SELECT", strconv.Itoa(db))
			c.result(fmt.Sprintf("has database %d, for %s", db, l.Title()), err, "Grant +select, and give it as many databases as the master.")
		}
		needs = append(needs, need{"allows reads of the keys of " + l.Title(), keyParameter.ReplaceAllString(l.Conf.Key, "*"), copyingReads(sampleKey(l))})
	}
	if reply, err := c.do("MULTI"); err != nil {
		c.result("allows MULTI", err, remedyFor(reply, "MULTI", "Grant +multi, which only the rest of this check needs."))
		return
	}
	for _, n := range append(needs, need{"lets the node subscribe", ourPrefix + "*", [][]string{{r.subscribeCommand(), noticeChannel}}}) {
		c.try(n)
	}
}
