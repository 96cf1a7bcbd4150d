package server

import (
	"cmp"
	"maps"
	"slices"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// How a transaction runs in Redis.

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
		if q := &t.queued[i]; readsReplaced(s, q.db, &q.request) {
			return s.reply(errReplaced)
		} else if q.loadsKeys() {
			if _, refusal := load(s, q.db, &q.request, q.toLoad(q.loaderKeys)); refusal != nil {
				return s.reply(refusal)
			}
		}
	}
	f := prepareTransaction(s, t)
	if refusal := changeLogin(s, t, f.As); refusal != nil {
		return s.reply(refusal)
	}
	if s.watch != nil {
		t.conn, f.spoils, s.watch = &s.watch.conn, f.spoils || s.watch.altered, nil
	}
	if f.Place = place; t.conn != nil { // EXEC leaves that connection clean, so it is used once more and given back
		f.Kind, f.Own, f.Stay, f.Uploaded, t.conn = route.Exclusive, *t.conn, true, t.begun, nil
	} else if !s.cache.Writing() {
		keepCopy(s, t)
	}
	if send(f, t.needsNode || s.tiers.Redis.Clustered()) == wait {
		return wait
	}
	for i := range t.queued {
		logRemoval(s, &t.queued[i].request)
		noteWrite(s, t.queued[i].db, &t.queued[i].request)
	}
	return done
}

// changeLogin readies a connection that the transaction has already, if that must run as its client's user.
func changeLogin(s *session, t *transaction, as upstream.Login) (refusal resp.Value) {
	switch {
	case as == upstream.Login{}, s.watch == nil && t.conn == nil:
		return nil
	case t.begun: // by an upload, before a reload restricted the user
		return upstream.ErrNoSuchLogin
	}
	s.cache.End()
	switch reply, err := upstream.LogIn(s.watch.conn, as); {
	case reply.IsError():
		return upstream.ErrNoSuchLogin
	case err != nil:
		return tiers.ErrNotApplied
	}
	s.watch.altered = true
	return nil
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
		f.reads = q.appendReads(f.reads, q.db, i)
		f.As = cmp.Or(f.As, loginFor(s, &q.request))
		f.logged = f.logged || q.writes()
		f.spoils = f.spoils || q.spec.Name == "select"
		if !q.sharesConnection() {
			f.Kind = route.Exclusive
		} else if q.kind() != route.Read { // nothing blocks in a transaction
			f.Kind = max(f.Kind, route.Write)
		}
		if q.effect == tiers.Deletes || q.effect == tiers.Anything {
			f.Effect = tiers.Anything
		}
	}
	plan := t.planSent
	plan.changes, plan.lastOf = slices.Clone(plan.changes), maps.Clone(plan.lastOf) // it may have to wait, and be planned again
	f.Wire, f.Count = t.appendUnsent(s, make([]byte, 0, t.size+32), &plan)
	plan.needsRedis = plan.needsRedis || t.conn != nil || s.watch != nil
	plan.applyTo(f, len(t.queued))
	f.Hands = t.hands(s, plan.changes)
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
			reply = withNodesResults(s, t, reply.Elements())
		}
		if f.Rest == nil {
			s.srv.failures.countWithin(reply)
		}
		return reply
	}
	return f
}

// appendUnsent encodes the commands that Redis has yet to get, MULTI among them, and counts them.
func (t *transaction) appendUnsent(s *session, wire []byte, plan *computedPlan) (_ []byte, count int) {
	if !t.begun {
		wire, count = append(wire, upstream.Multi...), 1
	}
	for i := t.sent; i < len(t.queued); i, count = i+1, count+1 {
		if q := &t.queued[i]; q.inMulti != nil {
			wire, plan.needsRedis = resp.AppendCommand(wire, "PING"), true // keeps its place in the reply
		} else {
			wire = q.encode(wire, plan.add(s, q.db, &q.request, adjustTTL(s, q.db, &q.request)))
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
		if s.replyMode == offAfterExec {
			results[i] = nil
		}
	}
	return arrayOf(results)
}
