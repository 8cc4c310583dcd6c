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
		gauge(out, handshakesDesc, waiting, "waiting")
		gauge(out, handshakesDesc, underWay, "under_way")
		out <- prometheus.MustNewConstMetric(bytesDroppedDesc, prometheus.CounterValue, float64(droppedBytes.Load()))
		out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(droppedLines()))
		live := gateway.Connections()
		byActivity, byTransport := map[[2]string]int{}, map[[2]string]int{}
		for i := range live {
			conn := &live[i]
			if conn.Route == "" {
				continue
			}
			byTransport[[2]string{conn.Route, conn.Transport}]++
			for _, activity := range activities { // A route with any connection has a series for each.
				byActivity[[2]string{conn.Route, activity}] += oneIf(activity == conn.Activity)
			}
		}
		for labels, count := range byActivity {
			gauge(out, activityDesc, count, labels[:]...)
		}
		if hasTunnel() {
			for labels, count := range byTransport {
				gauge(out, transportDesc, count, labels[:]...)
			}
		}
		list := gateway.Nodes(live)
		collectNodes(out, list)
		collectHops(out, gateway.Stats().Routes, list.Hops)
	}
}

func gauge[T int | int64 | float64](out chan<- prometheus.Metric, desc *prometheus.Desc, value T, labels ...string) {
	out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
