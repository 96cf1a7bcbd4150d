package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tiercache/server"
	"tiercache/tiers"
)

// What clients get in place of an answer.

const (
	// steadyHarm, a second, is a fault. Less is a notice, since it may be one mistyped command.
	steadyHarm = 1
	// ownErrorShare is the share of the commands from which the errors that clients bring on themselves count.
	ownErrorShare = 0.01
)

type failureStatus struct {
	Code    string  `json:"code"`
	Meaning string  `json:"meaning"`
	Rate    float64 `json:"rate"`

	own bool
}

// failures lists the ways in which commands have failed, the commonest first.
func (p span) failures() (list []failureStatus) {
	for i, f := range server.Failures {
		if rate := p.rate(p.from.clients.Failed[i], p.to.clients.Failed[i]); rate > 0 {
			list = append(list, failureStatus{f.Code, f.Meaning, rate, f.Own})
		}
	}
	slices.SortStableFunc(list, func(a, b failureStatus) int { return cmp.Compare(b.Rate, a.Rate) })
	return list
}

func failedRate(failures []failureStatus) (sum float64) {
	for _, f := range failures {
		sum += f.Rate
	}
	return sum
}

func harmToClients(st *status) (string, level) {
	var harms []string
	failures, fallbacks := st.Failures, st.Answers.of(tiers.FromFallback)
	if failedRate(failures) < ownErrorShare*st.Commands {
		failures = slices.DeleteFunc(slices.Clone(failures), func(f failureStatus) bool { return f.own })
	}
	failed := failedRate(failures)
	if failed > 0 {
		harms = append(harms, fmt.Sprintf("clients see %s a second fail (%s), %s", some(failed, "command"), percent(failed, max(failed, st.Commands)), commonest(failures)))
	}
	if fallbacks > 0 {
		harms = append(harms, fmt.Sprintf("a loader's fallback answers %s a second", some(fallbacks, "read")))
	}
	full := st.MaxClients > 0 && st.Clients >= st.MaxClients
	if st.Rejected > 0 {
		harms = append(harms, fmt.Sprintf("the node refuses %s a second, past its limit of %s", some(st.Rejected, "connection"), some(float64(st.MaxClients), "client")))
	} else if full {
		harms = append(harms, fmt.Sprintf("the node refuses any new connection, at its limit of %s", some(float64(st.MaxClients), "client")))
	}
	if st.Evicted > 0 {
		harms = append(harms, fmt.Sprintf("the node closes %s a second for unread replies", some(st.Evicted, "connection")))
	}
	if full || failed+fallbacks+st.Rejected+st.Evicted >= steadyHarm {
		return strings.Join(harms, "; "), fault
	}
	return strings.Join(harms, "; "), notice
}

func commonest(failures []failureStatus) string {
	f, lead := failures[0], ""
	if len(failures) > 1 {
		lead = "most often "
	}
	if f.Code == strings.ToLower(f.Code) { // which no client sees
		return lead + "as " + f.Meaning
	}
	return fmt.Sprintf("%swith %s: %s", lead, f.Code, f.Meaning)
}
