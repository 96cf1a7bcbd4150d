package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
)

// The names under which CLIENT LIST shows the node's connections.
const clientName, feedName = "tiercache", "tiercache-feed"

type dialer interface {
	DialContext(ctx context.Context, network, addr string) (net.Conn, error)
}

// readTLS sets what new connections trust and present.
func (r *Redis) readTLS(files *conf.ClientTLS) error {
	secure, err := files.Config()
	if secure != nil {
		r.secure.Store(&tls.Dialer{NetDialer: &net.Dialer{Timeout: r.cfg.DeadAfter}, Config: secure})
	}
	return err
}

// dial makes every connection to Redis and to the Sentinels.
func (r *Redis) dial(ctx context.Context, addr string) (net.Conn, error) {
	if addr == "" {
		return nil, errNoMaster
	}
	via := r.dialer
	if secure := r.secure.Load(); secure != nil {
		via = secure
	}
	return via.DialContext(ctx, cmp.Or(r.cfg.Network, "tcp"), addr)
}

// connectAs dials, and has greet shake hands before ctx ends.
func (r *Redis) connectAs(ctx context.Context, addr string, login Login, greet func(net.Conn, Login) error) (net.Conn, error) {
	conn, err := r.dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := greet(conn, login); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// connect is connectAs with the node's own login.
func (r *Redis) connect(ctx context.Context, addr string, greet func(net.Conn, Login) error) (conn net.Conn, err error) {
	err = r.logIn(atRedis, addr, func(login Login) error {
		conn, err = r.connectAs(ctx, addr, login, greet)
		return err
	})
	return conn, err
}

// sayHello is the whole handshake of a connection that no pipe will have. It returns HELLO's reply.
func (r *Redis) sayHello(ctx context.Context, addr string) (conn net.Conn, hello resp.Value, err error) {
	conn, err = r.connect(ctx, addr, func(conn net.Conn, login Login) error {
		_ = conn.SetDeadline(time.Now().Add(r.cfg.DeadAfter))
		replies, err := exchange(conn, [][]string{login.hello(resp.RESP3, clientName)})
		if err != nil {
			return err
		}
		hello = replies[0]
		return r.judgeHello(hello, login)
	})
	return conn, hello, err
}

// dial returns a connection that is ready for calls. None is written before the
// handshake has succeeded, or a refused SELECT would send it to database 0.
func (p *pipe) dial() (net.Conn, error) {
	r := p.master.redis
	// A retired master may still take writes, which would be lost.
	defer context.AfterFunc(p.master.ctx, func() { p.close(errRetired) })()
	if p.login != (Login{}) { // a client's, whose refusal says nothing of the node's
		return r.connectAs(p.ctx, p.master.addr, p.login, p.shakeHands)
	}
	return r.connect(p.ctx, p.master.addr, func(conn net.Conn, login Login) error {
		p.loggedIn.Store(&login)
		return p.shakeHands(conn, login)
	})
}

// handshakeRefused is a Redis that answers, but will not have us.
type handshakeRefused string

func (e handshakeRefused) Error() string { return string(e) }

func (p *pipe) shakeHands(conn net.Conn, login Login) error {
	r := p.master.redis
	name := clientName
	f, _ := p.keeper.(*feed)
	if f != nil {
		name = feedName
	}
	commands := [][]string{login.hello(p.proto, name)}
	if p.db != 0 {
		commands = append(commands, []string{"SELECT", strconv.Itoa(p.db)})
	}
	required, forReplica := len(commands), p.replicaHandshake()
	commands = append(commands, forReplica...)
	ofFeed := len(commands)
	if r.replicaOf != nil {
		required = ofFeed
	}
	if f != nil {
		commands = append(commands, f.handshake()...)
	}
	replies, err := exchange(conn, commands)
	if err != nil {
		return err
	}
	err = r.judgeHello(replies[0], login)
	if _, redials := p.keeper.(*Link); redials {
		r.noteAccess(err)
	}
	if err != nil {
		return err
	}
	p.id.Store(int64(number(replies[0].Field("id"))))
	p.isMaster = roleOf(replies[0]) == "master"
	r.setVersion(redisVersion(replies[0]))
	for i, reply := range replies {
		if reply.IsError() && (i < required || NotServing(reply)) {
			return handshakeRefused(commands[i][0] + " was refused: " + reply.String())
		}
	}
	if f != nil {
		f.shookHands(replies[ofFeed:])
	}
	if forReplica != nil {
		p.reached(replies[ofFeed-len(forReplica)])
	}
	if p.master.retired() {
		return errRetired
	}
	return nil
}

// redisVersion is the redis_version of the server's INFO, which every Valkey holds at that of its fork.
func redisVersion(hello resp.Value) string {
	if hello.Field("server").String() == "valkey" {
		return "7.2.4"
	}
	return hello.Field("version").String()
}

const errNoHello = handshakeRefused("HELLO was refused: Redis 7 or later is needed")

// judgeHello returns why a server that gave this reply to HELLO cannot be used.
func (r *Redis) judgeHello(reply resp.Value, login Login) error {
	switch {
	case isUnknown(reply) || reply.Code() == "NOPROTO":
		return errNoHello
	case reply.Code() == "NOAUTH" && login != Login{}: // how some servers answer a command that they lack
		return fmt.Errorf("%w (it answers the credentials with %w)", errNoHello, login.refusal(reply.String()))
	case reply.IsError():
		return fmt.Errorf("HELLO was refused: %w", login.refusal(reply.String()))
	case r.cfg.Sentinel != nil && roleOf(reply) != "master":
		return handshakeRefused("Sentinel names it as the master, but it is a replica")
	}
	return nil
}

var unknownCommand = regexp.MustCompile(`(?i)^ERR (unknown|unsupported) (sub)?command|^ERR .*\b(not (allowed|supported)|disabled)\b`)

// isUnknown reports a command that the server lacks, or that has been renamed or turned off.
func isUnknown(reply resp.Value) bool { return reply.IsError() && unknownCommand.Match(reply.Bytes()) }

// exchange runs commands on a connection that has no reader yet. It reads byte
// by byte, so as to leave the first push to that reader.
func exchange(conn net.Conn, commands [][]string) ([]resp.Value, error) {
	var wire []byte
	for _, command := range commands {
		wire = resp.AppendCommand(wire, command...)
	}
	if _, err := conn.Write(wire); err != nil {
		return nil, err
	}
	var (
		replies []resp.Value
		reply   []byte
		scanner resp.Scanner
	)
	for len(replies) < len(commands) {
		var next [1]byte
		if _, err := conn.Read(next[:]); err != nil {
			return nil, err
		}
		reply = append(reply, next[0])
		if n, err := scanner.Next(reply); err != nil || len(reply) > 64<<10 {
			return nil, resp.ProtocolError("the server does not answer as Redis does")
		} else if n > 0 {
			replies, reply = append(replies, reply), nil
		}
	}
	return replies, nil
}
