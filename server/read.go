package server

import (
	"slices"
	"sync"

	"tiercache/server/reply"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// cachedRead says how copies answer a read-only command.
type cachedRead struct {
	want   value.Want
	onMiss missPolicy
	// noLoad keeps the command from loading a loader key.
	noLoad bool
	// passesValues says that its reply is the keys' values as they are, so it can be sent in parts.
	passesValues bool
	// usable, if set, reports whether an answer that satisfies want is enough.
	usable func(*tiers.Answer) bool
	// render sends the reply, given an answer for each key. args are those after the keys.
	render func(s *session, answers []tiers.Answer, args [][]byte)
}

// missPolicy is what happens when a plain key has no copy.
type missPolicy uint8

const (
	fetch          missPolicy = iota // the key is read, and answers the command
	forwardOnly                      // the command is cheaper than the key; forwardAndFill if a stale copy could stand in
	forwardAndFill                   // the command goes to Redis, beside a read that keeps a copy if the key is small
)

func (read *cachedRead) accepts(a *tiers.Answer) bool { return read.usable == nil || read.usable(a) }

// answer counts the answers, and sends the reply that they give.
func (read *cachedRead) answer(s *session, answers []tiers.Answer, args [][]byte) {
	for i := range answers {
		if s.cache.Count(&answers[i]); answers[i].Origin == tiers.FromError {
			disconnects(s, answers[i].Err)
		}
	}
	read.render(s, answers, args)
	clear(answers)
}

// wantOf is how much of one of the command's keys is read.
func (read *cachedRead) wantOf(s *session, key local.Key) value.Want {
	switch {
	case s.tiers.LoaderOf(key.DB(), key.Name()) == nil:
		return read.want
	case read.noLoad:
		return value.WantTTL
	}
	return value.WantRow
}

func readCached(s *session, r *request) outcome {
	if len(r.keys) > 1 {
		return readMany(s, r)
	}
	switch answer := &s.sole[0]; {
	case s.leases.rereadsEarly() && s.leases.rereadKey == local.KeyOf(s.db, r.args[r.keys[0]]), !answerFromCopy(s, answer, r.args[r.keys[0]], r.read.want):
		return readMissed(s, r)
	case r.read.accepts(answer):
	case r.is(keepsReply): // a hash that is too large to fetch
		return readKept(s, r)
	default:
		return s.srv.backend.run(s, r)
	}
	r.read.answer(s, s.sole[:], r.afterKeys())
	return done
}

// answerFromCopy sets the answer if a copy may give it at once.
func answerFromCopy(s *session, answer *tiers.Answer, name []byte, want value.Want) bool {
	s.cache.Begin()
	hash := s.cache.Hash(s.db, name)
	return !s.cache.BehindWrite(hash) && s.cache.Quick(answer, s.db, name, hash, want)
}

// readMissed starts the read of a command's one key.
func readMissed(s *session, r *request) outcome {
	name := r.args[r.keys[0]]
	switch l := s.tiers.Loaders().Match(s.db, view(name)); {
	case l == nil && hasStandIn(s, r.command, r.args): // a large hash's reply
		return readKept(s, r)
	case l == nil, l.Computed != nil && !r.read.passesValues && !s.tiers.Distrusts(local.KeyOf(s.db, name)):
		return s.srv.backend.readPlain(s, r)
	case s.cache.BehindWrite(s.cache.Hash(s.db, name)), r.read.noLoad && s.cache.Loading(): // a TTL would overtake the load
		return wait
	}
	return startRead(s, r, r.read, nil)
}

func (redisBackend) readPlain(s *session, r *request) outcome {
	name := r.args[r.keys[0]]
	hash := s.cache.Hash(s.db, name)
	mayCopy := !s.cache.BehindWrite(hash) && s.tiers.Caches(view(name)) &&
		(r.read.onMiss != forwardOnly || s.tiers.L1.Peek(local.KeyOf(s.db, name)) != nil)
	oversized := s.tiers.Oversized(hash)
	keepsCopy := mayCopy && !oversized && s.cache.WorthACopy(hash)
	borrows := mayBorrow(s, name, hash)
	if r.read.onMiss == fetch && (borrows || keepsCopy && !s.cache.ReadsInLine()) {
		return startRead(s, r, r.read, nil)
	}
	f := prepare(s, r, r.args)
	if f.Large = oversized && r.read.passesValues; keepsCopy || borrows {
		if err := s.cache.Do(&s.out, &f.Command); err != nil {
			return unsent(s, err)
		}
		return startRead(s, r, r.read, f)
	}
	return send(f, false)
}

// startRead has the command's one key take the read path. beside, unless nil, is the command as it has gone to Redis.
func startRead(s *session, r *request, read *cachedRead, beside *forwarded) outcome {
	p := newPendingRead(s, read)
	if p.beside = beside; beside != nil && s.tiers.InOutageWithPeers() {
		p.question = slices.Clone(questionOf(s, r.command, r.args))
	}
	if rest := r.afterKeys(); len(rest) > 0 {
		p.args = cloneArgs(rest)
	}
	p.keys = p.soleKey[:]
	p.add(0, r.args[r.keys[0]])
	p.start(1)
	return done
}

var answerPool = sync.Pool{New: func() any { return new([]tiers.Answer) }}

// readMany serves MGET and EXISTS. Each key is read by itself, so on Redis Cluster they may be in any slots.
func readMany(s *session, r *request) outcome {
	pooled := answerPool.Get().(*[]tiers.Answer)
	answers := slices.Grow((*pooled)[:0], len(r.keys))[:len(r.keys)] // each was cleared
	var missed []int
	var hashes [getBatch]uint64
	s.cache.Begin()
	for first := 0; first < len(r.keys); first += getBatch {
		batch := r.keys[first:min(first+getBatch, len(r.keys))]
		for i, at := range batch {
			if hashes[i] = s.cache.Hash(s.db, r.args[at]); s.cache.BehindWrite(hashes[i]) {
				return wait
			}
		}
		s.cache.Prefetch(hashes[:len(batch)])
		for i, at := range batch {
			a := &answers[first+i]
			if !s.cache.Quick(a, s.db, r.args[at], hashes[i], r.read.want) || r.read.passesValues && !tiers.Affords(s.replies, a) {
				*a, missed = tiers.Answer{}, append(missed, first+i)
			}
		}
	}
	if len(missed) == 0 {
		if r.read.answer(s, answers, nil); len(answers) <= reply.MostWindow {
			*pooled = answers
			answerPool.Put(pooled)
		}
		return done
	}
	p := newPendingRead(s, r.read)
	p.answers, p.keys = answers, make([]local.Key, len(answers))
	for _, index := range missed {
		p.add(index, r.args[r.keys[index]])
	}
	p.start(len(missed))
	return done
}

// readAndWait reads the keys at the given positions whole, a window at a time. No write of the client's may be unanswered.
func readAndWait(s *session, db int, r *request, positions []int, read *cachedRead) []tiers.Answer {
	answers := make([]tiers.Answer, 0, len(positions))
	for len(positions) > 0 {
		reads := make([]*tiers.Read, min(len(positions), reply.MostWindow))
		for i := range reads {
			key := local.KeyOf(db, r.args[positions[i]])
			reads[i] = &tiers.Read{Key: key, Want: read.wantOf(s, key), Whole: true, NeedsFill: read == readRow}
			if read.passesValues && s.tiers.ComputedOf(db, key.Name()) != nil {
				reads[i].Leasing = tiers.Insists
			}
		}
		s.cache.ReadAll(reads)
		for _, done := range reads {
			answers = append(answers, done.Answer)
		}
		positions = positions[len(reads):]
	}
	return answers
}
