package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/metrics"
	"github.com/meshgate/meshgate/proxy"
)

// stats stands in for the Stats method of a running proxy.Server.
func stats() proxy.Stats {
	return proxy.Stats{Routes: []proxy.RouteStats{{Host: "mesh.example.com", Active: 3}}}
}

func ExampleNewExporter() {
	exporter := metrics.NewExporter(metrics.Options{Stats: stats, Version: "1.0.0"})

	response := httptest.NewRecorder()
	exporter.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(response.Body.String()) {
		if strings.HasPrefix(line, "meshgate_connections_active") {
			fmt.Print(line)
		}
	}
	// Output: meshgate_connections_active{route="mesh.example.com"} 3
}

func ExampleNewCollector() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(stats))

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "meshgate_connections_active" {
			fmt.Println(family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output: 3
}
