package admin

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	counter   = prometheus.CounterValue
	gauge     = prometheus.GaugeValue
	histogram = prometheus.UntypedValue // its samples go through series.histogram, which takes no ValueType
)

// A family is one metric name, and how to read its samples from a snapshot.
type family struct {
	kind       prometheus.ValueType
	name, help string
	labels     []string
	read       func(*snapshot, series)
}

func (f family) desc() *prometheus.Desc {
	return prometheus.NewDesc("tiercache_"+f.name, f.help, f.labels, nil)
}

// series takes the samples of one family.
type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	out  chan<- prometheus.Metric
}

func (s series) add(value float64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(s.desc, s.kind, value, labels...)
}

// histogram takes counts that are not cumulative, and have one more element than bounds.
func (s series) histogram(bounds []time.Duration, counts []uint64, sum time.Duration, labels ...string) {
	buckets, total := make(map[float64]uint64, len(bounds)), uint64(0)
	for i, count := range counts {
		if total += count; i < len(bounds) {
			buckets[bounds[i].Seconds()] = total
		}
	}
	s.out <- prometheus.MustNewConstHistogram(s.desc, total, sum.Seconds(), buckets, labels...)
}

// states adds a sample for each state, which is 1 for the present one.
func states[T ~string](s series, name string, present T, all ...T) {
	for _, state := range all {
		s.add(bit(state == present), name, string(state))
	}
}

func bit(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// collector reads one snapshot for each scrape. A nil snapshot has no samples.
type collector func() *snapshot

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range families {
		out <- f.desc()
	}
}

func (take collector) Collect(out chan<- prometheus.Metric) {
	if now := take(); now != nil {
		for _, f := range families {
			f.read(now, series{f.desc(), f.kind, out})
		}
	}
}

func metricsHandler(take collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(take, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 16})
}
