package admin

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

var (
	transportDesc = prometheus.NewDesc("meshgate_transport_connections_active",
		"Connections that have a route, by how they reach the gateway.", []string{"route", "transport"}, nil)
	activityDesc = prometheus.NewDesc("meshgate_activity_connections_active",
		"Connections that have a route, by what they are doing.", []string{"route", "activity"}, nil)
	droppedDesc = prometheus.NewDesc("meshgate_log_lines_dropped_total",
		"Log lines lost because the log's reader did not keep up.", nil, nil)
	bytesDroppedDesc = prometheus.NewDesc("meshgate_bytes_dropped_total",
		"Bytes that came from one side of a connection, and that its end kept from the other.", nil, nil)
	handshakesDesc = prometheus.NewDesc("meshgate_handshakes",
		"TLS and QUIC handshakes in the queue for the CPU.", []string{"state"}, nil)
)

// NewCollector returns the collector of a gateway. It counts from the events that follow.
func NewCollector(events *proxy.Record, gateway Source, hasTunnel func() bool, droppedLines func() uint64) prometheus.CollectorFunc {
	var droppedBytes atomic.Uint64
	events.Observe(func(event proxy.Event) {
		if event.Conn.BytesDropped > 0 {
			droppedBytes.Add(event.Conn.BytesDropped)
		}
	})
	return func(out chan<- prometheus.Metric) {
		waiting, underWay := resource.Handshakes().Usage()
		out <- prometheus.MustNewConstMetric(handshakesDesc, prometheus.GaugeValue, float64(waiting), "waiting")
		out <- prometheus.MustNewConstMetric(handshakesDesc, prometheus.GaugeValue, float64(underWay), "under_way")
		out <- prometheus.MustNewConstMetric(bytesDroppedDesc, prometheus.CounterValue, float64(droppedBytes.Load()))
		out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(droppedLines()))
		live := gateway.Connections()
		countByRoute(out, activityDesc, live, func(conn *proxy.ConnInfo) string { return conn.Activity }, Activities...)
		if hasTunnel() {
			countByRoute(out, transportDesc, live, func(conn *proxy.ConnInfo) string { return conn.Transport })
		}
		list := gateway.Nodes(live)
		collectNodes(out, list)
		collectHops(out, gateway.Stats().Routes, list.Hops)
	}
}

// countByRoute counts connections by route and by one more label. A route with
// any has a series for each of the values in always.
func countByRoute(out chan<- prometheus.Metric, desc *prometheus.Desc, live []proxy.ConnInfo, label func(*proxy.ConnInfo) string, always ...string) {
	counts := map[string]map[string]float64{}
	for i := range live {
		route, value := live[i].Route, label(&live[i])
		if route == "" || value == "" {
			continue
		}
		if counts[route] == nil {
			counts[route] = map[string]float64{}
			for _, value := range always {
				counts[route][value] = 0
			}
		}
		counts[route][value]++
	}
	for route, byValue := range counts {
		for value, count := range byValue {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, count, route, value)
		}
	}
}
