package server

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// The commands of a client's handshake. The node answers them itself, so a client can connect while Redis is down.

// oldestRedis is the version reported before Redis has been reached.
const oldestRedis = "7.0.0"

var errWrongPass = resp.Error("WRONGPASS invalid username-password pair or user is disabled.")

// Credentials is who may use a node: its own passwords, or else the upstream's. With none, anyone may.
func Credentials(cfg *conf.Config) (user string, passwords conf.Secrets) {
	if len(cfg.Password) == 0 && cfg.Upstream != nil && cfg.Upstream.Password != "" {
		return cmp.Or(cfg.Upstream.Username, "default"), conf.Secrets{cfg.Upstream.Password}
	}
	return "default", cfg.Password
}

// Accepts compares a password with each of passwords in constant time.
func Accepts(passwords conf.Secrets, password []byte) bool {
	given, matches := sha256.Sum256(password), 0
	for _, p := range passwords {
		want := sha256.Sum256([]byte(p))
		matches |= subtle.ConstantTimeCompare(given[:], want[:])
	}
	return matches == 1
}

func (c *conn) resetAuth() {
	_, passwords := Credentials(c.tiers.Config())
	c.anonymous = len(passwords) == 0
	c.authed = c.anonymous && !c.lockedOut()
	c.updateMode()
}

// lockedOut reports a client that was asked for no password, before a Redis that
// demands one. It gets nothing, or the node would give away what Redis protects.
func (c *conn) lockedOut() bool { return c.anonymous && c.tiers.Redis != nil && c.tiers.Redis.Locked() }

// followLock shuts a client out, or lets it back in, while it is connected.
func (c *conn) followLock() {
	if c.anonymous && c.authed == c.lockedOut() {
		c.authed = !c.authed
		c.updateMode()
	}
}

func (c *conn) logIn(user string, password []byte) bool {
	want, passwords := Credentials(c.tiers.Config())
	if len(passwords) > 0 && !Accepts(passwords, password) || user != want || len(passwords) == 0 && c.lockedOut() {
		return false
	}
	c.authed, c.anonymous = true, len(passwords) == 0
	c.updateMode()
	return true
}

