package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// A metric is one figure of a sample.
type metric struct {
	name          string
	of            func(sample) float64
	format        func(float64) string
	lowerIsBetter bool
}

var (
	throughput     = metric{"Requests/s", func(s sample) float64 { return s.perSecond }, formatCount, false}
	cpuPerRequest  = metric{"CPU/request", func(s sample) float64 { return s.cpuPerRequest }, formatSeconds, true}
	p50            = metric{"p50", func(s sample) float64 { return s.p50 }, formatSeconds, true}
	p99            = metric{"p99", func(s sample) float64 { return s.p99 }, formatSeconds, true}
	serverShare    = metric{"Server busy", func(s sample) float64 { return s.serverShare }, formatShare, true}
	generatorShare = metric{"Generator busy", func(s sample) float64 { return s.generatorShare }, formatShare, true}
	memory         = metric{"RSS", func(s sample) float64 { return s.residentBytes }, formatBytes, true}

	columns = []metric{throughput, cpuPerRequest, p50, p99, serverShare, generatorShare}
)

func (m metric) better(a, b []sample) bool {
	return median(a, m.of) < median(b, m.of) == m.lowerIsBetter
}

// A goal names the metric that a row is judged by. Its limit is on the ratio to
// the peer, or on the figure itself in a row with no peer; 0 is none.
type goal struct {
	metric metric
	limit  float64
}

func runTable(s *scope, chosen []row) error {
	fmt.Printf("- Rounds: %d of %v for each side, alternating. Figures are medians, as tiercache / peer. A ratio is tiercache's figure over the peer's in one round: the median, then the range\n", s.rounds, s.round)
	fmt.Println("- Latencies are of a whole pipeline or MGET. Busy is a share of one core: where the server's is well under 100% at full load, something else is the limit")
	var layouts []string
	for _, r := range chosen {
		if layout := r.setup.layout(s.cores); !slices.Contains(layouts, layout) {
			layouts = append(layouts, layout)
			fmt.Println("- " + layout)
		}
	}
	heads := []string{"Row", "Path", "Peer", "Ratio", "Target"}
	for _, m := range columns {
		heads = append(heads, m.name)
	}
	printHeads(heads...)
	failed := 0
	for _, r := range chosen {
		if err := s.within(func(s *scope) { printCells(r.cells(measure(s, r))...) }); err != nil {
			failed++
			printCells("`"+r.name+"`", r.about, "", "FAILED")
			s.Logf("%s: %v", r.name, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d rows could not be measured", failed, len(chosen))
	}
	return nil
}

func (r row) cells(o outcome) []string {
	m := r.goal.metric
	result, format, ratio := median(o.ours, m.of), m.format, ""
	if o.peer != nil {
		ratios := make([]float64, len(o.ours))
		for i := range ratios {
			ratios[i] = m.of(o.ours[i]) / m.of(o.peer[i])
		}
		result, format = median(ratios, func(x float64) float64 { return x }), formatRatio
		ratio = fmt.Sprintf("**%s** (%s–%s)", format(result), format(slices.Min(ratios)), format(slices.Max(ratios)))
		if m.lowerIsBetter {
			ratio += fmt.Sprintf(" in %s: %s", m.name, o.both(m))
		}
	}
	about := r.about
	if o.rate > 0 {
		about += fmt.Sprintf("; %s/s offered", formatCount(o.rate))
	}
	cells := []string{"`" + r.name + "`", about, o.peerName, ratio, r.goal.verdict(result, format)}
	for _, m := range columns {
		cells = append(cells, o.both(m))
	}
	return cells
}

func (g goal) verdict(result float64, format func(float64) string) string {
	if g.limit == 0 {
		return ""
	}
	bound, met := "≥", result >= g.limit
	if g.metric.lowerIsBetter {
		bound, met = g.metric.name+" ≤", result <= g.limit
	}
	if met {
		return fmt.Sprintf("%s %s, met", bound, format(g.limit))
	}
	return fmt.Sprintf("%s %s, **missed**", bound, format(g.limit))
}

func (o outcome) both(m metric) string {
	ours := median(o.ours, m.of)
	switch {
	case ours == 0: // this system does not report it
		return ""
	case o.peer == nil:
		return m.format(ours)
	}
	return m.format(ours) + " / " + m.format(median(o.peer, m.of))
}

func printHeads(heads ...string) {
	fmt.Println()
	printCells(heads...)
	printCells(slices.Repeat([]string{"---"}, len(heads))...)
}

func printCells(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func formatRatio(x float64) string {
	if x < 0.1 {
		return fmt.Sprintf("%.4fx", x)
	}
	return fmt.Sprintf("%.2fx", x)
}

func formatShare(x float64) string { return fmt.Sprintf("%.0f%%", 100*x) }
func formatBytes(x float64) string { return fmt.Sprintf("%.1f MB", x/1e6) }

func formatCount(x float64) string {
	switch {
	case x >= 999_500:
		return fmt.Sprintf("%.3gM", x/1e6)
	case x >= 999.5:
		return fmt.Sprintf("%.3gk", x/1e3)
	}
	return fmt.Sprintf("%.3g", x)
}

func formatSeconds(x float64) string {
	switch {
	case x >= 0.9995:
		return fmt.Sprintf("%.3g s", x)
	case x >= 0.0009995:
		return fmt.Sprintf("%.3g ms", x*1e3)
	}
	return fmt.Sprintf("%.3g µs", x*1e6)
}

func formatDuration(d time.Duration) string { return formatSeconds(d.Seconds()) }
