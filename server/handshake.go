package server

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// The commands of a client's handshake. The node answers them itself, so a client can connect while Redis is down.

// oldestRedis is the version reported before Redis has been reached.
const oldestRedis = "7.0.0"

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
	out = appendBulks(out, "server", "redis", "version", redisVersion(s), "proto")
	out = redcon.AppendInt(resp.AppendBulk(redcon.AppendInt(out, int64(proto)), "id"), s.id)
	return redcon.AppendArray(appendBulks(out, "mode", s.mode(), "role", "master", "modules"), 0)
}

func (c *client) mode() string {
	if c.clusterPort {
		return "cluster"
	}
	return "standalone"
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
			if !logIn(s, string(rest[1]), rest[2]) {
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
	case db != 0 && (s.clusterPort || s.tiers.Redis.Clustered()):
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
		w.altered = true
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
	if s.replyMode == repliesOff {
		setReplyMode(s, repliesOn)
	}
	s.setDB(0)
	s.setProtocol(resp.RESP2)
	s.identity.update(func(i *identity) { i.name = "" })
	logOut(s)
	return resetReply
}
