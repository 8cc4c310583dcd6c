// Package collector has the metrics of the meshgate program that the public
// metrics package cannot know.
package collector

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/handshake"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/proxy"
)

var (
	transportDesc = prometheus.NewDesc("meshgate_transport_connections_active",
		"Connections that have a route, by how they reach the gateway.", []string{"route", "transport"}, nil)
	droppedDesc = prometheus.NewDesc("meshgate_log_lines_dropped_total",
		"Log lines lost because the log's reader did not keep up.", nil, nil)
	bytesDroppedDesc = prometheus.NewDesc("meshgate_bytes_dropped_total",
		"Bytes that came from one side of a connection, and that its end kept from the other.", nil, nil)
	handshakesDesc = prometheus.NewDesc("meshgate_handshakes",
		"TLS and QUIC handshakes in the queue for the CPU.", []string{"state"}, nil)
)

// New returns the collector of a gateway. It counts from the events that follow.
func New(events *record.Record, connections func() []proxy.ConnInfo, droppedLines func() uint64) prometheus.CollectorFunc {
	var droppedBytes atomic.Uint64
	events.Observe(func(event record.Event) {
		if event.Kind != record.Opened && event.Conn.BytesDropped > 0 {
			droppedBytes.Add(event.Conn.BytesDropped)
		}
	})
	return func(out chan<- prometheus.Metric) {
		waiting, underWay := handshake.Shared().Usage()
		out <- prometheus.MustNewConstMetric(handshakesDesc, prometheus.GaugeValue, float64(waiting), "waiting")
		out <- prometheus.MustNewConstMetric(handshakesDesc, prometheus.GaugeValue, float64(underWay), "under_way")
		out <- prometheus.MustNewConstMetric(bytesDroppedDesc, prometheus.CounterValue, float64(droppedBytes.Load()))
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
