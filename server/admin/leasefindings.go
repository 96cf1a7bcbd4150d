package admin

import (
	"fmt"

	"tiercache/tiers"
)

// The findings about computed patterns whose leases come to nothing.

// wasteRate is of leases, waits or SETs that do, and wasteShare their share of the pattern's.
const wasteRate, wasteShare = 5, 1.0 / 3

func discardedFills(st *status) string {
	return wasted(st, tiers.FillsDiscarded, computedStatus.nils,
		"computed pattern %s has %s SETs a second discarded, most likely because its keys are deleted while they are computed: "+
			"delete them less often, or let a short TTL do it")
}

func unfilledLeases(st *status) string {
	return wasted(st, tiers.LeasesUnfilled, computedStatus.nils,
		"computed pattern %s has %s misses a second that no SET follows within its lease: "+
			"have the application cache empty results too, narrow the pattern, or raise lease")
}

func waitsInVain(st *status) string {
	ended := func(c computedStatus) float64 { return c.Leases.of(tiers.WaitsSaved) + c.Leases.of(tiers.WaitsInVain) }
	return wasted(st, tiers.WaitsInVain, ended,
		"computed pattern %s has %s readers a second that wait and still get nil: "+
			"raise wait above the time of a computation, or wait_shared if they share a connection")
}

// wasted gives format the name and the rate of the pattern that has most of an event, if that is much of the whole.
func wasted(st *status, event tiers.LeaseEvent, whole func(computedStatus) float64, format string) string {
	c := worst(st.Computed, func(c computedStatus) float64 {
		rate := c.Leases.of(event)
		return bit(rate >= wasteRate && rate >= wasteShare*whole(c)) * rate
	})
	if c == nil {
		return ""
	}
	return fmt.Sprintf(format, c.Name, figure(c.Leases.of(event)))
}

func (c computedStatus) nils() float64 { return c.Answers.of(tiers.FromLease) }
