package server

import (
	"slices"
	"strings"
	"sync"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// maxShared is the size from which a request would hold up the other clients of a shared link.
const maxShared = 1 << 20

// forwarded is a command on its way to Redis, whose reply comes back byte for byte.
type forwarded struct {
	tiers.Command
	firstWrite [1]local.Key
	writesAny  bool
	inRESP3    bool              // it went on the shared link, whatever the client speaks
	private    *upstream.Private // borrowed for this command alone
	spoils     bool              // it leaves state on that connection
	// logged says that a later WAIT speaks for it. Then epoch is the master's as it was sent.
	logged bool
	epoch  uint64
	// amend, if set, replaces the reply.
	amend func(c *conn, reply resp.Value) resp.Value
}

var forwardedPool = sync.Pool{New: func() any { return new(forwarded) }}

// recycle takes a command whose reply has been rendered. A short request has
// been copied whole before Redis can answer it, so its buffer is free too.
func (f *forwarded) recycle() {
	const shortRequest = 1 << 10
	wire := f.Call.Wire
	if *f = (forwarded{}); cap(wire) <= shortRequest {
		f.Call.Wire = wire[:0]
	}
	forwardedPool.Put(f)
}

func (f *forwarded) ready() bool { return f.Done() }

func (f *forwarded) render(c *conn) {
	reply := f.finish(c)
	if reply.Code() == "READONLY" {
		c.tiers.Redis.SeekMaster(f.Call.Sent)
	}
	switch {
	case f.Failed && c.disconnects(reply):
	case reply.Code() == "UNBLOCKED" && strings.Contains(reply.String(), "instance state changed"):
		c.disconnect() // as a demoted Redis does next, and workers exit on the error
	case f.inRESP3 && c.proto == resp.RESP2:
		c.largest = max(c.largest, len(reply))
		c.sendInRESP2(reply)
	default:
		c.send(reply)
	}
}

// finish lets go of what the command held, and returns its reply.
func (f *forwarded) finish(c *conn) resp.Value {
	c.countWrites(f.Writes, f.writesAny, -1)
	if f.logged && !f.Failed && (f.writesAny || !f.Reply.IsError()) { // a script may write before its error
		c.writeLog.note(f)
	}
	if f.private != nil {
		c.blockedOn.Store(nil)
		if f.spoils || f.Failed {
			f.private.Close()
		} else {
			f.private.Return()
		}
	}
	if f.amend != nil {
		return f.amend(c, f.Reply)
	}
	return f.Reply
}

func (c *conn) forward(r *request) {
	if c.tiers.Redis == nil {
		c.runAlone(r)
		return
	}
	loaderKeys, refusal := c.loaderKeys(c.db, r)
	switch {
	case refusal != nil:
		c.send(refusal)
		return
	case c.mustAwaitLoads(r, loaderKeys):
		c.later()
		return
	case c.tiers.Redis.Clustered() && c.spansMasters(r):
		return
	case r.loads() && len(loaderKeys) > 0:
		c.loadThenForward(r, loaderKeys)
		return
	}
	c.route(r, c.prepare(r, c.adjustTTL(c.db, r)))
}

// prepare encodes a command, and notes what it writes.
func (c *conn) prepare(r *request, args [][]byte) *forwarded {
	f := forwardedPool.Get().(*forwarded)
	f.writesAny, f.inRESP3, f.amend = r.writesUnnamedKeys(), true, r.amend
	f.Call.Wire, f.Call.Count = r.encode(f.Call.Wire, args), 1
	f.DB, f.Effect, f.Flush, f.ReadOnly = c.db, r.effect, r.is(flushes) || c.srv.swaps.runBy(r), r.spec.ReadOnly || r.is(readOnly)
	f.Writes = r.appendWrites(f.firstWrite[:0], c.db)
	f.logged = r.writes()
	if r.stores != nil {
		r.stores(f, args)
	}
	return f
}

// encode appends what Redis is sent for the command, given its arguments as adjusted.
func (r *request) encode(wire []byte, args [][]byte) []byte {
	if r.script != nil {
		args = r.script(r)
	}
	return encode(wire, args)
}

func encode(wire []byte, args [][]byte) []byte {
	size := 16
	for _, arg := range args {
		size += len(arg) + 16
	}
	return resp.AppendCommand(slices.Grow(wire, size), args...)
}

// writesUnnamedKeys takes in any write with no keys, such as a module's.
func (r *request) writesUnnamedKeys() bool {
	return r.is(flushes) || r.effect == tiers.Anything && !r.spec.ReadOnly || r.spec.Write && len(r.spec.Keys) == 0
}

func (r *request) writes() bool {
	return !r.spec.ReadOnly && !r.is(namesChannels) && (len(r.spec.Keys) > 0 || r.spec.Write || r.is(flushes))
}

// appendWrites appends the keys that the command may change: all of them, unless Redis flags it read-only.
func (r *request) appendWrites(writes []local.Key, db int) []local.Key {
	if r.spec.ReadOnly && !r.is(writesAnyway) || r.is(namesChannels) {
		return writes
	}
	for _, at := range r.keys {
		writes = append(writes, local.KeyOf(db, r.args[at]))
	}
	if r.alsoWrites != nil {
		if other, name, ok := r.alsoWrites(r.args); ok && other >= 0 && other <= local.MaxDB {
			writes = append(writes, local.KeyOf(int(other), name))
		}
	}
	return writes
}

func (r *request) blocks() bool {
	if r.is(blocksIfAsked) {
		return slices.ContainsFunc(r.args, func(arg []byte) bool { return isWord(arg, "BLOCK") })
	}
	return r.spec.Blocking
}

// sharesLink reports a command that is sure to get one reply, soon, and to leave the connection as it was.
func (r *request) sharesLink() bool { return len(r.spec.Keys) > 0 && !r.is(unshared) || r.is(shared) }

func (c *conn) masterOf(r *request) *upstream.Master {
	if len(r.keys) == 0 {
		return c.tiers.Redis.AnyMaster()
	}
	return c.tiers.Redis.Master(view(r.args[r.keys[0]]))
}

// route chooses the command's connection, and sends it.
func (c *conn) route(r *request, f *forwarded) {
	defer c.keepOrder(c.tiers.Redis.Generation(), len(r.keys) > 1)
	master := c.masterOf(r)
	switch {
	case r.blocks():
		c.startPrivate(f, master, true)
	case r.is(failsFast) && master.Link(c.db).Down():
		c.send(tiers.ErrNotApplied)
	case !r.sharesLink() || len(f.Call.Wire) >= maxShared && c.watch == nil:
		c.startPrivate(f, master, false)
	default:
		if c.chooseLink(f, master, r.is(flat)) {
			c.sendOne(f)
		}
	}
}

// chooseLink reports false if the command has to wait for earlier ones.
func (c *conn) chooseLink(f *forwarded, master *upstream.Master, flat bool) bool {
	l := resp2Lane
	switch {
	case c.watch != nil && (c.watch.conn.Master() == master || !c.tiers.Redis.Clustered()):
		l = watchLane
	case c.proto == resp.RESP3 || flat && c.lane != resp2Lane:
		l = trackedLane
	}
	if !c.enter(l) {
		return false
	}
	switch f.inRESP3 = l == trackedLane; l {
	case watchLane:
		f.Via = c.watch.conn
	case trackedLane:
		f.Via = master.Link(c.db)
	default:
		f.Via = master.Link(c.db).RESP2()
	}
	return true
}

// startPrivate sends a command on a borrowed connection. Nothing after it runs until it is answered.
func (c *conn) startPrivate(f *forwarded, master *upstream.Master, blocks bool) {
	var private upstream.Private
	if c.enter(privateLane) && c.withDescriptor(func() { private = master.Borrow(c.db, c.proto, blocks) }) {
		f.Via = private
		c.sendOnLoan(f, private, blocks)
	}
}

// sendOnLoan sends a command that gives private back when it is answered.
func (c *conn) sendOnLoan(f *forwarded, private upstream.Private, blocks bool) {
	f.private, f.inRESP3 = &private, false
	if c.stalled = true; blocks {
		c.slow, c.overtakable = true, true
		c.blockedOn.Store(&private)
	}
	c.sendOne(f)
}

func (c *conn) sendOne(f *forwarded) {
	c.enqueue(f, 1)
	c.launch(f)
}

func (c *conn) launch(f *forwarded) {
	if f.Undeclared = f.writesAny && !f.Flush; f.Undeclared && c.writes > 0 {
		f.EarlierSets = c.unansweredSets()
	}
	c.weigh(f.Call.Wire)
	c.countWrites(f.Writes, f.writesAny, 1)
	if f.logged = f.logged && !c.tiers.Redis.Clustered(); f.logged {
		f.epoch = c.tiers.Redis.Masters()[0].Epoch()
	}
	c.tiers.Forward(&f.Command, c)
}

// hidePassword keeps the node's own credentials out of CONFIG GET.
func hidePassword(c *conn, reply resp.Value) resp.Value {
	password, pairs := string(c.tiers.Config().Upstream.Password), reply.Elements()
	if password == "" || len(pairs) == 0 {
		return reply
	}
	out := c.proto.AppendMap(nil, len(pairs)/2)
	for i, part := range pairs {
		if i%2 == 1 && part.String() == password {
			part = resp.AppendBulk(nil, "***")
		}
		out = append(out, part...)
	}
	return out
}

func relearn(c *conn, reply resp.Value) resp.Value {
	c.tiers.Redis.Relearn()
	return reply
}
