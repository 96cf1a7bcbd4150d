package server

import (
	"slices"

	"tiercache/tiers"
	"tiercache/tiers/route"
	"tiercache/tiers/upstream"
)

// ofOneServer are the reads whose replies are not the same on a replica: cursors, a key's use and size in memory, and its serialized form.
var ofOneServer = []string{
	"dump", "hscan", "sscan", "zscan", "touch", "object|encoding", "object|freq", "object|idletime", "object|refcount",
	"memory|usage", "xpending", "xinfo|consumers", "xinfo|groups", "xinfo|stream",
}

// nearbyKeys is nil unless the command reads only the keys that it names, and a replica could answer it.
// A loader key may have been filled for it just now.
func nearbyKeys(s *session, r *request) (keys []upstream.Bucket) {
	if !s.tiers.Redis.HasReplica() || s.watch != nil || r.kind() != route.Read || r.effect == tiers.Anything || r.script != nil ||
		r.is(readsPatterns|namesChannels) || r.spec.Foreign && !r.is(keepsReply) || slices.Contains(ofOneServer, r.spec.Name) {
		return nil
	}
	for _, at := range r.keys {
		var ok bool
		name := view(r.args[at])
		if keys, ok = s.tiers.AppendNearby(keys, name); !ok || s.tiers.Loaders().Match(s.db, name) != nil {
			return nil
		}
	}
	return keys
}

// replicaAnswers reports a read that needs no master.
func replicaAnswers(s *session, r *request) bool {
	keys := nearbyKeys(s, r)
	return keys != nil && s.tiers.Redis.AnyMaster().Link(s.db).ReplicaServes(keys)
}

// replicaInfo is the replica's fields in INFO, if there is one.
func replicaInfo(stats *upstream.ReplicaStats) []field {
	if stats == nil {
		return nil
	}
	fields := []field{
		bit("replica_in_use", stats.InUse), bit("replica_serving", stats.Serving), text("replica_lag_ms", stats.Lag.Milliseconds()),
		text("replica_marked_keys", stats.Marked), bit("replica_all_marked", stats.AllMarked),
		text("replica_reads", stats.Reads), text("replica_passed_over", stats.PassedOver),
	}
	if !stats.InUse {
		fields = append(fields, text("replica_cause", withinField.Replace(stats.Cause)))
	}
	return fields
}
