package load

import (
	"context"
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func runLoad(ctx context.Context, args ...string) testkit.Result {
	var results, progress strings.Builder
	code := execute(ctx, args, console{&results, &progress})
	return testkit.Result{Stdout: results.String(), Stderr: progress.String(), Code: code}
}

func makeCerts(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "certs")
	if got := runLoad(t.Context(), "certs", "--certs", dir); got.Code != 0 {
		t.Fatal(got)
	}
	return dir
}

func startBackend(t *testing.T, certs string) string {
	address, done := testkit.FreeAddr(t), make(chan int)
	go func() {
		done <- execute(t.Context(), []string{"backend", "--certs", certs, "--listen", address}, console{io.Discard, io.Discard})
	}()
	t.Cleanup(func() {
		if code := <-done; code != 0 {
			t.Errorf("the backend exited %d", code)
		}
	})
	testkit.WaitListening(t, address)
	return address
}

func TestPeersReportInTextAndJSON(t *testing.T) {
	t.Parallel()
	certs := makeCerts(t)
	args := []string{"peers", "--certs", certs, "--target", startBackend(t, certs), "--peers=20", "--streams=2", "--heartbeat=50ms"}

	// On a busy machine a run can end before any echo, so each is longer than the last.
	duration := 250 * time.Millisecond
	testkit.Eventually(t, "a run with throughput and round trips", func() bool {
		duration *= 2
		got := runLoad(t.Context(), append(args, "--duration="+duration.String(), "--json")...)
		var r result
		err := json.Unmarshal([]byte(got.Stdout), &r)
		if err != nil || got.Code != 0 || r.Finished != 22 || r.BytesChecked != r.BytesSent || r.Latency.Dial.Samples != 20 {
			t.Fatal(err, got)
		}
		return r.MegabitsPerSecond > 0 && r.Latency.Heartbeat.P99 > 0 && r.Latency.Stream.P50 > 0
	})
	if got := runLoad(t.Context(), append(args, "--duration=10ms")...); got.Code != 0 || !strings.Contains(got.Stdout, "22 finished") {
		t.Error(got)
	}
}

func TestPeersStopEarlyWhenNoneGetsIn(t *testing.T) {
	t.Parallel()
	certs := makeCerts(t)
	for target, want := range map[string]string{
		testkit.FreeAddr(t):           "refused",
		startBackend(t, makeCerts(t)): "unknown authority",
	} {
		got := runLoad(t.Context(), "peers", "--certs", certs, "--target", target, "--peers=3", "--duration=24h")
		if got.Code != 1 || !strings.Contains(got.Stdout, want) {
			t.Error(got)
		}
	}
}

func TestBackendStopsByItself(t *testing.T) {
	t.Parallel()
	if got := runLoad(t.Context(), "backend", "--certs", makeCerts(t), "--listen=127.0.0.1:0", "--duration=10ms"); got.Code != 0 {
		t.Error(got)
	}
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	certs, target := makeCerts(t), "--target="+testkit.FreeAddr(t)
	for want, args := range map[string][]string{
		"name a mode":    {},
		"--target":       {"peers", "--certs", certs},
		"--certs is":     {"peers", target},
		"ca.crt":         {"peers", target, "--certs", t.TempDir()},
		"--duration":     {"peers", target, "--certs", certs, "--duration=0"},
		"--peers":        {"peers", target, "--peers=-1"},
		"--stream-mbits": {"peers", target, "--stream-mbits=NaN"},
		"--listen":       {"backend", "--certs", certs},
		"not empty":      {"certs", "--certs", certs},
		"--nonsense":     {"backend", "--nonsense"},
	} {
		if got := runLoad(t.Context(), args...); got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("%v: %v", args, got)
		}
	}
}
