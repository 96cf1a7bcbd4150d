package server

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"tiercache/internal/resp"
)

// CLIENT acts on the nodes' clients, never on their connections to Redis.

const maxClientName = 1024

func isPrintable(text []byte) bool {
	return len(text) <= maxClientName && !bytes.ContainsFunc(text, func(r rune) bool { return r < '!' || r > '~' })
}

func setName(s *session, name []byte) (refusal []byte) {
	if !isPrintable(name) {
		return resp.Error("ERR Client names cannot contain spaces, newlines or special characters.")
	}
	s.identity.update(func(i *identity) { i.name = string(name) })
	return nil
}

func clientSetName(s *session, r *request) []byte { return orOK(setName(s, r.args[2])) }

func orOK(refusal []byte) []byte {
	if refusal == nil {
		return resp.OK
	}
	return refusal
}

func clientGetName(s *session, _ *request) []byte {
	if name := s.identity.snapshot().name; name != "" {
		return resp.AppendBulk(nil, name)
	}
	return s.proto.Null()
}

func clientSetInfo(s *session, r *request) []byte {
	attribute, value := r.args[2], string(r.args[3])
	switch {
	case !isWord(attribute, "LIB-NAME") && !isWord(attribute, "LIB-VER"):
		return resp.Error(fmt.Sprintf("ERR Unrecognized option '%s'", clip(attribute, 128)))
	case !isPrintable(r.args[3]):
		return resp.Error(fmt.Sprintf("ERR %s cannot contain spaces, newlines or special characters.", attribute))
	case isWord(attribute, "LIB-NAME"):
		s.identity.update(func(i *identity) { i.library = value })
	default:
		s.identity.update(func(i *identity) { i.libVersion = value })
	}
	return resp.OK
}

func (c *client) describe() string {
	i, flags := c.identity.snapshot(), "N"
	if i.subscriber {
		flags = "P"
	} else if c.blocked.Load() != nil {
		flags = "b"
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s name=%s age=%d flags=%s db=%d user=%s resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.sock.Remote, c.sock.Local, i.name, time.Since(i.since)/time.Second, flags, i.db, i.user, i.proto, i.library, i.libVersion)
}

func clientInfo(s *session, _ *request) []byte { return s.proto.AppendText(nil, s.describe()) }

// clientFilter is one condition of CLIENT KILL or CLIENT LIST, or why it is none.
func clientFilter(filter []byte, value string) (fits func(*client) bool, refusal []byte) {
	switch {
	case isWord(filter, "ID"):
		id, ok := integer([]byte(value))
		if !ok || id < 1 {
			return nil, resp.Error("ERR client-id should be greater than 0")
		}
		return func(other *client) bool { return other.id == id }, nil
	case isWord(filter, "ADDR"):
		return func(other *client) bool { return other.sock.Remote.String() == value }, nil
	case isWord(filter, "LADDR"):
		return func(other *client) bool { return other.sock.Local.String() == value }, nil
	case isWord(filter, "USER"):
		return func(other *client) bool { return other.identity.snapshot().user == value }, nil
	case !isWord(filter, "TYPE"):
		return nil, errSyntax
	}
	kind := strings.ToLower(value)
	if !slices.Contains([]string{"normal", "pubsub", "master", "replica", "slave"}, kind) {
		return nil, resp.Error(fmt.Sprintf("ERR Unknown client type '%s'", clip([]byte(value), 128)))
	}
	return func(other *client) bool {
		subscriber := other.identity.snapshot().subscriber
		return kind == "pubsub" && subscriber || kind == "normal" && !subscriber
	}, nil
}

