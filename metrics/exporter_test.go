package metrics_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/metrics"
	"github.com/meshgate/meshgate/proxy"
)

func busyStats() proxy.Stats {
	return proxy.Stats{
		Admitted: 7, MaxConnections: 100, Opening: 2,
		Unrouted: map[proxy.Reason]uint64{proxy.ReasonNoRoute: 4, proxy.ReasonProbe: 9},
		Refusals: []proxy.Refusal{{ConnInfo: proxy.ConnInfo{SNI: "chosen-by-a-peer", Node: "chosen-by-a-peer"}}},
		Routes: []proxy.RouteStats{{
			Host: "mesh.example.com", Active: 5, Held: 1, BytesToBackend: 123456, BytesToPeer: 789,
			Backends: []proxy.BackendStats{{Address: "a:1", Up: true}, {Address: "b:1"}, {Address: "a:1", Up: true}},
			Closed:   map[proxy.Reason]uint64{proxy.ReasonPeerClosed: 3, proxy.ReasonIdle: 1},
			Dials:    proxy.Histogram{Count: 2, Sum: 0.25, Buckets: map[float64]uint64{0.1: 1, 1: 2}},
		}, {Host: "*.example.com", Terminated: true}},
	}
}

func ask(handler http.Handler, method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}

func wantSamples(t *testing.T, exporter *metrics.Exporter, samples ...string) {
	t.Helper()
	body := ask(exporter, http.MethodGet, "/metrics").Body.String()
	for _, sample := range samples {
		if !strings.Contains(body, "\n"+sample+"\n") {
			t.Errorf("missing %s", sample)
		}
	}
}

func TestEveryFigureIsExported(t *testing.T) {
	wantSamples(t, metrics.NewExporter(metrics.Options{
		Stats: busyStats, Version: "1.2.3",
		CertificateExpiries: func() map[string]time.Time {
			return map[string]time.Time{"/etc/relay.crt": time.Unix(5000, 0), "/caf\xe9.crt": time.Unix(6000, 0)}
		},
	}),
		`meshgate_connections_active{route="mesh.example.com"} 5`,
		`meshgate_connections_held{route="mesh.example.com"} 1`,
		`meshgate_connections_admitted 7`,
		`meshgate_connections_limit 100`,
		`meshgate_connections_opening 2`,
		`meshgate_connections_closed_total{reason="peer_closed",route="mesh.example.com"} 3`,
		`meshgate_connections_closed_total{reason="idle",route="mesh.example.com"} 1`,
		`meshgate_connections_closed_total{reason="no_route",route=""} 4`,
		`meshgate_connections_closed_total{reason="probe",route=""} 9`,
		`meshgate_bytes_total{direction="to_backend",route="mesh.example.com"} 123456`,
		`meshgate_bytes_total{direction="to_peer",route="mesh.example.com"} 789`,
		`meshgate_backend_up{backend="a:1",route="mesh.example.com"} 1`,
		`meshgate_backend_up{backend="b:1",route="mesh.example.com"} 0`,
		`meshgate_backend_dial_duration_seconds_bucket{route="mesh.example.com",le="0.1"} 1`,
		`meshgate_backend_dial_duration_seconds_sum{route="mesh.example.com"} 0.25`,
		`meshgate_certificate_expiry_timestamp_seconds{file="/etc/relay.crt"} 5000`,
		"meshgate_certificate_expiry_timestamp_seconds{file=\"/caf\uFFFD.crt\"} 6000",
		`meshgate_build_info{version="1.2.3"} 1`,
		`# TYPE go_goroutines gauge`,
	)
}

func TestWatchedCountersStartAtZero(t *testing.T) {
	wantSamples(t, metrics.NewExporter(metrics.Options{Stats: busyStats}),
		`meshgate_connections_closed_total{reason="not_tls",route=""} 0`,
		`meshgate_connections_closed_total{reason="no_backend",route="mesh.example.com"} 0`,
		`meshgate_connections_closed_total{reason="bad_certificate",route="*.example.com"} 0`,
		`meshgate_config_reloads_total{result="failure"} 0`,
		`meshgate_config_reloads_total{result="success"} 0`,
		`meshgate_config_last_reload_successful 1`,
	)
}

func TestCollectorIsConsistentAndFollowsTheNamingRules(t *testing.T) {
	problems, err := testutil.CollectAndLint(metrics.NewCollector(busyStats))
	if err != nil || len(problems) > 0 {
		t.Fatal(err, problems)
	}
}

func TestPeersTextIsNeverALabel(t *testing.T) {
	body := ask(metrics.NewExporter(metrics.Options{Stats: busyStats}), http.MethodGet, "/metrics").Body.String()
	if strings.Contains(body, "chosen-by-a-peer") {
		t.Fatal(body)
	}
}

func TestReloadOutcomes(t *testing.T) {
	exporter := metrics.NewExporter(metrics.Options{Stats: stats})
	exporter.ObserveReload(errors.New("bad file"))
	wantSamples(t, exporter, `meshgate_config_reloads_total{result="failure"} 1`, `meshgate_config_last_reload_successful 0`)
	exporter.ObserveReload(nil)
	wantSamples(t, exporter, `meshgate_config_reloads_total{result="success"} 1`, `meshgate_config_last_reload_successful 1`)
}

func TestRegisterAddsMetrics(t *testing.T) {
	exporter := metrics.NewExporter(metrics.Options{Stats: stats})
	if err := exporter.Register(prometheus.NewGauge(prometheus.GaugeOpts{Name: "extra"})); err != nil {
		t.Fatal(err)
	}
	wantSamples(t, exporter, "extra 0")
}

func TestHealthAndReadiness(t *testing.T) {
	for _, test := range []struct {
		ready        bool
		method, path string
		want         int
	}{
		{false, http.MethodGet, "/healthz", http.StatusOK},
		{false, http.MethodGet, "/readyz", http.StatusServiceUnavailable},
		{true, http.MethodGet, "/readyz", http.StatusOK},
		{true, http.MethodHead, "/readyz", http.StatusOK},
		{true, http.MethodPost, "/metrics", http.StatusMethodNotAllowed},
		{true, http.MethodGet, "/debug/pprof/", http.StatusNotFound},
	} {
		exporter := metrics.NewExporter(metrics.Options{Stats: busyStats, Ready: func() bool { return test.ready }})
		if got := ask(exporter, test.method, test.path).Code; got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestExporterWithoutAProxy(t *testing.T) {
	body := ask(metrics.NewExporter(metrics.Options{}), http.MethodGet, "/metrics").Body.String()
	if !strings.Contains(body, "meshgate_build_info") || strings.Contains(body, "meshgate_con") {
		t.Fatal(body)
	}
}
