package server

import (
	"fmt"
	"slices"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/value"
)

// The rules for forwarded commands that name a loader key.

// loaderKeys returns the positions of the command's loader keys, or why it may not touch them.
func loaderKeys(s *session, db int, r *request) (positions []int, refusal []byte) {
	if r.is(namesChannels) {
		return nil, nil
	}
	if r.is(readsPatterns) {
		if refusal := sortRefusal(s, db, r); refusal != nil {
			return nil, refusal
		}
	}
	for _, at := range r.keys {
		l := s.tiers.LoaderOf(db, view(r.args[at]))
		if l == nil {
			continue
		}
		if r.editsInPlace() {
			return nil, resp.Error(fmt.Sprintf(
				"ERR %s would edit a key of loader %s in place: the next load would undo it, and nothing is written back to SQL. Change the row, then DEL the key",
				strings.ToUpper(r.spec.Name), l.Name))
		}
		positions = append(positions, at)
	}
	return positions, nil
}

func (r *request) editsInPlace() bool {
	if r.spec.Name == "getex" {
		return slices.ContainsFunc(r.args[2:], func(arg []byte) bool { return isWord(arg, "PERSIST") })
	}
	return !r.spec.ReadOnly && r.effect == tiers.Alters && !r.is(replaces)
}

// loads reports a command that loads the loader keys that it names.
func (r *request) loads() bool {
	return (r.spec.ReadOnly && r.effect != tiers.Anything || r.is(loadsFirst)) && !r.is(loadsNothing) && (r.read == nil || !r.read.noLoad)
}

// toLoad is those of its loader keys that a command loads.
func (r *request) toLoad(loaderKeys []int) []int {
	if r.loads() {
		return loaderKeys
	}
	if !r.is(loadsSources) {
		return nil
	}
	// SORT reads its first key, and the others store in theirs.
	return slices.DeleteFunc(slices.Clone(loaderKeys), func(at int) bool { return (at == slices.Min(r.keys)) != (r.spec.Name == "sort") })
}

var readRow = &cachedRead{want: value.WantRow}

var errNotInRedis = resp.Error("LOADING Redis does not hold this loader key now, and only Redis can answer this command")

// load makes sure that Redis has the rows that a command is about to read there.
// If it cannot be made to, the command must not run: its nil would be false.
func load(s *session, db int, r *request, positions []int) (answers []tiers.Answer, refusal resp.Value) {
	const attempts = 3 // a write may overtake each
	for range attempts {
		answers, refusal = readAndWait(s, db, r, positions, readRow), nil
		for i := range answers {
			switch a := &answers[i]; {
			case a.Err != nil && !isWrongType(a.Err):
				return answers, a.Err
			case a.Err == nil && a.Kind != value.Absent && !a.InRedis:
				refusal = errNotInRedis
			}
		}
		if refusal == nil {
			break
		}
	}
	return answers, refusal
}

func loadThenForward(s *session, r *request, positions []int) outcome {
	answers, refusal := load(s, s.db, r, positions)
	for i := range answers {
		s.cache.Count(&answers[i])
	}
	isGetEx := r.spec.Name == "getex"
	switch {
	case isGetEx && (refusal != nil || answers[0].Kind == value.Absent):
		renderGet(s, answers, nil)
		return done
	case refusal != nil:
		return s.reply(refusal)
	}
	f := prepare(s, r, adjustTTL(s, s.db, r))
	if f.countedAlready(); isGetEx { // it is a read first, so it outlives Redis, and a key that expires just now
		f.amend = func(_ *session, reply resp.Value) resp.Value {
			if (f.Failed || reply.IsNull()) && answers[0].Kind == value.String {
				return answers[0].Body
			}
			return reply
		}
	}
	return forward(f, r)
}
