package proxy_test

import (
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func TestEachListenerChoosesItsPeersCongestionControl(t *testing.T) {
	if !testkit.InNamespace(t) {
		return
	}
	must.Succeed(t, os.WriteFile("/proc/sys/net/ipv4/tcp_congestion_control", []byte("reno"), 0))
	if err := pump.CheckCongestion("bbr"); err != nil {
		t.Skip("skipped:", err)
	}
	path, err := mirror.Open(mirror.Path{Delay: 10 * time.Millisecond, BitsPerSecond: 1e8, MTU: 1500})
	if err != nil {
		t.Skip("skipped:", err)
	}
	defer path.Close()
	near := netip.MustParseAddr("127.0.0.1")

	for _, portable := range []bool{false, true} {
		g := newGateway(t, proxy.Options{Portable: portable})
		g.Start()
		g.config.Listeners = []proxy.Listener{
			{Address: ":0"}, {Address: ":0", CongestionControl: "system"}, {Address: ":0", CongestionControl: "bbr"},
		}
		h := g.serve()
		// open returns what the gateway says of a new link, having checked it with the kernel.
		open := func(listener int, via netip.Addr) (uses func() string, backend io.Writer) {
			peer := dial(t, netip.AddrPortFrom(via, pump.AddrPort(g.Addrs()[listener]).Port()).String())
			must.Get(peer.Write(hello(meshName)))
			backend = h.acceptHello(meshName)
			go func() { _, _ = io.Copy(io.Discard, peer) }() // The test's end closes it.
			all := g.Connections()
			id := all[len(all)-1].ID
			return func() string {
				all := g.Connections()
				info := all[slices.IndexFunc(all, func(c proxy.ConnInfo) bool { return c.ID == id })]
				socket := testkit.OwnNamespace(t).Run("ss", "-Htin", "dst", info.Peer.String())
				if !slices.Contains(strings.Fields(socket), info.CongestionControl) {
					return "not what the kernel has: " + socket
				}
				return info.CongestionControl
			}, backend
		}
		for name, link := range map[string]struct {
			listener int
			via      netip.Addr
			want     string
		}{
			"auto, near": {0, near, "reno"}, "auto, far": {0, path.Far, "bbr"},
			"system, far": {1, path.Far, "reno"}, "by name, near": {2, near, "bbr"},
		} {
			if uses, _ := open(link.listener, link.via); uses() != link.want {
				t.Errorf("%s: it uses %s, want %s", name, uses(), link.want)
			}
		}

		uses, backend := open(1, path.Far)
		for _, step := range []struct{ choice, want string }{{"auto", "bbr"}, {"system", "reno"}} {
			g.config.Listeners[1].CongestionControl = step.choice
			g.apply(g.config.Routes...)
			testkit.Eventually(t, "an open link to follow a reload to "+step.choice, func() bool {
				must.Get(backend.Write(make([]byte, 256<<10)))
				return uses() == step.want
			})
		}
	}
}

func TestACongestionControlThatTheKernelLacksIsRefused(t *testing.T) {
	g := newGateway(t, proxy.Options{})
	for name, want := range map[string]string{"missing": "modprobe tcp_missing", "two words": "write auto, system"} {
		g.config.Listeners[0].CongestionControl = name
		if err := g.Apply(g.config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
