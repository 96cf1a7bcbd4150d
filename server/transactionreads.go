package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/value"
)

// Transactions that copies can answer. rueidis reads every key as MULTI, PTTL, GET, EXEC.

func (t *transaction) onlyCachedReads() bool {
	return !slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return q.read == nil })
}

// useKeptReplies makes reads of the commands that have one, if Redis is down and that leaves nothing else.
// It waits for the client's earlier commands, since one may be a write.
func (t *transaction) useKeptReplies(s *session) {
	if s.tiers.Redis.AllUp() || s.watch != nil || !s.out.Empty() || slices.ContainsFunc(t.queued, func(q queuedCommand) bool {
		return q.db != s.db || q.read == nil && !hasStandIn(s, q.command, q.args)
	}) {
		return
	}
	if place, _ := placeOf(s, t); !place.Master.Link(s.db).Down() {
		return
	}
	for i := range t.queued {
		if q := &t.queued[i]; hasStandIn(s, q.command, q.args) {
			read := standInFor(s, local.KeyOf(s.db, q.args[1]), slices.Clone(questionOf(s, q.command, q.args)))
			q.command = &command{name: q.name, flags: readOnly, read: read}
		}
	}
}

// copiesCanAnswer reports a transaction of reads that loses nothing by not running
// in Redis: its keys are all loader keys, which SQL gives no common snapshot
// anyway, or Redis is down or could not run it.
func copiesCanAnswer(s *session, t *transaction) bool {
	if s.watch != nil || !t.onlyCachedReads() {
		return false
	}
	if !slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return len(q.loaderKeys) < len(q.keys) }) {
		return true
	}
	if name, want, ok := t.soleKey(); ok && want == value.WantString && s.tiers.ComputedOf(s.db, view(name)) != nil { // so that its nil is counted
		return true
	}
	place, oneSlot := placeOf(s, t)
	hashes := slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return q.read.want == value.WantSmallHash })
	return place.Master.Link(s.db).Down() || !oneSlot && !hashes
}

func execFromCopies(s *session, t *transaction) {
	// The commands that load go first, so that a PTTL before its GET tells the truth.
	answers := make([][]tiers.Answer, len(t.queued))
	for _, loads := range []bool{true, false} {
		for i := range t.queued {
			if q := &t.queued[i]; q.read.noLoad != loads {
				answers[i] = readAndWait(s, s.db, &q.request, q.keys, q.read)
			}
		}
	}
	s.out.Header('*', len(t.queued))
	for i, q := range t.queued {
		if a := &answers[i][0]; a.Err == nil && len(q.loaderKeys) == 0 && !q.read.accepts(a) {
			s.out.Send(tiers.ErrNotApplied)
		} else {
			q.read.answer(s, answers[i], q.afterKeys())
		}
	}
}

// soleKey reports a transaction that only reads one key, and how much of that key answers all of it.
func (t *transaction) soleKey() (name []byte, want value.Want, ok bool) {
	if len(t.queued) == 0 || !t.onlyCachedReads() {
		return nil, 0, false
	}
	name, want = t.queued[0].args[1], value.WantTTL
	for _, q := range t.queued {
		if len(q.keys) > 1 || string(q.args[1]) != string(name) {
			return nil, 0, false
		}
		if q.read.want != value.WantTTL {
			if want != value.WantTTL && want != q.read.want {
				return nil, 0, false
			}
			want = q.read.want
		}
	}
	return name, want, true
}

// execFromOneCopy reports whether it could. One copy is a snapshot, so nothing is lost.
func execFromOneCopy(s *session, t *transaction) bool {
	name, want, ok := t.soleKey()
	var answer tiers.Answer
	if !ok || s.watch != nil || !answerFromCopy(s, &answer, name, want) || answer.FieldsExpire ||
		slices.ContainsFunc(t.queued, func(q queuedCommand) bool { return !q.read.accepts(&answer) }) {
		return false
	}
	s.cache.Count(&answer)
	s.out.Header('*', len(t.queued))
	for _, q := range t.queued {
		q.read.render(s, []tiers.Answer{answer}, q.afterKeys())
	}
	return true
}

// keepCopy reads such a transaction's plain key beside it, for the next time and for an outage.
func keepCopy(s *session, t *transaction) {
	name, want, ok := t.soleKey()
	if ok && want != value.WantTTL && len(t.queued[0].loaderKeys) == 0 && s.tiers.Caches(view(name)) {
		s.cache.Begin()
		s.cache.Read(&tiers.Read{Key: local.KeyOf(s.db, name), Want: want}, tiers.Unawaited{})
	}
}