func (c *conn) auth(r *request) {
	_, passwords := Credentials(c.tiers.Config())
	user := "default"
	if len(r.args) == 3 {
		user = string(r.args[1])
	}
	switch {
	case len(r.args) > 3:
		c.send(errSyntax)
	case len(r.args) == 2 && len(passwords) == 0:
		c.fail("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case !c.logIn(user, r.args[len(r.args)-1]):
		c.send(errWrongPass)
	default:
		c.send(resp.OK)
	}
}

func (c *conn) hello(r *request) {
	proto, refusal := c.proto, []byte(nil)
	if len(r.args) > 1 {
		proto, refusal = c.helloOptions(r.args[1:])
	}
	switch {
	case refusal != nil:
		c.send(refusal)
		return
	case !c.authed:
		c.fail("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")
		return
	case proto != c.proto && (c.watch != nil || c.subscriber != nil):
		c.fail("ERR the protocol cannot change during WATCH or a subscription")
		return
	}
	c.setProtocol(proto)
	out := proto.AppendMap(c.out, 7)
	for _, text := range []string{"server", "redis", "version", c.redisVersion(), "proto"} {
		out = resp.AppendBulk(out, text)
	}
	out = redcon.AppendInt(resp.AppendBulk(redcon.AppendInt(out, int64(proto)), "id"), c.id)
	for _, text := range []string{"mode", "standalone", "role", "master", "modules"} {
		out = resp.AppendBulk(out, text)
	}
	c.out = redcon.AppendArray(out, 0)
}

func (c *conn) helloOptions(args [][]byte) (resp.Protocol, []byte) {
	version, ok := integer(args[0])
	switch {
	case !ok:
		return 0, resp.Error("ERR Protocol version is not an integer or out of range")
	case version != 2 && version != 3:
		return 0, resp.Error("NOPROTO unsupported protocol version")
	}
	var name []byte
	for rest := args[1:]; len(rest) > 0; {
		switch {
		case isWord(rest[0], "AUTH") && len(rest) >= 3:
			if !c.logIn(string(rest[1]), rest[2]) {
				return 0, errWrongPass
			}
			rest = rest[3:]
		case isWord(rest[0], "SETNAME") && len(rest) >= 2:
			name, rest = rest[1], rest[2:]
		default:
			return 0, resp.Error(fmt.Sprintf("ERR Syntax error in HELLO option '%s'", clip(rest[0], 128)))
		}
	}
	if name != nil && c.authed {
		return resp.Protocol(version), c.setName(name)
	}
	return resp.Protocol(version), nil
}

func (c *conn) redisVersion() string {
	if c.tiers.Redis == nil {
		return oldestRedis
	}
	return cmp.Or(c.tiers.Redis.Version(), oldestRedis)
}

func (c *conn) setProtocol(proto resp.Protocol) {
	c.proto = proto
	c.identity.update(func(i *identity) { i.proto = proto })
}

func (c *conn) setDB(db int) {
	c.db = db
	c.identity.update(func(i *identity) { i.db = db })
}

func (c *conn) databaseNamed(arg []byte) (int, []byte) {
	db, ok := integer(arg)
	count := 16
	if c.tiers.Redis != nil {
		count = c.tiers.Redis.Databases()
	}
	switch {
	case !ok || db != int64(int32(db)):
		return 0, errNotInteger
	case db != 0 && c.tiers.Redis != nil && c.tiers.Redis.Clustered():
		return 0, resp.Error("ERR SELECT is not allowed in cluster mode")
	case db < 0 || db >= int64(count):
		return 0, resp.Error("ERR DB index is out of range")
	}
	return int(db), nil
}

func (c *conn) selectDB(r *request) {
	db, refusal := c.databaseNamed(r.args[1])
	if refusal != nil {
		c.send(refusal)
		return
	}
	if w := c.watch; w != nil && db != c.db {
		w.selected = true
		if _, err := upstream.Do(w.conn, "SELECT", strconv.Itoa(db)); err != nil {
			w.conn.Close() // or its next command would run in the wrong database
		}
	}
	c.setDB(db)
	c.send(resp.OK)
}

func (c *conn) ping(r *request) {
	switch {
	case len(r.args) > 2:
		c.send(wrongArity("ping"))
	case c.subscribedInRESP2() && len(c.pending) > 0:
		c.later()
	case c.subscribedInRESP2(): // through Redis, so that it follows the messages already published
		pong := resp.AppendCommand(nil, "pong", string(slices.Concat(r.args[1:]...)))
		c.sendToStreams(slices.Collect(maps.Keys(c.subscriber.streams)), nil, pong)
	case len(r.args) == 2:
		c.echo(r)
	default:
		c.out = redcon.AppendString(c.out, "PONG")
	}
}

func (c *conn) echo(r *request) { c.out = resp.AppendBulk(c.out, r.args[1]) }

func (c *conn) quitNow(*request) {
	c.send(resp.OK)
	c.quit = true
}

// hangUp ends a connection that speaks HTTP, as a web page can make a browser do.
func (c *conn) hangUp(*request) { c.quit = true }

func (c *conn) reset() {
	c.transaction = nil
	c.endWatch()
	c.unsubscribeAll()
	c.stopTracking()
}

func (c *conn) resetCommand(*request) {
	c.reset()
	c.setDB(0)
	c.setProtocol(resp.RESP2)
	c.identity.update(func(i *identity) { i.name = "" })
	c.resetAuth()
	c.out = redcon.AppendString(c.out, "RESET")
}

func (c *conn) role(*request) {
	c.out = redcon.AppendArray(redcon.AppendInt(resp.AppendBulk(redcon.AppendArray(c.out, 3), "master"), 0), 0)
}
