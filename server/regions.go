package server

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"tiercache/cluster"
	"tiercache/internal/acl"
	"tiercache/internal/quota"
	"tiercache/internal/resp"
	"tiercache/regions"
	"tiercache/tiers"
	"tiercache/tiers/local"
)

// The commands of other regions' nodes (see regions.Order), and what of a client's command is news for them.

const (
	orderAt = 3 // after TIERCACHE REGION sender
	// slidingTTL is the least that an EXPIRE leaves a key which it is meant to keep. One that leaves less stands for a delete.
	slidingTTL = time.Minute
)

var (
	errSameCluster = resp.Error(regions.SameCluster + " the sender is a member of this cluster, so this is no other region")
	errNoPattern   = resp.Error(regions.NoPattern + " no loader or computed pattern here has such keys")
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
	case len(r.args) == orderAt:
		return s.reply(t.RegionReply())
	}
	order, ok := regions.ParseOrder(r.args[orderAt:])
	if !ok || order.Pattern.DB > local.MaxDB {
		return s.reply(errSyntax)
	}
	if order.Act == regions.Has {
		if !t.SharesKeysWith(order.Pattern) {
			return s.reply(errNoPattern)
		}
		return s.reply(resp.OK)
	}
	call, size := &regionCall{s: s}, 0
	for _, arg := range r.args {
		size += len(arg) + 16
	}
	if s.out.Add(call, 1); size > quota.Free || order.Act != regions.Delete && order.Act != regions.Group {
		s.out.Suspend()
	}
	s.srv.serving.Go(func() {
		t.Obey(order)
		call.reply.Store(new(t.RegionReply()))
		s.out.Notify()
	})
	return done
}

// regionRights asks for each key of a delete, and otherwise for all the keys of the loader.
func regionRights(asked *acl.Request, args [][]byte) {
	asked.Categories, asked.Keys = regionCategory, asked.Keys[:0]
	switch order, ok := regions.ParseOrder(args[orderAt:]); {
	case !ok:
	case order.Act != regions.Delete:
		asked.Keys = append(asked.Keys, acl.Key{Name: order.Pattern.Glob, Needs: acl.Write, IsGlob: true})
	default:
		for _, name := range order.Names {
			asked.Keys = append(asked.Keys, acl.Key{Name: name, Needs: acl.Write})
		}
	}
}

// noteAbroad narrows what other regions are told of a command to what it changes. The SETs that fill are spared in addSet.
func (p *computedPlan) noteAbroad(s *session, db int, r *request) {
	a := &p.abroad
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
	case r.is(writesAnyway), p.keepsValue(s, db, r):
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

// keepsValue reports a command that only gives a key its TTL. If one that follows each
// read or fill were news, two regions would delete each other's value for ever.
func (p *computedPlan) keepsValue(s *session, db int, r *request) bool {
	switch {
	case r.spec.Name == "getex":
		return !removes(r)
	case r.effect != tiers.SetsTTL || !r.is(mayRemove):
		return r.spec.Name == "persist"
	}
	now, key := local.Now(), local.KeyOf(db, r.args[1])
	expires, refusal := deadline(unitOf(r.args), r.args[2], "", true)
	if refusal != nil || expires <= local.Now() {
		return false
	}
	return expires.Sub(now) >= slidingTTL || p.lastChange(key) != nil || s.tiers.FillLacksTTL(key)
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
