package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"tiercache/tiers/upstream"
)

var replicaFamilies = []family{
	single(gauge, "replica_unused", "Whether upstream.replica is set, and passed over for the master.", func(s *snapshot) int {
		return map[bool]int{true: 1}[s.replica != nil && !s.replica.InUse]
	}),
	ofReplica(gauge, "replica_lag_seconds", "For how long the replica has lacked a write, or without the master may have.", func(r *upstream.ReplicaStats) float64 {
		return r.Lag.Seconds()
	}),
	ofReplica(gauge, "replica_marked_keys", "Keys that are read from the master until the replica has their writes.", func(r *upstream.ReplicaStats) float64 {
		return float64(r.Marked)
	}),
	ofReplica(counter, "replica_reads_total", "Requests that the replica has answered.", func(r *upstream.ReplicaStats) float64 { return float64(r.Reads) }),
	ofReplica(counter, "replica_passed_over_total", "Times that the node has left the replica for the master.", func(r *upstream.ReplicaStats) float64 {
		return float64(r.PassedOver)
	}),
}

func ofReplica(kind prometheus.ValueType, name, help string, value func(*upstream.ReplicaStats) float64) family {
	return family{kind, name, help, nil, func(s *snapshot, out series) {
		if s.replica != nil {
			out.add(value(s.replica))
		}
	}}
}
