package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/proxy"
)

var transportDesc = prometheus.NewDesc("meshgate_transport_connections_active",
	"Connections that have a route, by how they reach the gateway.", []string{"route", "transport"}, nil)

// TransportCollector counts the connections that it returns by route and transport.
type TransportCollector func() []proxy.ConnInfo

// Describe implements [prometheus.Collector].
func (TransportCollector) Describe(out chan<- *prometheus.Desc) { out <- transportDesc }

// Collect implements [prometheus.Collector].
func (connections TransportCollector) Collect(out chan<- prometheus.Metric) {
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
