package admin

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"tiercache/regions"
)

// The metrics, the status and the finding for other regions.

const regionLagSeconds = 5

var regionFamilies = []family{
	perRegion(gauge, "region_up", "Whether this node reaches the region.", func(r regions.Stats) float64 { return bit(r.Up) }),
	perRegion(gauge, "region_backlog", "Deletes and purges that the region has yet to take, from the whole cluster.", func(r regions.Stats) int { return r.Backlog }),
	perRegion(gauge, "region_lag_seconds", "How long the oldest of them has waited; 0 when idle.", func(r regions.Stats) float64 { return r.Lag.Seconds() }),
	perRegion(gauge, "region_round_trip_seconds", "How long the region took to answer this node's latest probe.", func(r regions.Stats) float64 { return r.RoundTrip.Seconds() }),
	perRegion(counter, "region_sent_total", "Deletes and purges that the region has taken from this node.", func(r regions.Stats) uint64 { return r.Sent }),
	perRegion(counter, "region_overflows_total", "Times that this node let a purge stand for a loader's waiting deletes.", func(r regions.Stats) uint64 { return r.Overflows }),
}

func perRegion[N number](kind prometheus.ValueType, name, help string, value func(regions.Stats) N) family {
	return family{kind, name, help, []string{"region"}, func(s *snapshot, out series) {
		for _, r := range s.regions {
			out.add(float64(value(r)), r.Name)
		}
	}}
}

type regionStatus struct {
	Name  string `json:"name"`
	Up    bool   `json:"up"`
	Cause string `json:"cause"`
	// Backlog, LagSeconds and Late are the whole cluster's.
	Backlog          int     `json:"backlog"`
	LagSeconds       float64 `json:"lag_seconds"`
	Late             bool    `json:"late"`
	RoundTripSeconds float64 `json:"round_trip_seconds"`
	Sent             float64 `json:"sent"`
}

func (p span) region(r regions.Stats) regionStatus {
	before := find(p.from.regions, func(old regions.Stats) bool { return old.Name == r.Name })
	return regionStatus{
		Name: r.Name, Up: r.Up, Cause: r.Cause, Backlog: r.Backlog, LagSeconds: r.Lag.Seconds(), Late: r.Lag.Seconds() >= regionLagSeconds,
		RoundTripSeconds: r.RoundTrip.Seconds(), Sent: p.rate(before.Sent, r.Sent),
	}
}

func regionTrouble(st *status) string {
	for _, r := range st.Regions {
		waiting := fmt.Sprintf("it may serve old values: its backlog is %s, and %s old", figure(float64(r.Backlog)), some(r.LagSeconds, "second"))
		if r.Backlog == 0 {
			waiting = "deletes will wait for it"
		}
		switch {
		case r.Cause != "" && !r.Up:
			return fmt.Sprintf("region %s is cut off (%s), so %s", r.Name, r.Cause, waiting)
		case r.Cause != "":
			return fmt.Sprintf("region %s refuses deletes (%s), so %s", r.Name, r.Cause, waiting)
		case r.Late:
			return fmt.Sprintf("region %s is behind, so %s", r.Name, waiting)
		}
	}
	return ""
}
