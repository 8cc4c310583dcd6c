package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meshgate/meshgate/metrics"
	"github.com/meshgate/meshgate/proxy"
)

func TestARouteWithNoBackendIsDown(t *testing.T) {
	collector := metrics.NewCollector(func() proxy.Stats {
		return proxy.Stats{Routes: []proxy.RouteStats{{Host: "empty"}, {Host: "gone", Removed: true}}}
	})
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector)
	answer := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	got := answer.Body.String()
	if !strings.Contains(got, `meshgate_backend_up{backend="",route="empty"} 0`) || strings.Count(got, "meshgate_backend_up{") != 1 {
		t.Error(got)
	}
}
