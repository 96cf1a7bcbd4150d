package peers

import (
	"strings"
	"time"

	"tiercache/cluster"
)

// What this node tells the others about itself.

// The names of the traits. Nodes of different versions share a cluster, so they never change.
const (
	traitRedis       = "redis" // see history
	traitRedisBefore = "redis before"
	traitDatabase    = "database "     // and its name: its identity
	traitSettle      = "settle "       // and a loader's name: that setting, unless it is 0
	traitAnnounce    = "slots address" // cluster_mode.announce
	traitStage       = "slots stage"
	traitSince       = "slots since" // when it began that stage, or last caught up
	traitSlots       = "slots"       // those that it takes to be its own
)

func (v *Vetter) publishTraits() {
	v.publishing.Lock()
	defer v.publishing.Unlock()
	own := v.proofs.history()
	traits := cluster.Traits{traitRedis: strings.Join(own.Now, " "), traitRedisBefore: strings.Join(own.Before, " ")}
	traits[traitShape] = string(v.redis.Shape())
	set := v.loaders.Load()
	for _, d := range set.Databases() {
		traits[traitDatabase+d.Name] = v.Identity(d)
	}
	for _, l := range set.Patterns() {
		if l.Conf.Settle > 0 {
			traits[traitSettle+l.Name] = l.Conf.Settle.String()
		}
	}
	v.Slots.addTraits(traits)
	v.cluster.SetTraits(traits)
}

// Settle is a loader's settle setting on the node that has these traits.
func Settle(traits cluster.Traits, loader string) time.Duration {
	settle, _ := time.ParseDuration(traits[traitSettle+loader]) // no trait, no settle
	return settle
}
