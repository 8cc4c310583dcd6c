package relay

import (
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// BenchmarkRoundTrip is for profiles, with -focus relay: its time includes
// both stand-ins. `bench compare` measures the relay alone.
func BenchmarkRoundTrip(b *testing.B) {
	link := startGateway(b, "wss", echoing).peer("exec").Connect(b)
	message := testkit.DataMessage(1300)
	for b.Loop() {
		must.Succeed(b, link.Send(message))
		expect(b, link, message)
	}
}
