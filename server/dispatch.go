package server

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unsafe"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// request is a command that is known to exist, with the right number of arguments.
type request struct {
	*command
	// spec is the table's own, or else Redis's.
	spec *upstream.Spec
	args [][]byte // alias the input buffer
	keys []int    // positions in args
}

var (
	errNoAuth        = resp.Error("NOAUTH Authentication required.")
	errLockedOut     = resp.Error("NOAUTH Redis demands a password and tiercache has none, so it serves nothing: set upstream.password")
	errNotInMulti    = resp.Error("ERR Command not allowed inside a transaction")
	errSyntax        = resp.Error("ERR syntax error")
	errNotInteger    = resp.Error("ERR value is not an integer or out of range")
	errCrossSlot     = resp.Error("CROSSSLOT Keys in request don't hash to the same slot")
	errClusterAbsent = resp.Error("ERR This instance has cluster support disabled")
)

func (c *conn) dispatch(args [][]byte) {
	r := &c.request
	if refusal := c.resolve(r, args); refusal != nil {
		if string(refusal) != string(tiers.ErrNotApplied) || !c.patience.queues || !c.holdsFor(downLink(c.tiers.Redis.AnyMaster().Link(0)), nil) {
			c.refuse(r, refusal)
		}
		return
	}
	c.patience.recognize(r)
	switch {
	case c.transaction != nil && !r.is(runsInMulti):
		c.queueInTransaction(r)
		return
	case r.is(waits) && len(c.pending) > 0:
		c.later()
		return
	case c.holds(r):
		return
	}
	if c.tracking != nil {
		c.track(r)
	}
	switch {
	case r.run != nil:
		r.run(c, r)
	case r.read != nil && c.watch == nil:
		c.readCached(r)
	default:
		c.forward(r)
	}
	if c.tracking != nil && !c.retry && c.transaction == nil && r.spec.Name != "client|caching" {
		c.tracking.caching = false
	}
}

// refuse answers a command that cannot even be queued.
func (c *conn) refuse(r *request, refusal resp.Value) {
	switch {
	case r.command == commands["exec"] && c.authed:
		c.endTransaction(resp.Error("EXECABORT Transaction discarded because of: " + strings.TrimPrefix(refusal.String(), "ERR ")))
		return
	case c.transaction != nil:
		c.transaction.aborted = true
	}
	c.send(refusal)
}

// resolve fills in r, or returns the error reply.
func (c *conn) resolve(r *request, args [][]byte) []byte {
	var space [32]byte
	name := lower(space[:0], args[0])
	r.command, r.args, r.keys = commands[string(name)], args, r.keys[:0]
	if !c.authed && (r.command == nil || !r.is(beforeAuth)) {
		if c.anonymous {
			return errLockedOut
		}
		return errNoAuth
	}
	if r.command == nil || r.script != nil && !c.redisLacks(name) {
		r.command = &ordinary
	}
	if r.spec = r.own; r.spec == nil {
		var refusal []byte
		if r.spec, refusal = c.lookUp(name, args); refusal != nil {
			return refusal
		}
	}
	if r.spec.Subcommands != nil && len(args) > 1 {
		sub := r.spec.Subcommands[string(lower(space[:0], args[1]))]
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
	case c.subscribedInRESP2() && !r.is(whileSubscribed):
		return resp.Error(fmt.Sprintf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", r.spec.Name))
	}
	if r.findKeys != nil {
		r.keys = r.findKeys(r.keys, args)
	} else {
		r.keys = r.spec.AppendKeys(r.keys, args)
	}
	return nil
}

// redisLacks reports a command that Redis is known not to have.
func (c *conn) redisLacks(name []byte) bool {
	if c.tiers.Redis == nil {
		return false
	}
	catalog := c.tiers.Redis.Catalog()
	return catalog != nil && !catalog.Empty() && catalog.Lookup(name) == nil
}

// lookUp finds a command in Redis's own list.
func (c *conn) lookUp(name []byte, args [][]byte) (*upstream.Spec, []byte) {
	if c.tiers.Redis == nil {
		return nil, needsUpstream(args[0])
	}
	catalog := c.tiers.Redis.Catalog()
	switch {
	case catalog == nil:
		return nil, tiers.ErrNotApplied
	case catalog.Empty():
		return nil, resp.Error("ERR Redis denies COMMAND to tiercache, which needs it to forward this command")
	}
	if spec := catalog.Lookup(name); spec != nil {
		return spec, nil
	}
	var rest strings.Builder
	for _, arg := range args[1:] {
		if rest.Len() >= 128 {
			break
		}
		fmt.Fprintf(&rest, "'%s' ", clip(arg, 128-rest.Len()))
	}
	return nil, resp.Error(fmt.Sprintf("ERR unknown command '%s', with args beginning with: %s", clip(args[0], 128), &rest))
}

func wrongArity(name string) []byte {
	return resp.Error(fmt.Sprintf("ERR wrong number of arguments for '%s' command", name))
}

func needsUpstream(name []byte) []byte {
	return resp.Error(fmt.Sprintf("ERR '%s' needs an upstream Redis, and this node has none", clip(name, 128)))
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

// isWord compares an argument with an ASCII word, ignoring case.
func isWord(arg []byte, word string) bool {
	return len(arg) == len(word) && strings.EqualFold(view(arg), word)
}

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
