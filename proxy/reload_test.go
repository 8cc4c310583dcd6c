package proxy_test

import (
	"errors"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestApplyClosesOnlyWhatItNoLongerAdmits(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h, other := newHop(t), newHop(t)
		g.config.Timeouts.Drain = brief
		g.apply(routeTo("moved", h.addr), routeTo("gone", h.addr), routeTo("barred", h.addr), routeTo("a.widened", h.addr), routeTo("*.narrowed", h.addr))
		movedPeer, movedBackend := g.link("moved", h)
		widenedPeer, widenedBackend := g.link("a.widened", h)
		gone, _ := g.link("gone", h)
		barred, _ := g.link("barred", h)
		narrowed, _ := g.link("a.narrowed", h)

		began, elsewhere := time.Now(), prefixes("203.0.113.0/24")
		g.apply(routeTo("moved", other.addr), routeTo("*.widened", h.addr), routeTo("*.narrowed", h.addr),
			proxy.Route{Host: "barred", Backends: []string{h.addr}, AllowFrom: elsewhere},
			proxy.Route{Host: "a.narrowed", Backends: []string{h.addr}, AllowFrom: elsewhere})
		expectEnd(t, gone)
		if waited := time.Since(began); waited < brief {
			t.Errorf("it was closed after only %s", waited)
		}
		expectEnd(t, barred)
		expectEnd(t, narrowed)
		g.closed(proxy.ReasonRouteRemoved).expect(t, "route", "gone")
		g.closed(proxy.ReasonDenied)
		if r := g.route("gone"); !r.Removed || r.Closed[proxy.ReasonRouteRemoved] != 1 {
			t.Errorf("the removed route's statistics are %+v", r)
		}

		time.Sleep(brief)
		converse(t, movedPeer, movedBackend)
		converse(t, widenedPeer, widenedBackend)
		g.link("moved", other)
	})
}

func TestARouteThatComesBackKeepsItsConnections(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.Drain = 2 * time.Second
		h := g.serve()
		peer, backend := g.link(meshName, h)
		g.apply()
		g.apply(routeTo(meshName, h.addr))
		time.Sleep(g.config.Timeouts.Drain + brief)
		converse(t, peer, backend)
		if active := g.route(meshName).Active; active != 1 {
			t.Errorf("%d are active", active)
		}
	})
}

func TestAHeldPeerThatIsBarredNeverAttaches(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.Drain = time.Second
		g.apply(routeTo(meshName))
		g.greet(meshName)
		g.waitHeld(1)
		h := newHop(t)
		g.apply(proxy.Route{Host: meshName, Backends: []string{h.addr}, AllowFrom: prefixes("203.0.113.0/24")})
		g.closed(proxy.ReasonDenied)
		h.expectNobody()
	})
}

func TestApplyIsAllOrNothing(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		free := testkit.FreeAddr(t)
		err := g.Apply(proxy.Config{Listeners: []proxy.Listener{{Address: free}, {Address: h.addr}}})
		if _, ok := errors.AsType[*net.OpError](err); !ok {
			t.Fatalf("binding a busy port gave %v", err)
		}
		hopAt(t, free)
		g.link(meshName, h)
	})
}

func TestListenersChangeUnderLiveConnections(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		_, port, _ := net.SplitHostPort(address)
		g.config.Listeners[0].Address = address
		h := g.serve()
		peer, backend := g.link(meshName, h)

		// The same socket under another name, first in a change that fails.
		renamed := proxy.Listener{Address: "[::ffff:127.0.0.1]:" + port}
		if g.Apply(proxy.Config{Listeners: []proxy.Listener{renamed, {Address: h.addr}}}) == nil {
			t.Fatal("a busy port was bound")
		}
		g.link(meshName, h)
		g.config.Listeners[0] = renamed
		g.apply(g.config.Routes...)
		g.link(meshName, h)

		g.config.Listeners[0].Address = "127.0.0.1:0"
		g.apply(g.config.Routes...)
		g.link(meshName, h)
		converse(t, peer, backend)
		testkit.Eventually(t, "the old listener to close", func() bool {
			conn, err := net.Dial("tcp", address)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	})
}

