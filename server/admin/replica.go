package admin

import (
	"fmt"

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

type replicaStatus struct {
	Addr  string `json:"addr"`
	InUse bool   `json:"in_use"`
	// Cause is why it is not in use, and Faulty says that this is more than a trial.
	Cause      string  `json:"cause"`
	Faulty     bool    `json:"faulty"`
	LagSeconds float64 `json:"lag_seconds"`
}

func replicaStatusOf(r *upstream.ReplicaStats) *replicaStatus {
	if r == nil {
		return nil
	}
	return &replicaStatus{Addr: r.Addr, InUse: r.InUse, Cause: r.Cause, Faulty: !r.InUse && r.Fault != "", LagSeconds: r.Lag.Seconds()}
}

func faultyReplica(st *status) string {
	if st.Replica == nil || !st.Replica.Faulty {
		return ""
	}
	return unusedReplica(st)
}

func unusedReplica(st *status) string {
	if st.Replica == nil || st.Replica.InUse {
		return ""
	}
	return fmt.Sprintf("the replica at %s is passed over (%s), so reads go to the master", st.Replica.Addr, st.Replica.Cause)
}
