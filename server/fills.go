package server

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	"tiercache/conf"
	"tiercache/internal/resp"
	"tiercache/tiers"
	"tiercache/tiers/lease"
	"tiercache/tiers/local"
	"tiercache/tiers/upstream"
)

// The rules for writes that name a computed key.

// In an outage every node is sent the values of a command. Those past these sizes are lost, as if evicted.
const (
	largestInMemory = 1 << 20
	mostInMemory    = 4 << 20
)

// setting is what one of the forms of SET says.
type setting struct {
	form    upstream.SetForm
	ttl     time.Duration // 0 for none
	options [][]byte      // that give it, as SET takes them
	exact   bool          // it is an instant
	keepTTL bool
	valueAt int // after each key
}

// parseSetting reports false for any other command, and for a SET that only Redis can judge.
func parseSetting(r *request, args [][]byte) (set setting, ok bool) {
	set = setting{form: upstream.Set, valueAt: 1}
	var o setOptions
	switch r.spec.Name {
	case "set":
		o, ok = parseSetOptions(args[3:], "set")
	case "setex", "psetex":
		o, set.valueAt, ok = setOptions{unit: unitOf(args), ttl: args[2]}, 2, true
	case "setnx":
		set.form, ok = upstream.OldSetNX, true
	case "mset":
		ok = len(args)%2 == 1
	}
	if !ok || o.xx || o.get || o.readTTL("") != nil {
		return set, false
	}
	if o.nx {
		set.form = upstream.SetNX
	}
	if set.keepTTL = o.keepTTL; set.keepTTL {
		set.options = [][]byte{[]byte("KEEPTTL")}
	} else if o.unit != "" {
		set.ttl, set.options, set.exact = max(o.expires.Sub(local.Now()), 1), [][]byte{[]byte(o.unit), o.ttl}, len(o.unit) > len("px")
	}
	return set, true
}

// longestLockToken is more than the clients' locks store: a UUID, or a host and a process, in a framework's envelope.
const longestLockToken = 256

// jitter shortens the TTL of a fill of that size. A lock's is left alone.
func (set *setting) jitter(c *conf.Computed, v lease.Verdict, size int) {
	mayLock := set.form != upstream.Set && !v.Computed && size <= longestLockToken
	if c.Jitter != (conf.Jitter{}) && set.ttl > 0 && !set.exact && v.Answers && !mayLock {
		set.ttl = max(c.Jitter.Shorten(set.ttl).Round(time.Millisecond), time.Millisecond)
		set.options = [][]byte{[]byte("PX"), strconv.AppendInt(nil, set.ttl.Milliseconds(), 10)}
	}
}

func (set *setting) act() tiers.Act {
	if set.form == upstream.Set {
		return tiers.ActSet
	}
	return tiers.ActSetIfAbsent
}

// replyInOutage tells an NX that it has lost, since only Redis knows whether a lock is free.
func (set *setting) replyInOutage(s *session) []byte {
	switch set.form {
	case upstream.SetNX:
		return s.proto.Null()
	case upstream.OldSetNX:
		return resp.Int(0)
	}
	return resp.OK
}

// computedPlan is what a command, or a transaction, does to computed keys.
type computedPlan struct {
	changes []tiers.ComputedChange
	lastOf  map[local.Key]int // of the first indexed changes
	indexed int
	// inOutage is the commands' replies from the nodes' memory, unless one of them needs Redis.
	inOutage   []byte
	needsRedis bool
	down       bool // for one of the keys
	scripted   bool
	inMemory   int // bytes of values
	abroad     tiers.Abroad
}

// add takes a command, given its arguments as adjusted, and returns those that Redis is sent.
func (p *computedPlan) add(s *session, db int, r *request, args [][]byte) [][]byte {
	if s.tiers.Regions.Any() {
		p.noteAbroad(s, db, r)
	}
	keys := computedKeys(s, db, r)
	if len(keys) == 0 || r.onlyReads() {
		p.needsRedis = true
		return args
	}
	p.needsRedis = p.needsRedis || len(keys) < len(r.keys)
	p.down = p.down || slices.ContainsFunc(keys, func(key local.Key) bool { return s.tiers.Redis.Link(key).Down() })
	if set, ok := parseSetting(r, args); ok {
		return p.addSet(s, db, r, args, &set)
	}
	switch name := r.spec.Name; {
	case name == "del" || name == "unlink":
		p.addDelete(s, keys)
	case r.effect == tiers.SetsTTL && r.is(mayRemove):
		return p.addExpire(s, keys[0], args)
	default:
		p.addOther(r, keys)
	}
	return args
}

