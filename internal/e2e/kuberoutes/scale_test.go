package kuberoutes

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/kubetest"
)

// BenchmarkSync1000 reports the time from starting the binary to its being
// ready with 1,000 mesh ingresses, the peak of its resident memory, and how
// long one more then takes to appear. No peer connects, so nothing is dialled.
//
//	go test ./internal/e2e/kuberoutes -run '^$' -bench Sync1000 -benchtime 5x
func BenchmarkSync1000(b *testing.B) {
	const count = 1000
	cluster := kubetest.Start(b)
	cluster.InstallCRDs(b)
	s := newSite(b, cluster, "awx")
	for i := range count {
		name := fmt.Sprint("hop", i)
		s.apply(namedMeshIngress(name, "none"), hopService(name), endpointSlice(name, fmt.Sprint(podA, ":", 20000+i), true))
	}
	testkit.Binary(b)

	var peak float64
	var slowestChange time.Duration
	for b.Loop() {
		s.serve("--log-level", "info")
		b.StopTimer()
		served := 0
		for _, r := range s.routes() {
			served += len(r.Backends)
		}
		if served != count {
			b.Fatalf("ready with %d backends, want %d", served, count)
		}

		started := time.Now()
		s.apply(namedMeshIngress("extra", "none"))
		s.awaitRoute(hostOf("extra"), func(admin.Route) bool { return true })
		slowestChange = max(slowestChange, time.Since(started))
		cluster.Delete(b, s.namespace, namedMeshIngress("extra", "none"))

		peak = max(peak, peakMegabytes(b, s.gateway.PID()))
		s.gateway.Kill()
		b.StartTimer()
	}
	b.ReportMetric(b.Elapsed().Seconds()/float64(b.N), "s/sync")
	b.ReportMetric(slowestChange.Seconds(), "s/change")
	b.ReportMetric(peak, "peak-MB")
}

func peakMegabytes(b *testing.B, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		b.Skipf("skipped: cannot read the peak memory: %v", err)
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		b.Fatal(err)
	}
	return kibibytes * 1024 / 1e6
}
