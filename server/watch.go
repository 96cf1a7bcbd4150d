package server

import (
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

// watch is the connection on which Redis watches the client's keys.
type watch struct {
	conn upstream.Private
	key  string // the first
	// broken says that Redis is not watching all of them, so EXEC must not run.
	broken  bool
	altered bool // the connection has left the database or the login that it was borrowed with
}

func watchKeys(s *session, r *request) outcome {
	switch {
	case s.transaction != nil:
		return s.reply(resp.Error("ERR WATCH inside MULTI is not allowed"))
	case !s.out.Empty():
		return wait
	case s.watch.isBroken(s):
		return s.reply(resp.OK)
	}
	place := s.tiers.Redis.PlaceOf(view(r.args[1]))
	if s.tiers.Redis.Clustered() && (!r.inOneSlot() || s.watch != nil && s.watch.conn.Master() != place.Master) {
		return s.reply(errCrossSlot)
	}
	if loaderKeys, _ := loaderKeys(s, s.db, r); len(loaderKeys) > 0 {
		readAndWait(s, s.db, r, loaderKeys, readRow) // or the fill of the client's own next read would trip the WATCH
	}
	borrow := func() { s.watch = &watch{conn: place.Master.Borrow(s.db, s.proto, false, 0), key: string(r.args[1])} }
	if s.watch == nil && !s.srv.withDescriptor(borrow) {
		return unsent(s, tiers.ErrNoDescriptor)
	}
	f, w := prepare(s, r, r.args), s.watch
	f.Place, f.Own, f.Stay = place, w.conn, true
	f.amend = func(s *session, reply resp.Value) resp.Value {
		w.broken = w.broken || reply.IsError()
		if upstream.IsRedirection(reply) {
			return resp.OK
		}
		if f.Failed && w.conn.ID() == 0 { // it never began, and the client knows that
			endWatch(s)
		}
		return reply
	}
	return send(f, w.conn.ID() == 0)
}

// isBroken also notices that the keys have moved to another master, where nobody watches them.
func (w *watch) isBroken(s *session) bool {
	if w == nil {
		return false
	}
	w.broken = w.broken || s.tiers.Redis.Master(w.key) != w.conn.Master()
	return w.broken
}

func unwatch(s *session, _ *request) outcome { return endTransaction(s, resp.OK) }

func endWatch(s *session) {
	switch w := s.watch; {
	case w == nil:
	case w.altered || s.cache.InLine():
		w.conn.Close()
	default:
		w.conn.Unwatch()
	}
	s.watch = nil
}
