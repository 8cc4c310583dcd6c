package traffic

import (
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const host = "load.example.com"

func startBackend(t *testing.T) (*Backend, Target) {
	ca := testkit.NewCA(t, "load")
	backend, err := StartBackend("127.0.0.1:0", ca.Node(BackendNode, host).ServerConfig())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(backend.Close)
	return backend, Target{Address: backend.Address(), Host: host, CA: ca.CA, Turns: make(Turns, 1)}
}

func startSwarm(t *testing.T, target Target, pattern Pattern, peers int) *Swarm {
	swarm := NewSwarm(t.Context(), target, pattern)
	t.Cleanup(func() { swarm.Abort() })
	if err := swarm.Add(peers, 0); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "every first dial", func() bool { return swarm.Counts().Tried == int64(peers) })
	return swarm
}

func TestEveryByteComesBack(t *testing.T) {
	resume := make(chan struct{})
	for name, pattern := range map[string]Pattern{
		"idle": {Heartbeat: time.Millisecond}, "paced": {BytesPerSecond: 1 << 20}, "flat out": {}, "stalled": {ReadAfter: resume},
	} {
		t.Run(name, func(t *testing.T) {
			_, target := startBackend(t)
			swarm := startSwarm(t, target, pattern, 3)
			testkit.Eventually(t, "traffic", func() bool { return swarm.Counts().BytesSent > 20000 })
			if pattern.ReadAfter != nil {
				if read := swarm.Counts().BytesChecked; read > 0 {
					t.Errorf("a stalled reader read %d bytes", read)
				}
				close(resume)
			}
			if got := swarm.Finish(); got.Finished != 3 || got.Lost != 0 || got.BytesChecked != got.BytesSent || got.RoundTrips.Samples == 0 {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestCutLinksAreCounted(t *testing.T) {
	backend, target := startBackend(t)
	swarm := startSwarm(t, target, Pattern{Heartbeat: Heartbeat}, 3)
	backend.Close()
	testkit.Eventually(t, "the loss", func() bool { return swarm.Counts().Lost == 3 })
	if got := swarm.Finish(); got.Finished != 0 || len(got.Errors) == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestFaultyEchoesAreCaught(t *testing.T) {
	for want, spoil := range map[string]func(message []byte) [][]byte{
		"bad checksum":        func(m []byte) [][]byte { m[len(m)/2] ^= 1; return [][]byte{m} },
		"missing or repeated": func(m []byte) [][]byte { return [][]byte{m, m} },
	} {
		ca := testkit.NewCA(t, "load")
		server := httptest.NewUnstartedServer(websocket.Handler(func(ws *websocket.Conn) {
			message := testkit.RouteUpdate(BackendNode)
			_, _ = websocket.Message.Send(ws, message), websocket.Message.Receive(ws, &message)
			for websocket.Message.Receive(ws, &message) == nil {
				for _, echo := range spoil(message) {
					_ = websocket.Message.Send(ws, echo)
				}
			}
		}))
		server.TLS = ca.Node(BackendNode, host).ServerConfig()
		server.StartTLS()
		t.Cleanup(server.Close)
		swarm := startSwarm(t, Target{Address: server.Listener.Addr().String(), Host: host, CA: ca.CA}, Pattern{Heartbeat: time.Millisecond}, 1)
		testkit.Eventually(t, "the loss", func() bool { return swarm.Counts().Lost > 0 })
		for kind := range swarm.Abort().Errors {
			if !strings.Contains(kind, want) {
				t.Errorf("got %q, want %q", kind, want)
			}
		}
	}
}

func TestPeersSendNoTrafficToAHop(t *testing.T) {
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", host)})
	got := startSwarm(t, Target{Address: hop.Addr, Host: host, CA: ca.CA}, Pattern{}, 1).Finish()
	if got.BytesSent != 0 || got.Errors["dial: the other end is not a load backend"] == 0 {
		t.Errorf("got %+v", got)
	}
}

func TestRecordMix(t *testing.T) {
	const draws = 100000
	var full, small int
	for range draws {
		switch record := len(appendMessage(nil, 0, streamSize(), false)) + recordOverhead; {
		case record == 1265:
			full++
		case record < 200:
			small++
		}
	}
	// A percentage point is about eight standard deviations.
	if full < 0.79*draws || full > 0.81*draws || small < 0.17*draws || small > 0.19*draws {
		t.Errorf("%d full and %d small records in %d", full, small, draws)
	}
}

func TestShortEchoIsDamaged(t *testing.T) {
	message := appendMessage(nil, 7, heartbeatSize, false)
	for size := range message {
		if _, _, err := checkEcho(message[:size], 7); !errors.Is(err, errDamaged) {
			t.Fatalf("%d bytes: %v", size, err)
		}
	}
}

func TestPercentiles(t *testing.T) {
	var h histogram
	if got := h.percentiles(); got != (Percentiles{}) {
		t.Errorf("got %+v from no samples", got)
	}
	for i := range 1000 {
		h.record(time.Duration(i+1) * time.Millisecond)
	}
	got := h.percentiles()
	for want, value := range map[float64]float64{500: got.P50, 900: got.P90, 990: got.P99, 999: got.P999, 1000: got.Max} {
		if value < want || value > want*bucketGrowth {
			t.Errorf("got %v, want %v", value, want)
		}
	}
}