// matching returns the clients that fit every filter.
func (s *Server) matching(filters [][]byte, me *client, skipMe bool) (clients []*client, refusal []byte) {
	if len(filters)%2 == 1 {
		return nil, errSyntax
	}
	clients = s.clients()
	for pair := range slices.Chunk(filters, 2) {
		if isWord(pair[0], "SKIPME") && (isWord(pair[1], "YES") || isWord(pair[1], "NO")) {
			skipMe = isWord(pair[1], "YES")
			continue
		}
		fits, refusal := clientFilter(pair[0], string(pair[1]))
		if refusal != nil {
			return nil, refusal
		}
		clients = slices.DeleteFunc(clients, func(other *client) bool { return !fits(other) })
	}
	return slices.DeleteFunc(clients, func(other *client) bool { return skipMe && other == me }), nil
}

// listed returns the clients that the arguments of a CLIENT LIST ask for.
func (s *Server) listed(args [][]byte) (clients []*client, refusal []byte) {
	if len(args) < 2 || !isWord(args[0], "ID") {
		return s.matching(args, nil, false)
	}
	for _, arg := range args[1:] {
		id, ok := integer(arg)
		if !ok {
			return nil, resp.Error("ERR Invalid client ID")
		}
		if other := s.client(id); other != nil {
			clients = append(clients, other)
		}
	}
	return clients, nil
}

func describeAll(clients []*client) (lines []byte) {
	for _, c := range clients {
		lines = append(lines, c.describe()...)
	}
	return lines
}

func clientList(s *session, r *request) []byte {
	clients, refusal := s.srv.listed(r.args[2:])
	if refusal != nil {
		return refusal
	}
	lines := append(describeAll(clients), askForClients(s, clientsQuestion{Args: r.args[2:]})...)
	return s.proto.AppendText(nil, view(lines))
}

// namesID reports filters that can mean only one client of the cluster. An address may be in use on several machines.
func namesID(filters [][]byte) bool {
	for pair := range slices.Chunk(filters, 2) {
		if isWord(pair[0], "ID") {
			return true
		}
	}
	return false
}

func clientKill(s *session, r *request) []byte {
	filters, oldForm := r.args[2:], len(r.args) == 3
	if oldForm {
		filters = [][]byte{[]byte("ADDR"), r.args[2]}
	}
	clients, refusal := s.srv.matching(filters, &s.client, !oldForm)
	for _, client := range clients {
		if client == &s.client {
			s.out.Close()
		} else {
			client.end(killed)
		}
	}
	switch {
	case refusal != nil:
		return refusal
	case len(clients) == 0 && namesID(filters):
		return resp.Int(int64(bytes.Count(askForClients(s, clientsQuestion{Kill: true, Args: filters}), []byte("\n"))))
	case !oldForm:
		return resp.Int(int64(len(clients)))
	case len(clients) == 0:
		return resp.Error("ERR No such client")
	}
	return resp.OK
}

// clientUnblock has Redis unblock the connection that the client's command waits on, so that no job is lost.
func clientUnblock(s *session, r *request) outcome {
	id, ok := integer(r.args[2])
	var blocked *blocking
	if other := s.srv.client(id); other != nil {
		blocked = other.claimBlocked()
	}
	switch {
	case len(r.args) == 4 && !isWord(r.args[3], "TIMEOUT") && !isWord(r.args[3], "ERROR"):
		return s.reply(resp.Error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"))
	case !ok:
		return s.reply(errNotInteger)
	case blocked == nil:
		return s.reply(resp.Int(0))
	}
	args := slices.Clone(r.args)
	args[2] = strconv.AppendInt(nil, blocked.ID(), 10)
	f := prepare(s, r, args)
	f.Master = blocked.Master()
	return send(f, true)
}

func clientNoEvict(_ *session, r *request) []byte {
	if isWord(r.args[2], "ON") || isWord(r.args[2], "OFF") {
		return resp.OK
	}
	return errSyntax
}

func clientHelp(*session, *request) []byte {
	var lines []string
	for _, cmd := range table {
		if sub, ok := strings.CutPrefix(cmd.name, "client|"); ok && cmd.refusal == "" {
			lines = append(lines, "CLIENT "+strings.ToUpper(sub))
		}
	}
	return resp.AppendCommand(nil, lines...)
}
