package server

import (
	"slices"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// transaction is the commands since MULTI. The node queues them itself and sends
// them in one piece at EXEC, so a transaction holds no connection while it is open.
type transaction struct {
	queued  []queuedCommand
	size    int
	db      int // after the queued SELECTs
	aborted bool
	// needsNode says that the node gives or changes some of the replies.
	needsNode bool
}

type queuedCommand struct {
	request
	db         int
	loaderKeys []int
}

// watch is the connection on which Redis watches the client's keys.
type watch struct {
	conn upstream.Private
	key  string // the first
	// broken says that Redis is not watching all of them, so EXEC must not run.
	broken   bool
	selected bool // the connection has left the database that it was borrowed for
}

var (
	queuedReply  = []byte("+QUEUED\r\n")
	errExecAbort = resp.Error("EXECABORT Transaction discarded because of previous errors.")
)

func (c *conn) multi(*request) {
	if c.transaction != nil {
		c.fail("ERR MULTI calls can not be nested")
		return
	}
	c.transaction = &transaction{db: c.db}
	c.updateMode()
	c.send(resp.OK)
}

func (c *conn) discard(*request) {
	if c.transaction == nil {
		c.fail("ERR DISCARD without MULTI")
		return
	}
	c.endTransaction(resp.OK)
}

// endTransaction forgets the queued commands and the watched keys.
func (c *conn) endTransaction(reply []byte) {
	if c.watch != nil && len(c.pending) > 0 {
		c.later()
		return
	}
	c.transaction = nil
	c.endWatch()
	c.send(reply)
}

func (c *conn) queueInTransaction(r *request) {
	t := c.transaction
	loaderKeys, refusal := c.loaderKeys(t.db, r)
	for _, arg := range r.args {
		t.size += len(arg) + 64
	}
	switch keyless := c.keylessRefusal(r); {
	case r.spec.NoMulti || r.run != nil && r.inMulti == nil && !r.is(redisRunsInMulti):
		refusal = errNotInMulti
	case r.read == nil && c.tiers.Redis == nil:
		refusal = needsUpstream(r.args[0])
	case keyless != nil:
		refusal = keyless
	case t.size > int(c.tiers.Config().Limits.MaxRequest):
		refusal = resp.Error("ERR the transaction is larger than limits.max_request")
	}
	if refusal != nil {
		t.aborted, t.queued = true, nil
		c.send(refusal)
		return
	}
	if !t.aborted {
		t.queued = append(t.queued, queuedCommand{request{r.command, r.spec, cloneArgs(r.args), slices.Clone(r.keys)}, t.db, loaderKeys})
	}
	t.needsNode = t.needsNode || r.inMulti != nil || r.amend != nil
	if r.spec.Name == "select" {
		if db, refusal := c.databaseNamed(r.args[1]); refusal == nil {
			t.db = db
		}
	}
	c.send(queuedReply)
}

func (c *conn) exec(*request) {
	t := c.transaction
	if t == nil {
		c.fail("ERR EXEC without MULTI")
		return
	}
	if c.tracking != nil {
		for i := range t.queued {
			c.track(&t.queued[i].request)
		}
	}
	fromCopies := c.copiesCanAnswer(t)
	needsQuiet := c.watch != nil || c.loaderReads+c.joinedReads > 0 || fromCopies ||
		slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return len(q.loaderKeys) > 0 && q.loads() })
	switch {
	case !t.aborted && c.execFromOneCopy(t):
	case needsQuiet && len(c.pending) > 0:
		c.later()
	case t.aborted:
		c.send(errExecAbort)
	case c.watchIsBroken():
		c.send(c.nullArray())
	case fromCopies:
		c.execFromCopies(t)
	default:
		c.execInRedis(t)
	}
	if !c.retry {
		c.transaction = nil
		c.endWatch()
	}
}

func (c *conn) nullArray() []byte {
	if c.proto == resp.RESP3 {
		return c.proto.Null()
	}
	return []byte("*-1\r\n")
}

func (c *conn) masterOfAll(t *transaction) (master *upstream.Master, oneSlot bool) {
	slot := -1
	for _, q := range t.queued {
		for _, at := range q.keys {
			name := view(q.args[at])
			if master == nil {
				master, slot = c.tiers.Redis.Master(name), upstream.Slot(name)
			}
			if !c.tiers.Redis.Clustered() || upstream.Slot(name) != slot {
				return master, !c.tiers.Redis.Clustered()
			}
		}
	}
	switch {
	case master != nil:
		return master, true
	case c.watch != nil:
		return c.watch.conn.Master(), true
	}
	return c.tiers.Redis.AnyMaster(), true
}

func (c *conn) execInRedis(t *transaction) {
	defer c.keepOrder(c.tiers.Redis.Generation(), true)
	master, oneSlot := c.masterOfAll(t)
	if !oneSlot || c.watch != nil && c.tiers.Redis.Clustered() && c.watch.conn.Master() != master {
		c.send(errCrossSlot)
		return
	}
	if refusal := c.loadForTransaction(t); refusal != nil {
		c.send(refusal)
		return
	}
	f, shares := c.prepareTransaction(t)
	switch {
	case c.watch != nil: // EXEC leaves that connection clean, so it is used once more and given back
		private := c.watch.conn
		f.Via, f.private, f.Call.Stay, f.spoils = private, &private, true, f.spoils || c.watch.selected
		c.watch, c.stalled = nil, true
		c.sendOne(f)
	case !shares || len(f.Call.Wire) >= maxShared:
		c.startPrivate(f, master, false)
	case c.chooseLink(f, master, false):
		if c.writes+c.writesAny == 0 {
			c.keepCopy(t)
		}
		c.sendOne(f)
		c.stalled = c.stalled || t.needsNode
	}
}

