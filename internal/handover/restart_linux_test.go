package handover_test

import (
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// Whatever was stored, the gateway starts, and no descriptor is left without an owner.
func FuzzRestartLeavesNoPeerHanging(f *testing.F) {
	listener := handover.Frame(`{"step":"offer","protocol":1,"sockets":[{"role":"proxy","address":":443","fd":4}]}`)
	f.Add([]byte(handover.StoredPart+"batch:MGHO\x00\x01\x00\x00\x00\x00\x00\x00"), uint16(len(handover.StoredPart)))
	f.Add(append([]byte(listener+"batch:"), handover.Encoded()...), uint16(len(listener)))
	f.Add([]byte("{}"), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, offset uint16) {
		server := must.Get(proxy.New(proxy.Options{Workers: 1}))
		peer, _ := handover.RestartWith(t, data, min(int(offset), len(data)), handover.State{Parts: []handover.Part{handover.FakePart("part")}, Connections: server})
		must.Succeed(t, server.Close())
		_ = peer.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := io.ReadAll(peer); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("the descriptor is still open")
		}
	})
}
