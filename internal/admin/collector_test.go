package admin

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/metrics"
	"github.com/meshgate/meshgate/proxy"
)

func TestWhatIsCounted(t *testing.T) {
	events := proxy.NewRecord(slog.New(slog.DiscardHandler))
	exporter := metrics.NewExporter(metrics.Options{})
	must.Succeed(t, exporter.Register(NewCollector(events, sampleGateway(), func() bool { return false }, func() uint64 { return 0 })))
	for _, dropped := range []uint64{1000, 0, 24} {
		events.Ended(nil, proxy.Event{Conn: proxy.ConnInfo{BytesDropped: dropped}})
	}
	defer must.Get(resource.Handshakes().Accept(t.Context(), netip.Addr{})).End()

	answer := httptest.NewRecorder()
	exporter.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, want := range []string{
		"meshgate_bytes_dropped_total 1024", `meshgate_nodes{state="connected"} 1`,
		`meshgate_activity_connections_active{activity="transfer",route="mesh.example.com"} 1`,
		`meshgate_activity_connections_active{activity="job",route="mesh.example.com"} 0`,
		`meshgate_handshakes{state="under_way"} 1`, `meshgate_handshakes{state="waiting"} 0`,
	} {
		if !strings.Contains(answer.Body.String(), want+"\n") {
			t.Errorf("there is no %s", want)
		}
	}
}
