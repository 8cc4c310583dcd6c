// Package collector has the metrics of the meshgate program that the public
// metrics package cannot know.
package collector

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/proxy"
)

var (
	transportDesc = prometheus.NewDesc("meshgate_transport_connections_active",
		"Connections that have a route, by how they reach the gateway.", []string{"route", "transport"}, nil)
	droppedDesc = prometheus.NewDesc("meshgate_log_lines_dropped_total",
		"Log lines lost because the log's reader did not keep up.", nil, nil)
)

// New counts connections by route and transport, and the log's dropped lines.
func New(connections func() []proxy.ConnInfo, droppedLines func() uint64) prometheus.CollectorFunc {
	return func(out chan<- prometheus.Metric) {
		out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(droppedLines()))
		type series struct{ route, transport string }
		counts := map[series]float64{}
		for _, conn := range connections() {
			if conn.Route != "" {
				counts[series{conn.Route, conn.Transport}]++
			}
		}
		for s, count := range counts {
			out <- prometheus.MustNewConstMetric(transportDesc, prometheus.GaugeValue, count, s.route, s.transport)
		}
	}
}