func computedKeys(s *session, db int, r *request) (keys []local.Key) {
	if len(s.tiers.Loaders().Computed()) == 0 || r.is(namesChannels) {
		return nil
	}
	for _, at := range r.keys {
		if s.tiers.ComputedOf(db, view(r.args[at])) != nil {
			keys = append(keys, local.KeyOf(db, r.args[at]))
		}
	}
	return keys
}

// setsAcrossShards reports an MSET that a sharded service would split, but not once it has become a script.
func setsAcrossShards(s *session, r *request) bool {
	return r.spec.Name == "mset" && s.tiers.Redis.Shape() == upstream.Sharded && !r.inOneSlot() && len(computedKeys(s, s.db, r)) > 0
}

func (p *computedPlan) addSet(s *session, db int, r *request, args [][]byte, set *setting) [][]byte {
	guarded, open, hidden := make([]upstream.Guarded, len(r.keys)), false, ""
	for i, at := range r.keys {
		g := &guarded[i]
		g.Name, g.Value = args[at], args[at+set.valueAt]
		pattern := s.tiers.ComputedOf(db, view(g.Name))
		if pattern == nil {
			continue
		}
		key, hash := local.KeyOf(db, g.Name), tiers.HashOfValue(g.Value)
		v := s.cache.Judge(key, hash)
		if s.tiers.Regions.Any() && (set.form != upstream.Set || v.Answers || s.tiers.AwaitsFill(key)) {
			p.abroad.Spare(key)
		}
		isLock := set.form != upstream.Set && !v.Answers
		if p.needsRedis = p.needsRedis || isLock; isLock && !v.Open {
			continue
		}
		set.jitter(pattern, v, len(g.Value))
		change := tiers.ComputedChange{Key: key, Act: set.act(), Verdict: v, Hash: hash, TTL: set.ttl}
		change.ReadsBack = v.Answers && set.form == upstream.SetNX && djangoPattern.MatchString(pattern.Key)
		if v.Open {
			if open, hidden, g.Token = true, v.Hidden, cmp.Or(v.Fence, upstream.NoFence); v.Void {
				g.Token = upstream.NoFence
			}
		}
		if size := len(g.Value); !isLock && !v.Void && !set.keepTTL && (p.down || v.Open && v.Fence == "") && size <= largestInMemory && p.inMemory+size <= mostInMemory {
			change.Value, p.inMemory = resp.AppendBulk(nil, g.Value), p.inMemory+size
		}
		p.changes = append(p.changes, change)
	}
	if p.inOutage = append(p.inOutage, set.replyInOutage(s)...); !open {
		return args
	}
	p.scripted = true
	return s.tiers.Redis.GuardedSet(set.form, hidden, guarded, set.options)
}

// djangoPattern is its prefix and version. The read that follows another client's SET NX may well begin a computation.
var djangoPattern = regexp.MustCompile(`^[^:<]*:\d+:`)

func (p *computedPlan) addDelete(s *session, keys []local.Key) {
	var known int64
	for _, key := range keys {
		if p.changes = append(p.changes, tiers.ComputedChange{Key: key, Act: tiers.ActDelete}); s.tiers.HasCopy(key) {
			known++
		}
	}
	p.inOutage = append(p.inOutage, resp.Int(known)...)
}

// addExpire takes the TTL for part of a SET just before it. That is how a transaction gives MSET's keys theirs.
func (p *computedPlan) addExpire(s *session, key local.Key, args [][]byte) [][]byte {
	unit := unitOf(args)
	expires, refusal := deadline(unit, args[2], "", true)
	set := setting{form: upstream.Set, ttl: expires.Sub(local.Now()), exact: len(unit) > len("px")}
	if refusal != nil || set.ttl <= 0 {
		p.changes, p.needsRedis = append(p.changes, tiers.ComputedChange{Key: key, Act: tiers.ActMayDelete}), true
		return args
	}
	change := p.lastChange(key)
	if change == nil || change.Act != tiers.ActSet {
		p.needsRedis = true
		return args
	}
	if len(args) > 3 { // only Redis knows whether its condition holds
		change.Value, p.needsRedis = nil, true
		return args
	}
	if pattern := s.tiers.ComputedOf(key.DB(), key.Name()); pattern != nil {
		set.jitter(pattern, change.Verdict, 0)
	}
	if change.TTL, p.inOutage = set.ttl, append(p.inOutage, resp.Int(1)...); set.options == nil {
		return args
	}
	return [][]byte{[]byte("PEXPIRE"), args[1], set.options[1]}
}

