package server

import (
	"errors"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/upstream"
)

var errInvalidCursor = resp.Error("ERR invalid cursor")

// scanMasters scans one master after another.
func scanMasters(s *session, r *request) outcome {
	cursor, err := strconv.ParseUint(view(r.args[1]), 10, 64)
	if err != nil {
		return s.reply(errInvalidCursor)
	}
	at, err := s.tiers.Redis.PositionOf(cursor)
	masters := s.tiers.Redis.Everywhere()
	switch {
	case err != nil:
		return s.reply(cursorFailure(err))
	case at.Master >= len(masters):
		return s.reply(errInvalidCursor)
	}
	args := slices.Clone(r.args)
	args[1] = strconv.AppendUint(nil, at.Cursor, 10)
	f := prepare(s, r, args)
	f.amend = func(_ *session, reply resp.Value) resp.Value {
		page := reply.Elements()
		if len(page) != 2 {
			return reply
		}
		if at.Cursor, err = strconv.ParseUint(page[0].String(), 10, 64); err != nil {
			return resp.Error("ERR a master's cursor is not an unsigned 64-bit number; scan each master itself")
		}
		if at.Cursor == 0 {
			at.Master = (at.Master + 1) % len(masters)
		}
		next, err := s.tiers.Redis.CursorFor(at, cursor)
		if err != nil {
			return cursorFailure(err)
		}
		keys := slices.DeleteFunc(page[1].Elements(), func(key resp.Value) bool { return upstream.IsCursor(view(key.Bytes())) })
		return append(resp.AppendBulk(redcon.AppendArray(nil, 2), strconv.FormatUint(next, 10)), arrayOf(keys)...)
	}
	f.Whole = true
	f.goTo(masters[at.Master])
	return send(f, false)
}

// cursorFailure is the reply when a cursor could not be kept in Redis, or read back.
func cursorFailure(err error) resp.Value {
	switch _, unreached := errors.AsType[*upstream.Failure](err); {
	case errors.Is(err, upstream.ErrNoSuchCursor):
		return errInvalidCursor
	case unreached:
		return tiers.ErrNotApplied
	}
	return resp.Error(err.Error() + " (this master's cursors are so large that tiercache has to keep them in a key tiercache:cursor:*)")
}
