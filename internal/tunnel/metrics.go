package tunnel

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Family is a set of metrics under one prefix. No label names a site, since
// that is a peer's own text.
type Family struct {
	*prometheus.Registry
	Prefix string
}

// NewFamily returns an empty family, which is a [prometheus.Collector].
func NewFamily(prefix string) Family { return Family{prometheus.NewRegistry(), prefix} }

// Gauge adds a gauge that is read at each scrape.
func (f *Family) Gauge(name, help string, value func() float64) {
	f.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: f.Prefix + name, Help: help}, value))
}

// Gauges adds a gauge with one series for each of a label's values.
func (f *Family) Gauges(name, help, label string, value func(string) float64, values ...string) {
	for _, each := range values {
		options := prometheus.GaugeOpts{Name: f.Prefix + name, Help: help, ConstLabels: prometheus.Labels{label: each}}
		f.MustRegister(prometheus.NewGaugeFunc(options, func() float64 { return value(each) }))
	}
}

// Counter adds a counter.
func (f *Family) Counter(name, help string) prometheus.Counter {
	return promauto.With(f).NewCounter(prometheus.CounterOpts{Name: f.Prefix + name, Help: help})
}

// Counters starts each of the label's values at zero, so that its first event shows as a rate.
func (f *Family) Counters(name, help, label string, values ...string) *prometheus.CounterVec {
	counters := promauto.With(f).NewCounterVec(prometheus.CounterOpts{Name: f.Prefix + name, Help: help}, []string{label})
	for _, value := range values {
		counters.WithLabelValues(value)
	}
	return counters
}