func (p *computedPlan) lastChange(key local.Key) *tiers.ComputedChange {
	for ; p.indexed < len(p.changes); p.indexed++ {
		if p.lastOf == nil {
			p.lastOf = map[local.Key]int{}
		}
		p.lastOf[p.changes[p.indexed].Key] = p.indexed
	}
	if at, ok := p.lastOf[key]; ok {
		return &p.changes[at]
	}
	return nil
}

// addOther voids the nils of the keys that a command may remove.
func (p *computedPlan) addOther(r *request, keys []local.Key) {
	p.needsRedis = true
	act := tiers.ActMayDelete
	switch {
	case r.effect == tiers.Deletes:
		act = tiers.ActDelete
	case r.effect != tiers.Anything && !r.is(mayRemove):
		return
	}
	for _, key := range keys {
		p.changes = append(p.changes, tiers.ComputedChange{Key: key, Act: act})
	}
}

// absorbed reports that the nodes' memory takes it all, in the place of a Redis that is down.
func (p *computedPlan) absorbed(s *session) bool { return p.down && !p.needsRedis && !s.tiers.CutOff() }

// applyTo completes the command. count is that of a transaction's replies, or 0.
func (p *computedPlan) applyTo(f *forwarded, count int) {
	if f.Computed, f.Abroad = p.changes, p.abroad; len(p.changes) == 0 {
		return
	}
	if !p.needsRedis {
		if f.InOutage = p.inOutage; count > 0 {
			f.InOutage = append(resp.AppendHeader(nil, '*', count), p.inOutage...)
		}
	}
	f.Unsent = p.absorbed(f.s)
	// Only its turn in the pipeline keeps a value in memory from landing after a later delete. For a script, see forward.
	f.last = p.inMemory > 0 || p.scripted && f.s.tiers.Redis.Clustered()
}

var errReplaced = resp.Error("LOADING Redis still holds a value of this computed key that has been replaced")

// readsReplaced reports a command that would work on a value that Redis has yet to delete.
func readsReplaced(s *session, db int, r *request) bool {
	keys := computedKeys(s, db, r)
	if len(keys) == 0 || r.effect == tiers.Deletes || r.effect == tiers.SetsTTL && r.spec.Name != "getex" {
		return false
	}
	_, sets := parseSetting(r, r.args)
	return !sets && slices.ContainsFunc(keys, s.tiers.Distrusts)
}

// fillAlone is set's part for a computed key, on a node with no upstream. It returns the key's next state,
// given the one that the SET would leave, which is nil for an NX that has lost.
func fillAlone(s *session, key local.Key, content []byte, o setOptions, old tiers.Stored, next *tiers.Stored) (_ *tiers.Stored, won bool) {
	pattern := s.tiers.ComputedOf(key.DB(), key.Name())
	if pattern == nil || o.xx || o.get {
		return next, next != nil
	}
	v := s.cache.Judge(key, tiers.HashOfValue(content))
	set, now := setting{form: upstream.Set, exact: len(o.unit) > len("px")}, local.Now()
	if o.nx {
		set.form = upstream.SetNX
	}
	if won = next != nil; !won && v.Hidden != "" {
		next = &tiers.Stored{Value: resp.AppendBulk(nil, content), Expires: local.Never}
	}
	if next != nil && o.expires != 0 {
		set.ttl = o.expires.Sub(now)
		set.jitter(pattern, v, len(content))
		next.Expires = now.Add(set.ttl)
	}
	switch keep := s.cache.FillAlone(key, content, set.ttl, o.nx, v); {
	case keep:
		return next, won
	case o.nx && old.Value != nil:
		return nil, false
	}
	return &tiers.Stored{Discarded: true}, !o.nx
}
