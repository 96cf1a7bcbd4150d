package upstream

import (
	"cmp"
	"context"
	"net"
	"strconv"
	"strings"

	"tiercache/conf"
	"tiercache/internal/resp"
)

type dialer interface {
	DialContext(ctx context.Context, network, addr string) (net.Conn, error)
}

func (r *Redis) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if addr == "" {
		return nil, errNoMaster
	}
	return r.dialer.DialContext(ctx, network, addr)
}

// dial returns a connection that is ready for calls. None is written before the
// handshake has succeeded, or a refused SELECT would send it to database 0.
func (p *pipe) dial() (net.Conn, error) {
	r := p.master.redis
	// A retired master may still take writes, which would be lost.
	defer context.AfterFunc(p.master.ctx, func() { p.close(errRetired) })()
	conn, err := r.dial(p.ctx, cmp.Or(r.cfg.Network, "tcp"), p.master.addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(p.ctx, func() { _ = conn.Close() })()
	if err = p.shakeHands(conn); err == nil && p.master.retired() {
		err = errRetired
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// handshakeRefused is a Redis that answers, but will not have us.
type handshakeRefused string

func (e handshakeRefused) Error() string { return string(e) }

func (p *pipe) shakeHands(conn net.Conn) error {
	r := p.master.redis
	commands := [][]string{r.helloCommand(p.proto)}
	if p.login != (Login{}) {
		commands[0] = p.login.hello(p.proto)
	}
	f, _ := p.keeper.(*feed)
	if f != nil {
		commands[0][len(commands[0])-1] = feedName
	}
	if p.db != 0 {
		commands = append(commands, []string{"SELECT", strconv.Itoa(p.db)})
	}
	required := len(commands)
	if f != nil {
		commands = append(commands, f.handshake()...)
	}
	replies, err := exchange(conn, commands)
	if err != nil {
		return err
	}
	if _, redials := p.keeper.(*Link); redials {
		r.noteAccess(replies[0].Code())
	}
	if err := r.judgeHello(replies[0]); err != nil {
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
		f.shookHands(replies[required:])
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

func (r *Redis) helloCommand(proto resp.Protocol) []string {
	return r.Login().hello(proto)
}

// Login is the node's credentials as they are now.
func (r *Redis) Login() Login { return Login{r.cfg.Username, r.cfg.Password} }

// Login is a user of Redis.
type Login struct {
	User     string
	Password conf.Secret
}

func (l Login) hello(proto resp.Protocol) []string {
	hello := []string{"HELLO", strconv.Itoa(int(proto))}
	if l != (Login{}) {
		hello = append(hello, "AUTH", cmp.Or(l.User, "default"), string(l.Password))
	}
	return append(hello, "SETNAME", "tiercache")
}

// judgeHello returns why a server that gave this reply to HELLO cannot be used.
func (r *Redis) judgeHello(reply resp.Value) error {
	switch {
	case reply.Code() == "ERR" && strings.Contains(reply.String(), "unknown command"): // the text would repeat the password
		return handshakeRefused("HELLO was refused: Redis 7 or later is needed")
	case reply.IsError():
		return handshakeRefused("HELLO was refused: " + reply.String())
	case r.cfg.Sentinel != nil && roleOf(reply) != "master":
		return handshakeRefused("Sentinel names it as the master, but it is a replica")
	}
	return nil
}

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
