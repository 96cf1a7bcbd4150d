package server

import (
	"slices"

	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// transaction is the commands since MULTI. The node queues them itself and sends
// them in one piece at EXEC, so a transaction holds no connection while it is open, unless it has an upload.
type transaction struct {
	queued  []queuedCommand
	size    int
	paid    int // of size, by the client's intake
	db      int // after the queued SELECTs
	aborted bool
	// needsNode says that the node gives or changes some of the replies.
	needsNode bool

	// conn is set once an upload has begun the transaction in Redis. Then queued[:sent] are there.
	conn    *upstream.Private
	sent    int
	begun   bool
	refusal resp.Value // of one of those, for Redis's state
}

type queuedCommand struct {
	request
	db         int
	loaderKeys []int
}

var (
	queuedReply  = []byte("+QUEUED\r\n")
	errExecAbort = resp.Error("EXECABORT Transaction discarded because of previous errors.")
)

func multi(s *session, _ *request) []byte {
	if s.transaction != nil {
		return resp.Error("ERR MULTI calls can not be nested")
	}
	s.transaction = &transaction{db: s.db}
	return resp.OK
}

func discard(s *session, _ *request) outcome {
	if s.transaction == nil {
		return s.reply(resp.Error("ERR DISCARD without MULTI"))
	}
	return endTransaction(s, resp.OK)
}

// endTransaction forgets the queued commands and the watched keys.
func endTransaction(s *session, reply []byte) outcome {
	if s.watch != nil && !s.out.Empty() {
		return wait
	}
	endMulti(s)
	endWatch(s)
	return s.reply(reply)
}

func endMulti(s *session) {
	if t := s.transaction; t != nil && t.paid > 0 {
		s.intake.Release(t.paid)
	}
	if t := s.transaction; t != nil && t.conn != nil {
		t.conn.Close()
	}
	s.transaction = nil
}

func queueInTransaction(s *session, r *request) []byte {
	t := s.transaction
	loaderKeys, refusal := loaderKeys(s, t.db, r)
	for _, arg := range r.args {
		t.size += len(arg) + 64
	}
	switch notHere := s.srv.backend.queues(s, r); {
	case r.spec.NoMulti || r.isOwn() && r.inMulti == nil && !r.is(redisRunsInMulti):
		refusal = errNotInMulti
	case notHere != nil:
		refusal = notHere
	case t.size > int(s.tiers.Config().Limits.MaxRequest):
		refusal = resp.Error("ERR the transaction is larger than limits.max_request")
	case t.size-t.paid <= quota.Free || t.aborted:
	case s.intake.Insist(t.size - t.paid):
		t.paid = t.size
	default:
		refusal = errNoMemory
	}
	if refusal != nil {
		t.aborted, t.queued = true, nil
		return refusal
	}
	if !t.aborted {
		t.queued = append(t.queued, queuedCommand{request{r.command, r.spec, cloneArgs(r.args), slices.Clone(r.keys)}, t.db, loaderKeys})
	}
	t.needsNode = t.needsNode || r.inMulti != nil || r.amend != nil
	if r.spec.Name == "select" {
		if db, refusal := databaseNamed(s, r.args[1]); refusal == nil {
			t.db = db
		}
	}
	return queuedReply
}

func exec(s *session, _ *request) outcome {
	t := s.transaction
	if t == nil {
		return s.reply(resp.Error("ERR EXEC without MULTI"))
	}
	if s.tracking != nil {
		for i := range t.queued {
			track(s, &t.queued[i].request)
		}
	}
	fromCopies := copiesCanAnswer(s, t)
	needsQuiet := s.watch != nil || t.conn != nil || fromCopies || slices.ContainsFunc(t.queued, queuedCommand.loadsKeys)
	switch {
	case !t.aborted && execFromOneCopy(s, t):
	case needsQuiet && !s.out.Empty():
		return wait
	case t.aborted:
		s.out.Send(errExecAbort)
	case s.watch.isBroken(s):
		s.out.Send(nullArray(s))
	case fromCopies:
		execFromCopies(s, t)
	case execInRedis(s, t) == wait:
		return wait
	}
	endMulti(s)
	endWatch(s)
	return done
}

func (q queuedCommand) loadsKeys() bool { return len(q.loaderKeys) > 0 && q.loads() }

func nullArray(s *session) []byte {
	if s.proto == resp.RESP3 {
		return s.proto.Null()
	}
	return []byte("*-1\r\n")
}

// placeOf is where the transaction's first key is.
func placeOf(s *session, t *transaction) (place upstream.Place, oneSlot bool) {
	redis, slot := s.tiers.Redis, -1
	for _, q := range t.queued {
		for _, at := range q.keys {
			name := view(q.args[at])
			if slot < 0 {
				place, slot = redis.PlaceOf(name), upstream.Slot(name)
			}
			if !redis.Clustered() || upstream.Slot(name) != slot {
				return place, !redis.Clustered()
			}
		}
	}
	if slot < 0 {
		if place = redis.Anywhere(); s.watch != nil {
			place.Master = s.watch.conn.Master()
		}
	}
	return place, true
}

func execInRedis(s *session, t *transaction) outcome {
	place, oneSlot := placeOf(s, t)
	if !oneSlot || s.watch != nil && s.tiers.Redis.Clustered() && s.watch.conn.Master() != place.Master {
		return s.reply(errCrossSlot)
	}
	for i := range t.queued {
		if q := &t.queued[i]; q.loadsKeys() {
			if _, refusal := load(s, q.db, &q.request, q.loaderKeys); refusal != nil {
				return s.reply(refusal)
			}
		}
	}
	f := prepareTransaction(s, t)
	if s.watch != nil {
		t.conn, f.spoils, s.watch = &s.watch.conn, f.spoils || s.watch.selected, nil
	}
	if f.Place = place; t.conn != nil { // EXEC leaves that connection clean, so it is used once more and given back
		f.Kind, f.Own, f.Stay, f.Uploaded, t.conn = route.Exclusive, *t.conn, true, t.begun, nil
	} else if !s.cache.Writing() {
		keepCopy(s, t)
	}
	return send(f, t.needsNode || s.tiers.Redis.Clustered())
}

func prepareTransaction(s *session, t *transaction) *forwarded {
	f := &forwarded{s: s}
	f.DB, f.Proto, f.ReadOnly, f.AfterLoads, f.Whole = s.db, s.proto, true, true, t.needsNode
	for i := range t.queued {
		q := &t.queued[i]
		if q.inMulti != nil {
			continue
		}
		changes := q.changes(s, q.db, f.Writes)
		f.Writes, f.ReadOnly = changes.Writes, f.ReadOnly && q.spec.ReadOnly
		f.Flush, f.Undeclared = f.Flush || changes.Flush, f.Undeclared || changes.Undeclared
		f.logged = f.logged || q.writes()
		f.spoils = f.spoils || q.spec.Name == "select"
		if kind := q.kind(); kind != route.Blocking || !q.sharesConnection() { // nothing blocks in a transaction
			f.Kind = max(f.Kind, min(kind, route.Exclusive))
		} else {
			f.Kind = max(f.Kind, route.Write)
		}
		if q.effect == tiers.Deletes || q.effect == tiers.Anything {
			f.Effect = tiers.Anything
		}
	}
	f.Wire, f.Count = t.appendUnsent(s, make([]byte, 0, t.size+32))
	f.Wire = append(f.Wire, upstream.Exec...)
	f.Count, f.Undeclared = f.Count+1, f.Undeclared && !f.Flush
	watched := s.watch != nil
	f.amend = func(s *session, reply resp.Value) resp.Value {
		switch {
		case watched && (f.Redirected || upstream.IsRedirection(reply)):
			return nullArray(s) // the slot has moved away from the WATCH
		case reply.Code() == "EXECABORT" && t.refusal != nil:
			return t.refusal
		case reply.Kind() != '*' || reply.IsNull():
			return reply
		case f.spoils:
			s.setDB(t.db)
		}
		if t.needsNode {
			return withNodesResults(s, t, reply.Elements())
		}
		return reply
	}
	return f
}

// appendUnsent encodes the commands that Redis has yet to get, MULTI among them, and counts them.
func (t *transaction) appendUnsent(s *session, wire []byte) (_ []byte, count int) {
	if !t.begun {
		wire, count = append(wire, upstream.Multi...), 1
	}
	for i := t.sent; i < len(t.queued); i, count = i+1, count+1 {
		if q := &t.queued[i]; q.inMulti != nil {
			wire = resp.AppendCommand(wire, "PING") // keeps its place in the reply
		} else {
			wire = q.encode(wire, adjustTTL(s, q.db, &q.request))
		}
	}
	return wire, count
}

// beginInRedis gives the transaction a connection on which Redis has taken MULTI, or returns why not.
func (t *transaction) beginInRedis(s *session) (refusal resp.Value) {
	if t.conn != nil {
		return nil
	}
	if s.watch != nil {
		t.conn = &s.watch.conn
	} else if !s.srv.withDescriptor(func() { t.conn = new(s.tiers.Redis.AnyMaster().Borrow(s.db, s.proto, false, 0)) }) {
		s.out.Close()
		return errTooManyClients
	}
	t.begun = true
	if reply, _ := upstream.Do(*t.conn, "MULTI"); reply.IsError() { // what follows would run at once
		t.conn.Close()
		return reply
	}
	return nil
}

// sendAhead waits until Redis has queued the commands. If the connection fails, EXEC finds that.
func (t *transaction) sendAhead(wire []byte, count int) {
	if count == 0 {
		return
	}
	for _, reply := range upstream.DoEncoded(*t.conn, wire, count) {
		if t.refusal == nil && tiers.NotTaken(reply) {
			t.refusal = reply
		}
	}
}

// withNodesResults is EXEC's reply with the node's part in it.
func withNodesResults(s *session, t *transaction, results []resp.Value) resp.Value {
	s.cache.End() // INFO counts the answers so far
	for i, result := range results {
		if q := &t.queued[i]; q.inMulti != nil {
			results[i] = q.inMulti(s, &q.request)
		} else if q.amend != nil {
			results[i] = q.amend(s, result)
		}
	}
	return arrayOf(results)
}
