package admin

import (
	"fmt"
	"strings"

	"tiercache/tiers"
)

// level is how much a diagnosis matters.
type level string

const (
	well   level = "ok"
	notice level = "notice" // the node is absorbing it
	fault  level = "fault"
)

// findings are tried in order, so a cause comes before what it causes. Each returns a sentence without its full stop, or "".
var findings = []struct {
	level level
	find  func(*status) string
}{
	{fault, passwordDemanded},
	{fault, loginRefused},
	{fault, redisDown},
	{fault, databaseDown},
	{fault, overBudget},
	{fault, failingLoader},
	{fault, streamTrouble},
	{fault, laggingNode},
	{fault, redisRefusing},
	{fault, faultyReplica},
	{fault, regionTrouble},
	{fault, wrongValues},
	{fault, peerAt(fault)},
	{notice, missingNodes},
	{notice, loadingTraffic},
	{notice, nearMissFlood},
	{notice, stampede},
	{notice, discardedFills},
	{notice, unfilledLeases},
	{notice, waitsInVain},
	{notice, oneHotKey},
	{notice, unusedReplica},
	{notice, backgroundTrouble},
	{notice, peerAt(notice)},
}

// diagnose says what clients suffer, and the most important finding. The first needs no
// cause to be known, so all is not well while they suffer, whatever the findings miss.
func diagnose(st *status) (string, level) {
	harm, harmLevel := harmToClients(st)
	cause, causeLevel := firstFinding(st)
	switch {
	case harm == "" && cause == "":
		return sentences(allIsWell(st), unknownNodes(st)), well
	case cause == "" || harmLevel == fault && causeLevel != fault:
		return sentences(harm, cause), harmLevel
	}
	return sentences(cause, harm), causeLevel
}

func firstFinding(st *status) (string, level) {
	for _, f := range findings {
		if sentence := f.find(st); sentence != "" {
			return sentence, f.level
		}
	}
	return "", well
}

func sentences(parts ...string) (text string) {
	for _, part := range parts {
		if part != "" {
			text += " " + strings.ToUpper(part[:1]) + part[1:] + "."
		}
	}
	return text[1:]
}

func allIsWell(st *status) string {
	reads := st.Answers.total()
	if reads == 0 {
		return "all is well, and no keys are being read"
	}
	sentence := fmt.Sprintf("all is well: %s a second, %s from memory", some(reads, "read"), percent(st.Answers.fromMemory(), reads))
	saved := 0.0
	for _, c := range st.Computed {
		saved += c.Leases.of(tiers.WaitsSaved)
	}
	if saved >= 1 {
		sentence += fmt.Sprintf(", and %s a second saved", some(saved, "computation"))
	}
	return sentence
}

// worst is the pattern with the highest score, or nil if none is above 0.
func worst[P any](patterns []P, score func(P) float64) (found *P) {
	highest := 0.0
	for i, p := range patterns {
		if s := score(p); s > highest {
			found, highest = &patterns[i], s
		}
	}
	return found
}
