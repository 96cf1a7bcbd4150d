package admin

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// The status and the findings for the patterns of plain keys.

const (
	// The patterns are found in about a fiftieth of one core's time, but within these times of each other.
	patternsRest, leastPatternsPause, mostPatternsPause = 50, 2 * time.Second, 15 * time.Second
	// stampedeRate is of repeated computations, a second and in the whole cluster.
	stampedeRate = 1
)

// patternStatus is of the whole cluster, and of the last five minutes at most.
type patternStatus struct {
	Key         string  `json:"key"`
	DB          int     `json:"db"`
	Reads       float64 `json:"reads"`
	Hits        float64 `json:"hits"`
	Misses      float64 `json:"misses"`
	Repeats     float64 `json:"repeats"`
	FillSeconds float64 `json:"fill_seconds"`
	// Lines is the `computed` section to paste. If there is none, WhyNot says why.
	Lines  string `json:"lines"`
	WhyNot string `json:"why_not"`
	// NearMiss says why a loader does not load these keys, if it nearly does.
	NearMiss string `json:"near_miss"`
}

type nearMissStatus struct {
	Loader string  `json:"loader"`
	Why    string  `json:"why"`
	Rate   float64 `json:"rate"`
}

func (s *Server) findPatterns(ctx context.Context) []patternStatus {
	return s.patterns.get(func() (list []patternStatus, _ time.Duration) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), peerPatience) // other viewers get this list too
		defer cancel()
		began := time.Now()
		for _, p := range s.clients.Patterns(ctx) {
			list = append(list, patternStatus{
				p.Key, p.DB, p.Reads.Rate, p.Hits.Rate, p.Misses.Rate, p.Repeats.Rate, p.FillTime.Seconds(), p.Lines, p.WhyNot, p.NearMiss.Why,
			})
		}
		return list, min(max(patternsRest*time.Since(began), leastPatternsPause), mostPatternsPause)
	})
}

func nearMissFlood(st *status) string {
	n := worst(st.NearMisses, func(n nearMissStatus) float64 { return bit(n.Rate >= floodReads) * n.Rate })
	if n == nil {
		return ""
	}
	return fmt.Sprintf("a flood of keys that just miss loader %s gets nil with no query, %s a second: %s", n.Loader, figure(n.Rate), strings.TrimSuffix(n.Why, "."))
}

func stampede(st *status) string {
	p := worst(st.Patterns, func(p patternStatus) float64 { return bit(p.Lines != "" && p.Repeats >= stampedeRate) * p.Repeats })
	if p == nil {
		return ""
	}
	return fmt.Sprintf("keys like %s have had stampedes, with %s a second: list them under computed, as the table of plain keys shows",
		shortened(p.Key, longestSaidKey), some(p.Repeats, "repeated computation"))
}
