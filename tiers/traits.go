package tiers

import (
	"strings"
	"sync"
	"time"

	"tiercache/cluster"
	"tiercache/tiers/local"
)

// What this node tells the others about itself, and how it allows for what they tell it.

// The names of the traits. Nodes of different versions share a cluster, so they never change.
const (
	traitRedis       = "redis" // see history
	traitRedisBefore = "redis before"
	traitDatabase    = "database " // and its name: its identity
	traitSettle      = "settle "   // and a loader's name: that setting, unless it is 0
)

// introductionWait is the longest that a start or a reload waits for Redis and the databases to say who they are.
const introductionWait = time.Second

// introduce learns who Redis and the databases are before the first hello, so that like nodes work together from the start.
func (t *Tiers) introduce() {
	var asking sync.WaitGroup
	asking.Go(func() { t.readHistory() })
	t.introduceDatabases(&asking)
	t.background.Go(func() {
		asking.Wait()
		t.introduced.Store(true)
	})
}

// introduceDatabases waits briefly for those that are new, and for whatever else is in asking.
func (t *Tiers) introduceDatabases(asking *sync.WaitGroup) {
	t.identifyDatabases(asking)
	answered := make(chan struct{})
	t.background.Go(func() {
		asking.Wait()
		close(answered)
	})
	select {
	case <-answered:
	case <-time.After(introductionWait):
	}
	t.publishTraits()
}

func (t *Tiers) publishTraits() {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	own := t.proofs.history()
	traits := cluster.Traits{traitRedis: strings.Join(own.Now, " "), traitRedisBefore: strings.Join(own.Before, " ")}
	set := t.Loaders()
	for _, d := range set.Databases() {
		traits[traitDatabase+d.Name] = t.origins.identity(d)
	}
	settles := false
	for _, l := range set.All() {
		if l.Conf.Settle > 0 {
			traits[traitSettle+l.Name], settles = l.Conf.Settle.String(), true
		}
	}
	t.anySettle.Store(settles)
	t.Peers.SetTraits(traits)
}

// shares reports whether a member may load for this node, or give it a filter, a warm-up or a change stream.
func (t *Tiers) shares(node, database string) bool {
	trait := traitDatabase + database
	identity := t.Peers.TraitsOf(node)[trait]
	return identity != "" && identity == t.Peers.TraitsOf(t.Peers.Name())[trait] && t.sharesRedis(node)
}

// Sharers counts the nodes that load from a database for each other, this one included.
func (t *Tiers) Sharers(database string) (n int) {
	for _, m := range t.Peers.Members() {
		if m.Self || t.shares(m.Name, database) {
			n++
		}
	}
	return n
}

// notedFrom is noted, with allowance for a sender that is not like this node.
func (t *Tiers) notedFrom(from string, note []byte) {
	if t.isStrayMaster(from, note) {
		return
	}
	t.noted(note)
	if t.anySettle.Load() && len(note) > 0 && note[0] == noteInvalidate {
		t.settleFor(from, note[1:])
	}
}

func (t *Tiers) catchUpFrom(from string, handover []byte, missedNotes bool) {
	if d := (decoder{rest: handover}); t.isStrayMaster(from, d.text()) { // that note comes first
		handover = d.rest
	}
	t.catchUp(handover, missedNotes)
}

// isStrayMaster reports news of a failover that may be another Redis's: most masters have the same name in Sentinel.
// See TestSentinelNewsOfAnotherRedisIsIgnored.
func (t *Tiers) isStrayMaster(from string, note []byte) bool {
	return len(note) > 0 && note[0] == noteMaster && !t.proofs.related(from)
}

// settleFor repeats the deletes that their writer will not repeat late enough for this node's replica.
// See TestLongestSettleCounts.
func (t *Tiers) settleFor(writer string, invalidations []byte) {
	traits := t.Peers.TraitsOf(writer)
	if traits == nil { // it does not say, and might repeat our repeats
		return
	}
	decodeInvalidations(invalidations, func(key local.Key, _ byte) {
		if b := t.bindingOf(key); b != nil && b.Conf.Settle > 0 {
			if theirs, _ := time.ParseDuration(traits[traitSettle+b.Name]); theirs < b.Conf.Settle { // no trait, no settle
				t.settles.add(key, b)
			}
		}
	})
}
