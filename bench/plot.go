package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The plot's size, and the edges of its axes.
const (
	plotWidth, plotHeight = 760, 340
	plotLeft, plotRight   = 64, 736
	plotTop, plotBottom   = 84, 296
)

type point struct{ seconds, rate float64 }

// load is the queries a second over time, as a step for each reading.
func (r *recording) load() (points []point) {
	first := r.readings[0]
	for _, last := range r.readings[1:] {
		if span := last.to - first.to; span >= readingInterval/2 {
			rate := float64(last.queries-first.queries) / span.Seconds()
			points = append(points, point{first.to.Seconds(), rate}, point{last.to.Seconds(), rate})
			first = last
		}
	}
	return points
}

// plot draws both sides' database load as SVG.
func plot(title string, ours, theirs *stage) []byte {
	lines := []struct {
		*stage
		colour string
		points []point
	}{{theirs, "#d55e00", theirs.load()}, {ours, "#0072b2", ours.load()}}
	top := point{1, max(1, float64(ours.budget))}
	for _, line := range lines {
		for _, p := range line.points {
			top = point{max(top.seconds, p.seconds), max(top.rate, p.rate)}
		}
	}
	rateStep := tickStep(top.rate)
	top.rate = math.Ceil(top.rate/rateStep) * rateStep
	x := func(seconds float64) float64 { return plotLeft + seconds/top.seconds*(plotRight-plotLeft) }
	y := func(rate float64) float64 { return plotBottom - rate/top.rate*(plotBottom-plotTop) }

	var svg bytes.Buffer
	text := func(x, y float64, attributes, words string) {
		fmt.Fprintf(&svg, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(words))
	}
	rule := func(x1, y1, x2, y2 float64, attributes string) {
		fmt.Fprintf(&svg, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, attributes)
	}
	const dashed = `stroke="#666" stroke-dasharray="4 4"`
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#333">
<title>%s</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, plotWidth, plotHeight, html.EscapeString(title))
	text(plotLeft, 26, `font-size="15" font-weight="bold"`, title+": queries a second in the database")
	for rate := 0.0; rate < top.rate+rateStep/2; rate += rateStep {
		rule(plotLeft, y(rate), plotRight, y(rate), `stroke="#e3e3e3"`)
		text(plotLeft-8, y(rate)+4, `text-anchor="end"`, formatCount(rate))
	}
	for seconds := 0.0; seconds <= top.seconds; seconds += tickStep(top.seconds / 2) {
		text(x(seconds), plotBottom+20, `text-anchor="middle"`, fmt.Sprintf("%.3g s", seconds))
	}
	for _, m := range ours.marks {
		rule(x(m.at.Seconds()), plotTop-18, x(m.at.Seconds()), plotBottom, dashed)
		text(x(m.at.Seconds())+5, plotTop-8, `fill="#666"`, m.label)
	}
	if budget := float64(ours.budget); budget > 0 {
		rule(plotLeft, y(budget), plotRight, y(budget), dashed)
		text(plotLeft+4, y(budget)-5, `fill="#666"`, "max_qps")
	}
	for i, line := range lines {
		stroke := fmt.Sprintf(`stroke=%q stroke-width="2"`, line.colour)
		fmt.Fprintf(&svg, `<polyline fill="none" %s points="`, stroke)
		for _, p := range line.points {
			fmt.Fprintf(&svg, "%.1f,%.1f ", x(p.seconds), y(p.rate))
		}
		svg.WriteString("\"/>\n")
		left := float64(plotLeft + 330*i)
		rule(left, 46, left+22, 46, stroke)
		text(left+28, 50, `fill="#333"`, fmt.Sprintf("%s: %s queries for %s reads", line.name(), formatCount(float64(line.queries())), formatCount(float64(len(line.seen.latencies)))))
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

// tickStep is the round number that divides span into at most five parts.
func tickStep(span float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(span/5)))
	for _, factor := range []float64{1, 2, 5} {
		if span <= 5*factor*unit {
			return factor * unit
		}
	}
	return 10 * unit
}
