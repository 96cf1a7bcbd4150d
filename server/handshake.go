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
	"tiercache/tiers"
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

// access is whether a client may run commands.
type access struct {
	authed bool
	// anonymous says that the node asked it for no password.
	anonymous bool
}

func (a *access) reset(t *tiers.Tiers) {
	_, passwords := Credentials(t.Config())
	a.anonymous = len(passwords) == 0
	a.authed = a.anonymous && !a.lockedOut(t)
}

// lockedOut reports a client that was asked for no password, before a Redis that
// demands one. It gets nothing, or the node would give away what Redis protects.
func (a *access) lockedOut(t *tiers.Tiers) bool { return a.anonymous && t.Redis.Locked() }

// followLock shuts a client out, or lets it back in, while it is connected.
func (a *access) followLock(t *tiers.Tiers) {
	if a.anonymous {
		a.authed = !a.lockedOut(t)
	}
}

func (a *access) logIn(t *tiers.Tiers, user string, password []byte) bool {
	want, passwords := Credentials(t.Config())
	if len(passwords) > 0 && !Accepts(passwords, password) || user != want || len(passwords) == 0 && a.lockedOut(t) {
		return false
	}
	a.authed, a.anonymous = true, len(passwords) == 0
	return true
}

func auth(s *session, r *request) []byte {
	_, passwords := Credentials(s.tiers.Config())
	user := "default"
	if len(r.args) == 3 {
		user = string(r.args[1])
	}
	switch {
	case len(r.args) > 3:
		return errSyntax
	case len(r.args) == 2 && len(passwords) == 0:
		return resp.Error("ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?")
	case !s.access.logIn(s.tiers, user, r.args[len(r.args)-1]):
		return errWrongPass
	}
	return resp.OK
}

func hello(s *session, r *request) []byte {
	proto, refusal := s.proto, []byte(nil)
	if len(r.args) > 1 {
		proto, refusal = helloOptions(s, r.args[1:])
	}
	switch {
	case refusal != nil:
		return refusal
	case !s.access.authed:
		return resp.Error("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")
	case proto != s.proto && (s.watch != nil || s.subscriber != nil):
		return resp.Error("ERR the protocol cannot change during WATCH or a subscription")
	}
	s.setProtocol(proto)
	out := proto.AppendMap(nil, 7)
	for _, text := range []string{"server", "redis", "version", redisVersion(s), "proto"} {
		out = resp.AppendBulk(out, text)
	}
	out = redcon.AppendInt(resp.AppendBulk(redcon.AppendInt(out, int64(proto)), "id"), s.id)
	for _, text := range []string{"mode", "standalone", "role", "master", "modules"} {
		out = resp.AppendBulk(out, text)
	}
	return redcon.AppendArray(out, 0)
}

func helloOptions(s *session, args [][]byte) (resp.Protocol, []byte) {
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
			if !s.access.logIn(s.tiers, string(rest[1]), rest[2]) {
				return 0, errWrongPass
			}
			rest = rest[3:]
		case isWord(rest[0], "SETNAME") && len(rest) >= 2:
			name, rest = rest[1], rest[2:]
		default:
			return 0, resp.Error(fmt.Sprintf("ERR Syntax error in HELLO option '%s'", clip(rest[0], 128)))
		}
	}
	if name != nil && s.access.authed {
		return resp.Protocol(version), setName(s, name)
	}
	return resp.Protocol(version), nil
}

func redisVersion(s *session) string { return cmp.Or(s.tiers.Redis.Version(), oldestRedis) }

func databaseNamed(s *session, arg []byte) (int, []byte) {
	switch db, ok := integer(arg); {
	case !ok || db != int64(int32(db)):
		return 0, errNotInteger
	case db != 0 && s.tiers.Redis.Clustered():
		return 0, resp.Error("ERR SELECT is not allowed in cluster mode")
	case db < 0 || db >= int64(s.tiers.Redis.Databases()):
		return 0, resp.Error("ERR DB index is out of range")
	default:
		return int(db), nil
	}
}

func selectDB(s *session, r *request) []byte {
	db, refusal := databaseNamed(s, r.args[1])
	if refusal != nil {
		return refusal
	}
	if w := s.watch; w != nil && db != s.db {
		w.selected = true
		if _, err := upstream.Do(w.conn, "SELECT", strconv.Itoa(db)); err != nil {
			w.conn.Close() // or its next command would run in the wrong database
		}
	}
	s.setDB(db)
	return resp.OK
}

var (
	pongReply  = []byte("+PONG\r\n")
	resetReply = []byte("+RESET\r\n")
	roleReply  = []byte("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n")
)

func ping(s *session, r *request) outcome {
	switch {
	case len(r.args) > 2:
		return s.reply(wrongArity("ping"))
	case subscribedInRESP2(s) && !s.out.Empty():
		return wait
	case subscribedInRESP2(s): // through Redis, so that it follows the messages already published
		pong := resp.AppendCommand(nil, "pong", string(slices.Concat(r.args[1:]...)))
		sendToStreams(s, slices.Collect(maps.Keys(s.subscriber.streams)), nil, pong)
		return done
	case len(r.args) == 2:
		return s.reply(echo(s, r))
	}
	return s.reply(pongReply)
}

func echo(_ *session, r *request) []byte { return resp.AppendBulk(nil, r.args[1]) }

func quitNow(s *session, _ *request) []byte {
	s.out.Close()
	return resp.OK
}

// hangUp ends a connection that speaks HTTP, as a web page can make a browser do.
func hangUp(s *session, _ *request) []byte {
	s.out.Close()
	return nil
}

func resetCommand(s *session, _ *request) []byte {
	s.reset()
	s.setDB(0)
	s.setProtocol(resp.RESP2)
	s.identity.update(func(i *identity) { i.name = "" })
	s.access.reset(s.tiers)
	return resetReply
}
