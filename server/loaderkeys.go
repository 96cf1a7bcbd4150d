package server

import (
	"fmt"
	"slices"
	"strings"

	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The rules for forwarded commands that name a loader key.

// loaderKeys returns the positions of the command's loader keys, or why it may not touch them.
func (c *conn) loaderKeys(db int, r *request) (positions []int, refusal []byte) {
	if r.is(namesChannels) {
		return nil, nil
	}
	if r.is(readsPatterns) {
		if refusal := c.sortRefusal(db, r); refusal != nil {
			return nil, refusal
		}
	}
	for _, at := range r.keys {
		l := c.tiers.LoaderOf(db, view(r.args[at]))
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
	return !r.spec.ReadOnly && r.effect == tiers.Changes && !r.is(replaces)
}

// loads reports a command that loads the loader keys that it names.
func (r *request) loads() bool {
	return (r.spec.ReadOnly && r.effect != tiers.Anything || r.is(loadsFirst)) && !r.is(loadsNothing) && (r.read == nil || !r.read.noLoad)
}

// mustAwaitLoads reports a command that could overtake the client's own earlier reads, or its writes of loader keys.
func (c *conn) mustAwaitLoads(r *request, loaderKeys []int) bool {
	if r.loads() && len(loaderKeys) > 0 {
		return len(c.pending) > 0
	}
	return c.joinedReads > 0 && !r.spec.ReadOnly || c.loaderReads > 0 && (len(loaderKeys) > 0 || len(r.keys) == 0 || r.effect == tiers.Anything)
}

var readRow = &cachedRead{want: upstream.WantRow}

var errNotInRedis = resp.Error("LOADING Redis does not hold this loader key now, and only Redis can answer this command")

// load makes sure that Redis has the rows that a command is about to read there.
// If it cannot be made to, the command must not run: its nil would be false.
func (c *conn) load(r *request, positions []int) (answers []tiers.Answer, refusal resp.Value) {
	const attempts = 3 // a write may overtake each
	for range attempts {
		answers, refusal = c.readAndWait(r, positions, readRow), nil
		for i := range answers {
			switch a := &answers[i]; {
			case a.Err != nil && !isWrongType(a.Err):
				return answers, a.Err
			case a.Err == nil && a.Kind != local.Absent && !a.InRedis:
				refusal = errNotInRedis
			}
		}
		if refusal == nil {
			break
		}
	}
	return answers, refusal
}

func (c *conn) loadThenForward(r *request, positions []int) {
	answers, refusal := c.load(r, positions)
	for i := range answers {
		c.cache.Count(&answers[i])
	}
	isGetEx := r.spec.Name == "getex"
	switch {
	case isGetEx && (refusal != nil || answers[0].Kind == local.Absent):
		renderGet(c, answers, nil)
	case refusal != nil:
		c.send(refusal)
	default:
		f := c.prepare(r, r.args)
		if isGetEx { // it is a read first, so it outlives Redis, and a key that expires just now
			f.amend = func(_ *conn, reply resp.Value) resp.Value {
				if (f.Failed || reply.IsNull()) && answers[0].Kind == local.String {
					return answers[0].Body
				}
				return reply
			}
		}
		c.route(r, f)
	}
}
