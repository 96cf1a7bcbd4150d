package server

import (
	"fmt"
	"slices"
	"sync/atomic"

	"tiercache/cluster"
	"tiercache/internal/acl"
	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/regions"
	"tiercache/tiers"
	"tiercache/tiers/local"
)

// The commands of other regions' nodes, and what of a client's command is news for them.
//
//	TIERCACHE REGION sender                              a probe
//	TIERCACHE REGION sender DEL db key...
//	TIERCACHE REGION sender PURGE|DOUBT db loader-glob glob

const regionKeysAt = 5

var (
	errSameCluster = resp.Error(regions.SameCluster + " the sender is a member of this cluster, so this is no other region")
	regionCategory = []string{"keyspace", "write", "slow", "dangerous"}
)

// regionCall is such a command under way. Several run together, or a stream of them would queue behind each other's round trips to Redis.
type regionCall struct {
	s     *session
	reply atomic.Pointer[resp.Value]
}

func (c *regionCall) Ready() bool { return c.reply.Load() != nil }
func (c *regionCall) Render()     { c.s.out.Send(*c.reply.Load()) }

func fromRegion(s *session, r *request) outcome {
	t := s.tiers
	switch {
	case slices.ContainsFunc(t.Peers.Members(), func(m cluster.Member) bool { return m.Name == view(r.args[2]) }):
		return s.reply(errSameCluster)
	case len(r.args) == 3:
		return s.reply(t.RegionReply())
	}
	apply := parseRegionChange(t, r.args)
	if apply == nil {
		return s.reply(errSyntax)
	}
	call, size := &regionCall{s: s}, 0
	for _, arg := range r.args {
		size += len(arg) + 16
	}
	if s.out.Add(call, 1); size > quota.Free || !isWord(r.args[3], regions.Delete.String()) {
		s.out.Suspend()
	}
	s.srv.serving.Go(func() {
		apply()
		call.reply.Store(new(t.RegionReply()))
		s.out.Notify()
	})
	return done
}

// parseRegionChange returns nil if the arguments are wrong. apply keeps no reference to them.
func parseRegionChange(t *tiers.Tiers, args [][]byte) (apply func()) {
	if len(args) <= regionKeysAt {
		return nil
	}
	db, ok := integer(args[4])
	switch act, rest := args[3], args[regionKeysAt:]; {
	case !ok || db < 0 || db > local.MaxDB:
	case isWord(act, regions.Delete.String()):
		keys := make([]local.Key, len(rest))
		for i, name := range rest {
			keys[i] = local.KeyOf(int(db), name)
		}
		return func() { t.DeleteForRegion(keys) }
	case len(rest) == 2 && (isWord(act, regions.Purge.String()) || isWord(act, regions.Doubt.String())):
		pattern, only, keepStale := regions.Pattern{DB: int(db), Glob: string(rest[0])}, string(rest[1]), isWord(act, regions.Doubt.String())
		return func() { t.PurgeForRegion(pattern, only, keepStale) }
	}
	return nil
}

// regionRights asks for each key of a delete, and for all the keys of a purge's loader.
func regionRights(asked *acl.Request, args [][]byte) {
	if asked.Categories, asked.Keys = regionCategory, asked.Keys[:0]; len(args) <= regionKeysAt {
		return
	}
	names, isPurge := args[regionKeysAt:], !isWord(args[3], regions.Delete.String())
	if isPurge {
		names = names[:1]
	}
	for _, name := range names {
		asked.Keys = append(asked.Keys, acl.Key{Name: view(name), Needs: acl.Write, IsGlob: isPurge})
	}
}

// noteAbroad narrows what other regions are told of a command to what it changes. The fills are spared in fills.go.
func noteAbroad(a *tiers.Abroad, s *session, db int, r *request) {
	var read []int
	switch name := r.spec.Name; {
	case name == "flushdb":
		a.Flushes(db)
	case name == "swapdb" && len(r.args) == 3:
		one, _ := integer(r.args[1])
		other, _ := integer(r.args[2])
		a.Flushes(int(one), int(other))
	case name == "flushall" || s.srv.swaps.runBy(r):
		a.FlushesAll()
	case r.is(flushes): // of an index
		a.Flushes()
	case name == "getex" && !removes(r), r.is(writesAnyway): // or a sliding TTL would delete the key at each read
		read = r.keys
	case name == "copy" && len(r.keys) > 0:
		read = r.keys[:1]
	case r.is(loadsSources):
		read = r.toLoad(r.keys)
	}
	for _, at := range read {
		a.Spare(local.KeyOf(db, r.args[at]))
	}
}

// removes reports a GETEX whose deadline has passed.
func removes(r *request) bool {
	o, ok := parseSetOptions(r.args[2:], "getex")
	return ok && o.readTTL("getex") == nil && o.unit != "" && o.expires <= local.Now()
}

// runAlone runs a command on a node with no upstream, and tells the other regions what it changed.
func runAlone(s *session, r *request) resp.Value {
	if !s.tiers.Regions.Any() || r.onlyReads() {
		return r.alone(s, r)
	}
	var plan computedPlan
	plan.add(s, s.db, r, r.args) // first, while a fill's nil is unanswered
	reply := r.alone(s, r)
	if !reply.IsError() || r.spec.Name == "mset" { // which may have set some
		s.tiers.TellRegions(new(r.changes(s, s.db, nil)), &plan.abroad)
	}
	return reply
}

func regionFields(t *tiers.Tiers) (fields []field) {
	for _, st := range t.Regions.Stats() {
		line := fmt.Sprintf("up=%s,backlog=%d,lag_ms=%d,round_trip_ms=%d,sent=%d,overflows=%d",
			bit("", st.Up).value, st.Backlog, st.Lag.Milliseconds(), st.RoundTrip.Milliseconds(), st.Sent, st.Overflows)
		if st.Cause != "" {
			line += ",cause=" + withinField.Replace(st.Cause)
		}
		fields = append(fields, field{"region_" + st.Name, line})
	}
	return fields
}