func TestValidateNamesTheCause(t *testing.T) {
	for want, config := range map[string]proxy.Config{
		"given twice":      {Routes: []proxy.Route{{Host: "a.example"}, {Host: "A.example."}}},
		"cannot contain":   {Routes: []proxy.Route{{Host: "Not A_Host."}}},
		"stand alone":      {Routes: []proxy.Route{{Host: "a.*.example"}}},
		"valid IP address": {Routes: []proxy.Route{{Host: "203.0.113.256"}}},
		"1 to 65535":       {Routes: []proxy.Route{routeTo("a", "hop:70000")}},
		"1 or 2":           {Routes: []proxy.Route{{Host: "a", SendProxy: 3}}},
		"with a handler":   {Routes: []proxy.Route{{Host: "a", AllowPlaintext: true}}},
		"address range":    {Routes: []proxy.Route{{Host: "a", AllowFrom: []netip.Prefix{{}}}}},
		"host:port":        {Listeners: []proxy.Listener{{Address: "443"}}},
		"must be positive": {Timeouts: proxy.Timeouts{Hello: time.Second}},
		"negative":         {Limits: proxy.Limits{MaxConnections: -1}},
	} {
		if err := config.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestParseBackend(t *testing.T) {
	for text, want := range map[string]string{
		"Hop": "hop:27199", "hop.:01": "hop.:1", "::1": "[::1]:27199", "[::1]": "[::1]:27199",
		"[::ffff:10.0.0.1]:2": "10.0.0.1:2", "[fe80::1%lo]:3": "[fe80::1%lo]:3", "awx_hop_1": "awx_hop_1:27199",
	} {
		if got, err := proxy.ParseBackend(text); got != want {
			t.Errorf("%q gave %q (%v), want %q", text, got, err, want)
		}
	}
}

// roamingLink is a tunnelled link whose site can change its address.
type roamingLink struct{ site atomic.Value }

func (*roamingLink) Key() string { return "link" }

func (l *roamingLink) Origin() proxy.Origin {
	return proxy.Origin{ConnInfo: proxy.ConnInfo{Peer: l.site.Load().(netip.AddrPort), Transport: "quic", Site: "site-1"}}
}

func TestAllowFromFollowsATunnelledPeer(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h, tunnel := newHop(t), newHop(t)
		g.config.Timeouts.Drain = 0
		g.apply(proxy.Route{Host: meshName, Backends: []string{h.addr}, AllowFrom: prefixes("198.51.100.0/24")})
		peer, link := dial(t, tunnel.addr), &roamingLink{}
		moveTo := func(addr string) { link.site.Store(netip.MustParseAddrPort(addr)) }
		moveTo("198.51.100.1:1")
		g.Tunnels().ServeLink(tunnel.accept(), link)
		send(t, peer, hello(meshName))
		backend := h.acceptHello(meshName)

		moveTo("198.51.100.2:2")
		testkit.Eventually(t, "the new address to show", func() bool { return g.Connections()[0].Peer.Port() == 2 })
		converse(t, peer, backend)
		moveTo("203.0.113.3:3")
		line := g.closed(proxy.ReasonDenied)
		line.expect(t, "transport", "quic")
		line.expect(t, "site", "site-1")
	})
}

func TestAHeldPeerCannotPassAHandlerThatItsRouteGains(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.Drain = brief
		g.apply(routeTo(meshName))
		g.greet(meshName)
		g.waitHeld(1)
		h := newHop(t)
		g.apply(handledRoute(copier(nil), h.addr))
		h.expectNobody()
		g.closed(proxy.ReasonRouteRemoved).expect(t, "detail", "no longer passes TLS through")
	})
}

func TestABarredPeerWhoseWaitEndsFirstIsStillDenied(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.apply(routeTo(meshName))
		peer := g.greet(meshName)
		g.waitHeld(1)
		g.config.Timeouts.BackendWait = 0
		g.apply(proxy.Route{Host: meshName, Backends: []string{newHop(t).addr}, AllowFrom: prefixes("203.0.113.0/24")})
		expectAlert(t, peer, tlsutil.AlertAccessDenied)
		g.closed(proxy.ReasonDenied)
	})
}
