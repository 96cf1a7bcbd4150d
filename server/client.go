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
	subscriber                bool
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
		c.id, c.sock.RemoteAddr(), c.sock.LocalAddr(), i.name, time.Since(i.since)/time.Second, flags, i.db, user, i.proto, i.library, i.libVersion)
}

func (c *conn) clientInfo(*request) { c.out = c.proto.AppendText(c.out, c.describe()) }

// matching returns the clients that fit every filter of CLIENT KILL or CLIENT LIST.
func (c *conn) matching(filters [][]byte, skipMe bool) ([]*conn, bool) {
	clients := c.srv.clients()
	keep := func(fits func(*conn) bool) {
		clients = slices.DeleteFunc(clients, func(other *conn) bool { return !fits(other) })
	}
	for len(filters) > 0 {
		if len(filters) < 2 {
			return nil, false
		}
		filter, value := filters[0], string(filters[1])
		filters = filters[2:]
		switch {
		case isWord(filter, "ID"):
			ids := []string{value}
			for ; len(filters) > 0 && len(filters[0]) > 0 && filters[0][0]-'0' <= 9; filters = filters[1:] {
				ids = append(ids, string(filters[0]))
			}
			keep(func(other *conn) bool { return slices.Contains(ids, strconv.FormatInt(other.id, 10)) })
		case isWord(filter, "ADDR"):
			keep(func(other *conn) bool { return other.sock.RemoteAddr().String() == value })
		case isWord(filter, "LADDR"):
			keep(func(other *conn) bool { return other.sock.LocalAddr().String() == value })
		case isWord(filter, "USER"):
			user, _ := Credentials(c.tiers.Config())
			keep(func(*conn) bool { return user == value })
		case isWord(filter, "TYPE"):
			keep(func(other *conn) bool {
				subscriber := other.identity.snapshot().subscriber
				return strings.EqualFold(value, "pubsub") && subscriber || strings.EqualFold(value, "normal") && !subscriber
			})
		case isWord(filter, "SKIPME"):
			skipMe = strings.EqualFold(value, "yes")
		default:
			return nil, false
		}
	}
	keep(func(other *conn) bool { return !skipMe || other != c })
	return clients, true
}

func (c *conn) clientList(r *request) {
	clients, ok := c.matching(r.args[2:], false)
	if !ok {
		c.send(errSyntax)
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
	clients, ok := c.matching(filters, !oldForm)
	for _, client := range clients {
		if client == c {
			c.quit = true
		} else {
			client.end(killed)
		}
	}
	switch {
	case !ok:
		c.send(errSyntax)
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
	if !ok {
		c.send(errNotInteger)
		return
	}
	var blocked *upstream.Private
	if other := c.srv.client(id); other != nil {
		blocked = other.blockedOn.Load()
	}
	if blocked == nil {
		c.sendInt(0)
		return
	}
	args := slices.Clone(r.args)
	args[2] = strconv.AppendInt(nil, blocked.ID(), 10)
	c.startPrivate(c.prepare(r, args), blocked.Master(), false)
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
