package e2e

import (
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestRemovingTheTunnelDrainsItsLinksAsARoutesAre(t *testing.T) {
	r := newTunnelRig(t)
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr)
	const drain = "timeouts: {drain: 5s}\n"
	with := tunnelConfig(t, r.ca, r.address, routes) + drain
	without := fmt.Sprintf("listeners: [{address: %q}]\nroutes: %s\n", r.address, routes) + drain
	r.start("auto", "")
	reload := func(config string) {
		t.Helper()
		r.gateway.WriteConfig(config)
		serveExpect(t, r.gateway.Control("reload"), 0)
	}
	idle, uploading := r.peer().Connect(t), r.peer().Connect(t)
	stop, uploaded := make(chan struct{}), make(chan error, 1)
	go func() {
		for {
			select {
			case <-stop:
				uploaded <- nil
				return
			default:
			}
			if err := uploading.Echo(64 << 10); err != nil {
				uploaded <- err
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()

	// Nothing closes if the block comes back in time.
	reload(without)
	reload(with)
	time.Sleep(6 * time.Second)
	must.Succeed(t, idle.Echo(10))

	reload(without)
	serveExpect(t, r.gateway.Control("upgrade"), 1, "no tunnel block")
	if _, err := io.Copy(io.Discard, idle.Conn); os.IsTimeout(err) {
		t.Fatal("the idle link was not closed")
	}
	idle.Close()
	r.gateway.WaitLog("connection closed", "reason", "route_removed", "detail", "the tunnel was removed")
	r.echo(r.peer()).Close()
	r.gateway.WaitLog("connection closed", "transport", "tcp", "route", "mesh.test")
	close(stop)
	must.Succeed(t, <-uploaded)

	uploading.Close()
	r.gateway.WaitLog("stopped listening", "protocol", "quic")
	if lost := r.gateway.Logs("link lost"); len(lost) > 0 {
		t.Error(lost)
	}
}
