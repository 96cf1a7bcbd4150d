package server

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"tiercache/internal/resp"
	"tiercache/tiers"
)

var (
	errNoAuth        = resp.Error("NOAUTH Authentication required.")
	errLockedOut     = resp.Error("NOAUTH Redis demands a password and tiercache has none, so it serves nothing: set upstream.password")
	errNotInMulti    = resp.Error("ERR Command not allowed inside a transaction")
	errSyntax        = resp.Error("ERR syntax error")
	errNotInteger    = resp.Error("ERR value is not an integer or out of range")
	errCrossSlot     = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
	errClusterAbsent = resp.Error("ERR This instance has cluster support disabled")
)

// dispatch runs the command in r.args.
func dispatch(s *session, r *request) outcome {
	if refusal := resolve(s, r); refusal != nil {
		if string(refusal) == string(tiers.ErrNotApplied) && s.patience.queues && waitsForLink(s, downLink(s.tiers.Redis.AnyMaster().Link(0)), nil) {
			return wait
		}
		return refuse(s, r, refusal)
	}
	if refusal := authorize(s, r); refusal != nil {
		return refuse(s, r, refusal)
	}
	s.patience.recognize(r)
	if s.steering.watched.Load() {
		if moved := steer(s, r); moved != nil {
			return s.reply(moved)
		}
	}
	switch {
	case s.transaction != nil && !r.is(runsInMulti):
		return s.reply(queueInTransaction(s, r))
	case r.is(waits) && !s.out.Empty(), waitsForRedis(s, r):
		return wait
	case s.tracking != nil:
		track(s, r)
	}
	if handle(s, r) == wait {
		return wait
	}
	noteWrite(s, s.db, r)
	if logRemoval(s, r); s.tracking != nil && s.transaction == nil && r.spec.Name != "client|caching" {
		s.tracking.caching = false
	}
	return done
}

func handle(s *session, r *request) outcome {
	switch {
	case r.read != nil && s.watch == nil:
		return readCached(s, r)
	case r.is(keepsReply) && s.watch == nil:
		return readKept(s, r)
	case !r.isOwn():
		return s.srv.backend.run(s, r)
	}
	// These may wait, or change what a read finds, so the reads after them look again.
	s.cache.End()
	defer s.cache.End()
	switch {
	case r.answer != nil:
		return s.reply(r.answer(s, r))
	case r.run != nil:
		return r.run(s, r)
	}
	return s.srv.backend.run(s, r)
}

// refuse answers a command that cannot even be queued.
func refuse(s *session, r *request, refusal resp.Value) outcome {
	switch {
	case r.command == commands["exec"] && s.access.authed:
		return endTransaction(s, resp.Error("EXECABORT Transaction discarded because of: "+strings.TrimPrefix(refusal.String(), "ERR ")))
	case s.transaction != nil:
		s.transaction.aborted = true
	}
	return s.reply(refusal)
}

// resolve fills in r from its arguments, or returns the error reply.
func resolve(s *session, r *request) []byte {
	var space [32]byte
	args := r.args
	name := lower(space[:0], args[0])
	if r.command, r.keys = commands[string(name)], r.keys[:0]; r.command != nil && r.isSub {
		r.command = nil
	}
	if !s.access.authed && (r.command == nil || !r.is(beforeAuth)) {
		if s.access.anonymous {
			return errLockedOut
		}
		return errNoAuth
	}
	if string(name) == "acl" && len(args) > 1 && isWord(args[1], "WHOAMI") { // the one of ACL's that needs no Redis
		r.command = commands["acl|whoami"]
	}
	if r.command == nil || r.script != nil && !redisLacks(s, name) {
		r.command = &ordinary
	}
	if listsCommandsItself(s, args) {
		r.command = commandListRow
	}
	if r.spec = r.own; r.spec == nil {
		var refusal []byte
		if r.spec, refusal = s.srv.backend.lookUp(s, args); refusal != nil {
			return refusal
		}
		if r.command == &ordinary && r.spec.Name != string(name) { // Redis knows it by another name
			r.command = cmp.Or(commands[r.spec.Name], r.command)
			r.spec = cmp.Or(r.own, r.spec)
		}
	}
	if r.spec.Subcommands != nil && len(args) > 1 {
		sub := cmp.Or(r.spec.Subcommands[string(lower(space[:0], args[1]))], r.spec.Unlisted)
		if sub == nil {
			return resp.Error(fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", clip(args[1], 128), strings.ToUpper(r.spec.Name)))
		}
		if r.spec = sub; commands[sub.Name] != nil {
			r.command = commands[sub.Name]
		}
	}
	switch {
	case !r.spec.Accepts(len(args)):
		return wrongArity(r.spec.Name)
	case subscribedInRESP2(s) && !r.is(whileSubscribed):
		return resp.Error(fmt.Sprintf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", r.spec.Name))
	}
	if answeredFromRows(s, r.command, args) {
		r.command = r.twin
	}
	if s.clusterPort {
		r.command = rowOnClusterPort(s, r)
	}
	if r.findKeys != nil {
		r.keys = r.findKeys(r.keys, args)
	} else {
		r.keys = r.spec.AppendKeys(r.keys, args)
	}
	return nil
}

// redisLacks reports a command that Redis is known not to have.
func redisLacks(s *session, name []byte) bool {
	catalog := s.tiers.Redis.Catalog()
	return catalog != nil && !catalog.Empty() && catalog.Lookup(view(name)) == nil
}

func wrongArity(name string) []byte {
	return resp.Error(fmt.Sprintf("ERR wrong number of arguments for '%s' command", name))
}

// clip shortens a client's text for an error line, as Redis does.
func clip(text []byte, most int) []byte {
	text, _, _ = bytes.Cut(text[:min(len(text), most)], []byte{0})
	return text
}

// lower appends as much of name as any command's has, in lower case.
func lower(b, name []byte) []byte {
	for _, c := range name[:min(len(name), 64)] {
		if c-'A' <= 'Z'-'A' {
			c += 'a' - 'A'
		}
		b = append(b, c)
	}
	return b
}

// view is b as a string, for a callee that keeps no reference to it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

func isWord(arg []byte, word string) bool { return resp.IsWord(arg, word) }

// integer parses a number as strictly as Redis does.
func integer(arg []byte) (int64, bool) {
	n, err := strconv.ParseInt(view(arg), 10, 64)
	var digits [20]byte
	return n, err == nil && string(strconv.AppendInt(digits[:0], n, 10)) == string(arg)
}

// cloneArgs copies arguments that must outlive the input buffer.
func cloneArgs(args [][]byte) [][]byte {
	size := 0
	for _, arg := range args {
		size += len(arg)
	}
	block, clones := make([]byte, 0, size), make([][]byte, len(args))
	for i, arg := range args {
		block = append(block, arg...)
		clones[i] = block[len(block)-len(arg) : len(block) : len(block)]
	}
	return clones
}
