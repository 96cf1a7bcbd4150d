package server

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"tiercache/internal/resp"
	"tiercache/tiers/upstream"
)

// CLIENT acts on the node's own clients, never on its connections to Redis.

const maxClientName = 1024

// identity is what other connections may know of a client.
type identity struct {
	since                     time.Time
	name, library, libVersion string
	db                        int
	proto                     resp.Protocol
	subscriber, gone          bool
}

type sharedIdentity struct {
	mu sync.Mutex
	identity
}

func (s *sharedIdentity) update(change func(*identity)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.identity)
}

func (s *sharedIdentity) snapshot() identity {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.identity
}

func isPrintable(text []byte) bool {
	return len(text) <= maxClientName && !bytes.ContainsFunc(text, func(r rune) bool { return r < '!' || r > '~' })
}

func (c *conn) setName(name []byte) (refusal []byte) {
	if !isPrintable(name) {
		return resp.Error("ERR Client names cannot contain spaces, newlines or special characters.")
	}
	c.identity.update(func(i *identity) { i.name = string(name) })
	return nil
}

func (c *conn) clientSetName(r *request) {
	if refusal := c.setName(r.args[2]); refusal != nil {
		c.send(refusal)
		return
	}
	c.send(resp.OK)
}

func (c *conn) clientGetName(*request) {
	if name := c.identity.snapshot().name; name != "" {
		c.out = resp.AppendBulk(c.out, name)
		return
	}
	c.send(c.proto.Null())
}

func (c *conn) clientSetInfo(r *request) {
	attribute, value := r.args[2], string(r.args[3])
	switch {
	case !isWord(attribute, "LIB-NAME") && !isWord(attribute, "LIB-VER"):
		c.fail(fmt.Sprintf("ERR Unrecognized option '%s'", clip(attribute, 128)))
		return
	case !isPrintable(r.args[3]):
		c.fail(fmt.Sprintf("ERR %s cannot contain spaces, newlines or special characters.", attribute))
		return
	case isWord(attribute, "LIB-NAME"):
		c.identity.update(func(i *identity) { i.library = value })
	default:
		c.identity.update(func(i *identity) { i.libVersion = value })
	}
	c.send(resp.OK)
}

func (c *conn) describe() string {
	i, flags := c.identity.snapshot(), "N"
	if i.subscriber {
		flags = "P"
	} else if c.blockedOn.Load() != nil {
		flags = "b"
	}
	user, _ := Credentials(c.tiers.Config())
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d flags=%s db=%d user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.sock.remote, c.sock.local, i.name, time.Since(i.since)/time.Second, flags, i.db, user, i.proto, i.library, i.libVersion)
}

func (c *conn) clientInfo(*request) { c.out = c.proto.AppendText(c.out, c.describe()) }

// clientFilter is one condition of CLIENT KILL or CLIENT LIST, or why it is none.
func (c *conn) clientFilter(filter []byte, value string) (fits func(*conn) bool, refusal []byte) {
	switch {
	case isWord(filter, "ID"):
		id, ok := integer([]byte(value))
		if !ok || id < 1 {
			return nil, resp.Error("ERR client-id should be greater than 0")
		}
		return func(other *conn) bool { return other.id == id }, nil
	case isWord(filter, "ADDR"):
		return func(other *conn) bool { return other.sock.remote.String() == value }, nil
	case isWord(filter, "LADDR"):
		return func(other *conn) bool { return other.sock.local.String() == value }, nil
	case isWord(filter, "USER"):
		user, _ := Credentials(c.tiers.Config())
		return func(*conn) bool { return user == value }, nil
	case !isWord(filter, "TYPE"):
		return nil, errSyntax
	}
	kind := strings.ToLower(value)
	if !slices.Contains([]string{"normal", "pubsub", "master", "replica", "slave"}, kind) {
		return nil, resp.Error(fmt.Sprintf("ERR Unknown client type '%s'", clip([]byte(value), 128)))
	}
	return func(other *conn) bool {
		subscriber := other.identity.snapshot().subscriber
		return kind == "pubsub" && subscriber || kind == "normal" && !subscriber
	}, nil
}

