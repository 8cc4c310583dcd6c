//go:build linux

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Every buffer on the streams' way is full as they move, and each byte is checked.
func TestLiveUpgradeAndRollback(t *testing.T) {
	released, current := versions(t)
	link := filepath.Join(testkit.ShortDir(t), "meshgate")
	must.Succeed(t, os.Symlink(released.binary, link))
	r := startRig(t, link)
	idle, midHello, hello := echo.Open(t, r.address, echo.Host), echo.Dial(t, r.address), echo.Hello(echo.Host)
	must.Succeed(t, echo.Trade(midHello, hello[:100], nil))
	finish := echo.Streams(t, r.address, 3)

	// A package's script runs the new command against the old gateway.
	for _, next := range []version{current, current, released, current} {
		must.Succeed(t, os.Remove(link))
		must.Succeed(t, os.Symlink(next.binary, link))
		succeed(t, r.control(next, "upgrade"))
		if running := must.Get(os.Stat(fmt.Sprintf("/proc/%d/exe", r.PID()))); !os.SameFile(running, must.Get(os.Stat(link))) {
			t.Fatalf("the gateway does not run %s", next.binary)
		}
		echo.Ping(t, idle)
		for _, client := range []version{released, current} {
			if status := succeed(t, r.control(client, "status")); !strings.Contains(status, idle.LocalAddr().String()) {
				t.Errorf("%s status lacks the idle link:\n%s", client.binary, status)
			}
			succeed(t, r.control(client, "reload"))
		}
	}
	must.Succeed(t, echo.Trade(midHello, hello[100:], hello))
	finish()
}

func TestTunnelsBetweenOldAndNewEnds(t *testing.T) {
	released, current := versions(t)
	for name, ends := range map[string]struct{ site, gateway version }{
		"a released site":    {released, current},
		"a released gateway": {current, released},
	} {
		for transport, carried := range map[string]string{"quic": "quic", "auto": "", "tcp": "tcp"} {
			t.Run(name+" over "+transport, func(t *testing.T) {
				t.Parallel()
				r := startRig(t, ends.gateway.binary)
				s := r.startSite(ends.site, transport)
				for _, host := range []string{"hop.test", "relay.test"} {
					peer := r.peer("exec", host)
					peer.Address = s.listen
					link := peer.Connect(t)
					must.Succeed(t, link.Echo(1<<20))
					link.Close()
					// On a slow machine, auto may rightly choose either.
					if line := r.WaitLog("connection closed", "sni", host); carried != "" && line.Text("transport") != carried {
						t.Errorf("the link ended as %s", line)
					}
				}
				echo.Streams(t, s.listen, 1)() // It ends with a half-close.
			})
		}
	}
}
