package server

import (
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"tiercache/internal/resp"
)

// mastersInCursor is the room that a SCAN cursor's low bits keep for the master's index.
const mastersInCursor = 1024

// scanMasters scans one master after another.
func scanMasters(s *session, r *request) outcome {
	cursor, err := strconv.ParseUint(view(r.args[1]), 10, 64)
	masters := s.tiers.Redis.Everywhere()
	index := cursor % mastersInCursor
	if err != nil || index >= uint64(len(masters)) {
		return s.reply(resp.Error("ERR invalid cursor"))
	}
	args := slices.Clone(r.args)
	args[1] = strconv.AppendUint(nil, cursor/mastersInCursor, 10)
	f := prepare(s, r, args)
	then := f.amend
	f.amend = func(s *session, reply resp.Value) resp.Value {
		page := reply.Elements()
		if len(page) != 2 {
			return reply
		}
		next, _ := strconv.ParseUint(page[0].String(), 10, 64)
		if next == 0 {
			index = (index + 1) % uint64(len(masters))
		}
		out := resp.AppendBulk(redcon.AppendArray(nil, 2), strconv.FormatUint(next*mastersInCursor+index, 10))
		if out = append(out, page[1]...); then != nil {
			return then(s, out)
		}
		return out
	}
	f.Whole = true
	f.goTo(masters[index])
	return send(f, false)
}