// matching returns the clients that fit every filter.
func (c *conn) matching(filters [][]byte, skipMe bool) (clients []*conn, refusal []byte) {
	if len(filters)%2 == 1 {
		return nil, errSyntax
	}
	clients = c.srv.clients()
	for pair := range slices.Chunk(filters, 2) {
		if isWord(pair[0], "SKIPME") && (isWord(pair[1], "YES") || isWord(pair[1], "NO")) {
			skipMe = isWord(pair[1], "YES")
			continue
		}
		fits, refusal := c.clientFilter(pair[0], string(pair[1]))
		if refusal != nil {
			return nil, refusal
		}
		clients = slices.DeleteFunc(clients, func(other *conn) bool { return !fits(other) })
	}
	return slices.DeleteFunc(clients, func(other *conn) bool { return skipMe && other == c }), nil
}

func (c *conn) withIDs(ids [][]byte) (clients []*conn, refusal []byte) {
	for _, arg := range ids {
		id, ok := integer(arg)
		if !ok {
			return nil, resp.Error("ERR Invalid client ID")
		}
		if other := c.srv.client(id); other != nil {
			clients = append(clients, other)
		}
	}
	return clients, nil
}

func (c *conn) clientList(r *request) {
	var clients []*conn
	var refusal []byte
	if len(r.args) > 3 && isWord(r.args[2], "ID") {
		clients, refusal = c.withIDs(r.args[3:])
	} else {
		clients, refusal = c.matching(r.args[2:], false)
	}
	if refusal != nil {
		c.send(refusal)
		return
	}
	var list strings.Builder
	for _, client := range clients {
		list.WriteString(client.describe())
	}
	c.out = c.proto.AppendText(c.out, list.String())
}

func (c *conn) clientKill(r *request) {
	filters, oldForm := r.args[2:], len(r.args) == 3
	if oldForm {
		filters = [][]byte{[]byte("ADDR"), r.args[2]}
	}
	clients, refusal := c.matching(filters, !oldForm)
	for _, client := range clients {
		if client == c {
			c.quit = true
		} else {
			client.end(killed)
		}
	}
	switch {
	case refusal != nil:
		c.send(refusal)
	case !oldForm:
		c.sendInt(int64(len(clients)))
	case len(clients) == 0:
		c.fail("ERR No such client")
	default:
		c.send(resp.OK)
	}
}

// clientUnblock has Redis unblock the connection that the client's command waits on, so that no job is lost.
func (c *conn) clientUnblock(r *request) {
	id, ok := integer(r.args[2])
	var blocked *upstream.Private
	if other := c.srv.client(id); other != nil {
		blocked = other.claimBlocked()
	}
	switch {
	case len(r.args) == 4 && !isWord(r.args[3], "TIMEOUT") && !isWord(r.args[3], "ERROR"):
		c.fail("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	case !ok:
		c.send(errNotInteger)
	case blocked == nil:
		c.sendInt(0)
	default:
		args := slices.Clone(r.args)
		args[2] = strconv.AppendInt(nil, blocked.ID(), 10)
		c.startPrivate(c.prepare(r, args), blocked.Master(), false)
	}
}

// claimBlocked returns the connection that the client is blocked on, if any. It will
// never be lent again, so a CLIENT UNBLOCK that reaches Redis late hits nobody else.
func (c *conn) claimBlocked() *upstream.Private {
	blocked := c.blockedOn.Load()
	if blocked == nil {
		return nil
	}
	blocked.Spoil()
	if c.blockedOn.Load() != blocked { // it may have been returned first
		return nil
	}
	return blocked
}

func (c *conn) clientNoEvict(r *request) {
	if isWord(r.args[2], "ON") || isWord(r.args[2], "OFF") {
		c.send(resp.OK)
	} else {
		c.send(errSyntax)
	}
}

func (c *conn) clientHelp(*request) {
	var lines []string
	for _, cmd := range table {
		if sub, ok := strings.CutPrefix(cmd.name, "client|"); ok && cmd.refusal == "" {
			lines = append(lines, "CLIENT "+strings.ToUpper(sub))
		}
	}
	c.out = resp.AppendCommand(c.out, lines...)
}