// loadForTransaction loads the loader keys that the transaction reads.
func (c *conn) loadForTransaction(t *transaction) resp.Value {
	defer func(db int) { c.db = db }(c.db)
	for i := range t.queued {
		if q := &t.queued[i]; len(q.loaderKeys) > 0 && q.loads() {
			c.db = q.db
			if _, refusal := c.load(&q.request, q.loaderKeys); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

func (c *conn) prepareTransaction(t *transaction) (f *forwarded, shares bool) {
	f, shares = &forwarded{}, true
	f.DB, f.ReadOnly = c.db, true
	wire := append(make([]byte, 0, t.size+32), upstream.Multi...)
	for i := range t.queued {
		q := &t.queued[i]
		if q.inMulti != nil {
			wire = resp.AppendCommand(wire, "PING") // keeps its place in the reply
			continue
		}
		wire = q.encode(wire, c.adjustTTL(q.db, &q.request))
		f.Writes = q.appendWrites(f.Writes, q.db)
		f.Flush, f.ReadOnly = f.Flush || q.is(flushes) || c.srv.swaps.runBy(&q.request), f.ReadOnly && q.spec.ReadOnly
		f.writesAny = f.writesAny || q.writesUnnamedKeys()
		f.logged = f.logged || q.writes()
		f.spoils = f.spoils || q.spec.Name == "select"
		shares = shares && q.sharesLink()
		if q.effect == tiers.Deletes || q.effect == tiers.Anything {
			f.Effect = tiers.Anything
		}
	}
	f.Call = upstream.Call{Wire: append(wire, upstream.Exec...), Count: len(t.queued) + 2}
	watched := c.watch != nil
	f.amend = func(c *conn, reply resp.Value) resp.Value {
		switch {
		case watched && (f.Redirected || upstream.IsRedirection(reply)):
			return c.nullArray() // the slot has moved away from the WATCH
		case reply.Kind() != '*' || reply.IsNull():
			return reply
		case f.spoils:
			c.setDB(t.db)
		}
		if !t.needsNode {
			return reply
		}
		c.sendResults(t, reply.Elements())
		return nil
	}
	return f, shares
}

// sendResults sends EXEC's reply with the node's part in it.
func (c *conn) sendResults(t *transaction, results []resp.Value) {
	c.out = redcon.AppendArray(c.out, len(results))
	for i, result := range results {
		switch q := &t.queued[i]; {
		case q.inMulti != nil:
			q.inMulti(c, &q.request)
		case q.amend != nil:
			c.send(q.amend(c, result))
		default:
			c.send(result)
		}
	}
}

func (c *conn) watchKeys(r *request) {
	switch {
	case c.transaction != nil:
		c.fail("ERR WATCH inside MULTI is not allowed")
		return
	case c.tiers.Redis == nil:
		c.runAlone(r)
		return
	case len(c.pending) > 0:
		c.later()
		return
	case c.watchIsBroken():
		c.send(resp.OK)
		return
	}
	master := c.masterOf(r)
	if c.tiers.Redis.Clustered() && (!r.inOneSlot() || c.watch != nil && c.watch.conn.Master() != master) {
		c.send(errCrossSlot)
		return
	}
	if loaderKeys, _ := c.loaderKeys(c.db, r); len(loaderKeys) > 0 {
		c.readAndWait(r, loaderKeys, readRow) // or the fill of the client's own next read would trip the WATCH
	}
	if c.watch == nil {
		if !c.withDescriptor(func() { c.watch = &watch{conn: master.Borrow(c.db, c.proto, false), key: string(r.args[1])} }) {
			return
		}
		c.updateMode()
	}
	f, w := c.prepare(r, r.args), c.watch
	f.Call.Stay = true
	f.amend = func(c *conn, reply resp.Value) resp.Value {
		w.broken = w.broken || reply.IsError()
		if upstream.IsRedirection(reply) {
			return resp.OK
		}
		if f.Failed && w.conn.ID() == 0 { // it never began, and the client knows that
			c.endWatch()
		}
		return reply
	}
	if c.chooseLink(f, master, false) {
		c.sendOne(f)
		c.stalled = c.stalled || w.conn.ID() == 0
	}
}

// watchIsBroken also notices that the keys have moved to another master, where nobody watches them.
func (c *conn) watchIsBroken() bool {
	w := c.watch
	if w == nil {
		return false
	}
	w.broken = w.broken || c.tiers.Redis.Master(w.key) != w.conn.Master()
	return w.broken
}

func (c *conn) unwatch(*request) { c.endTransaction(resp.OK) }

func (c *conn) endWatch() {
	if w := c.watch; w != nil {
		c.watch = nil
		if w.selected || len(c.pending) > 0 {
			w.conn.Close()
		} else {
			w.conn.Unwatch()
		}
	}
	c.updateMode()
}
