package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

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

// awaitPosition gives the replica the timeout to show a position that the master has had.
func (c *checker) awaitPosition(said replication, at Position, timeout time.Duration) error {
	for deadline, last := time.Now().Add(timeout), false; !said.Includes(at); {
		if last {
			return errors.New(faultLate)
		}
		time.Sleep(markedPause)
		last = time.Now().After(deadline)
		reply, err := c.do("INFO", "replication")
		if err != nil {
			return err
		}
		said = parseReplication(reply)
	}
	return nil
}

// tryStaleData says nothing of a server that keeps its settings to itself, since a node needs no CONFIG.
func (c *checker) tryStaleData() {
	const setting = "replica-serve-stale-data"
	reply, err := c.do("CONFIG", "GET", setting)
	if err != nil || reply.Field(setting) == nil {
		return
	}
	if reply.Field(setting).String() == "no" {
		err = errors.New(setting + " is no, so reads will fail while the master is out of reach")
	}
	c.result("answers without its master", err, "Run there: CONFIG SET "+setting+" yes. The node itself judges whether the replica is recent enough.")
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
		if fault == nil {
			c.result("keeps up with the master", c.awaitPosition(said, master.Position, r.cfg.Timeout),
				"Look at its link to the master, or raise upstream.timeout above its lag. Until then the master is read.")
		}
	}
	c.tryStaleData()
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
