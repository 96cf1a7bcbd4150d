package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
	"tiercache/tiers/value"
)

// The reads of a plain key whose replies are kept as Redis gave them. Their rows have keepsReply.

// longestQuestion keeps a request with many arguments from being copied in vain.
const longestQuestion = 4 << 10

// presumedSpec describes such a read until Redis has listed its commands, since a peer's copy may answer it. It is nil
// for any other command, and for a module's if the user has rules: only Redis knows what categories that is in.
func presumedSpec(s *session, name []byte) *upstream.Spec {
	var space [32]byte
	cmd := commands[string(lower(space[:0], name))]
	if cmd == nil || !cmd.is(keepsReply) {
		return nil
	}
	if spec := upstream.Standard().Lookup(cmd.name); spec != nil || s.access.restricted != nil {
		return spec
	}
	return &upstream.Spec{Name: cmd.name, Arity: -2, ReadOnly: true, Foreign: true, Keys: oneKey}
}

// questionOf is nil for a command whose reply is not kept. It lasts until the session's next.
func questionOf(s *session, cmd *command, args [][]byte) value.Question {
	s.questions = s.questions[:0]
	return addQuestion(s, cmd, args)
}

// addQuestion is questionOf, and lets the earlier ones last.
func addQuestion(s *session, cmd *command, args [][]byte) value.Question {
	if !cmd.is(keepsReply) || len(args) < 2 {
		return nil
	}
	size := 0
	for _, arg := range args[2:] {
		if size += len(arg) + 1; size > longestQuestion {
			return nil
		}
	}
	start := len(s.questions)
	s.questions = value.AppendQuestion(s.questions, byte(s.proto), cmd.name, args[2:])
	return s.questions[start:]
}

// keptReply is nil if there is none. Then room says whether one could be kept.
func keptReply(s *session, name []byte, hash uint64, q value.Question) (reply []byte, room bool) {
	if q == nil || s.cache.BehindWrite(hash) {
		return nil, false
	}
	return s.cache.Reply(s.db, name, hash, q)
}

// readKept answers from the key's replies, or forwards the command so that its reply joins them.
func readKept(s *session, r *request) outcome {
	name, q := r.args[1], questionOf(s, r.command, r.args)
	s.cache.Begin()
	hash := s.cache.Hash(s.db, name)
	reply, room := keptReply(s, name, hash, q)
	switch {
	case reply != nil:
		return s.reply(reply)
	case q == nil || s.tiers.Loaders().Match(s.db, view(name)) != nil:
		return s.srv.backend.run(s, r)
	case mayBorrow(s, name, hash):
	case !room || !s.tiers.Caches(view(name)) || !s.cache.WorthACopy(hash):
		return s.srv.backend.run(s, r)
	}
	return s.srv.backend.readForReply(s, r, q)
}

func (b noUpstream) readForReply(s *session, r *request, _ value.Question) outcome {
	return b.run(s, r)
}

func (redisBackend) readForReply(s *session, r *request, q value.Question) outcome {
	f, key := newForwarded(s, r), local.KeyOf(s.db, r.args[1])
	asked := askedBy(r.command, r.args[2:])
	asked.Key, asked.Question = key, q
	s.cache.Ask(&f.Command, asked)
	f.Wire, f.Count, f.ReadOnly = encode(f.Wire, r.args), f.Count+1, true
	if q = f.Asked.Question; mayBorrow(s, r.args[1], s.tiers.L1.Hash(key)) {
		q = slices.Clone(asked.Question)
	} else if q == nil || s.tiers.StandIn(key, q) == nil {
		return send(f, false)
	}
	if err := do(s, &f.Command); err != nil {
		return unsent(s, err)
	}
	return startRead(s, r, standInFor(s, key, q), f)
}

// askedBy is what a row says of a read, given the arguments after its key.
func askedBy(cmd *command, args [][]byte) tiers.Asked {
	asked := tiers.Asked{OfList: cmd.is(readsList)}
	if cmd.read != nil {
		asked.Fields = args
	}
	return asked
}

// standInFor is the read that has a stale reply take the place of a Redis that does not answer.
func standInFor(s *session, key local.Key, q value.Question) *cachedRead {
	var reply []byte
	return &cachedRead{
		want: value.WantTTL,
		usable: func(*tiers.Answer) bool {
			if reply == nil {
				reply = s.tiers.StandIn(key, q)
			}
			return reply != nil
		},
		render: func(s *session, _ []tiers.Answer, _ [][]byte) {
			if reply == nil { // it has gone since a transaction looked
				reply = tiers.ErrNotApplied
			}
			s.out.Send(reply)
		},
	}
}

// hasStandIn reports a command that a kept reply answers while Redis is down.
func hasStandIn(s *session, cmd *command, args [][]byte) bool {
	q := questionOf(s, cmd, args)
	return q != nil && s.tiers.StandIn(local.KeyOf(s.db, args[1]), q) != nil
}
