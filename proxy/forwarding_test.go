package proxy_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
)

func TestAConnectionIsCountedAndLogged(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		peer, backend := g.link(meshName, h)
		sent := uint64(len(hello(meshName)) + 4)
		testkit.Eventually(t, "exact counts on an open connection", func() bool {
			r := g.route(meshName)
			return r.BytesToBackend == sent && r.BytesToPeer == 4 && r.Active == 1 && r.Dials.Count == 1
		})
		if info := g.Connections()[0]; info.State != "open" || info.BytesToBackend != sent {
			t.Errorf("the connection is %+v", info)
		}

		peer.Close()
		expectEOF(t, backend)
		backend.Close()
		line := g.closed(proxy.ReasonPeerClosed)
		for key, want := range map[string]string{
			"id": "1", "peer": peer.LocalAddr().String(), "sni": meshName, "route": meshName, "backend": h.addr,
			"backend_local": backend.RemoteAddr().String(), "bytes_to_backend": strconv.FormatUint(sent, 10), "bytes_to_peer": "4",
		} {
			if line[key] != want {
				t.Errorf("%s is %q, want %q", key, line[key], want)
			}
		}
		g.waitConnections(0)
		if stats := g.Stats(); stats.Admitted != 0 || stats.Routes[0].Active != 0 || stats.Routes[0].Backends[0].Active != 0 {
			t.Errorf("something is still counted: %+v", stats)
		}
	})
}

// eachWay runs a test with each side in the part of near.
func eachWay(t *testing.T, test func(t *testing.T, g *gateway, near, far *net.TCPConn, side string)) {
	for _, side := range []string{"peer", "backend"} {
		t.Run(side, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, g *gateway) {
				near, far := g.link(meshName, g.serve())
				if side == "backend" {
					near, far = far, near
				}
				test(t, g, near, far, side)
			})
		})
	}
}

func TestHalfCloseLeavesTheOtherDirectionOpen(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, far *net.TCPConn, side string) {
		_ = near.CloseWrite()
		expectEOF(t, far)
		time.Sleep(brief)
		send(t, far, []byte("late"))
		far.Close()
		expect(t, near, []byte("late"))
		expectEOF(t, near)
		g.closed(proxy.Reason(side + "_closed"))
	})
}

func TestAPeerThatFinishesWithItsHelloGetsTheReply(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		peer := g.greet(meshName)
		_ = peer.CloseWrite()
		backend := h.accept()
		expect(t, backend, hello(meshName))
		expectEOF(t, backend)
		send(t, backend, []byte("reply"))
		expect(t, peer, []byte("reply"))
	})
}

func TestAHalfClosedConnectionIsFreed(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, _ *net.TCPConn, side string) {
		g.config.Timeouts.HalfClose = brief
		g.apply(g.config.Routes...)
		_ = near.CloseWrite()
		expectEnd(t, near)
		g.closed(proxy.Reason(side+"_closed")).expect(t, "detail", "half_close")
	})
}

func TestHalfCloseSparesBytesThatWaitForASlowReader(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, far *net.TCPConn, _ string) {
		sent := fill(t, far)
		g.config.Timeouts.HalfClose = 2 * time.Second
		g.apply(g.config.Routes...)
		_ = near.CloseWrite()
		time.Sleep(3 * time.Second)
		expect(t, near, sent)
	})
}

func TestAResetPassesOnAfterTheLastBytes(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, far *net.TCPConn, side string) {
		send(t, near, []byte("bad certificate"))
		reset(near)
		expect(t, far, []byte("bad certificate"))
		expectReset(t, far)
		g.closed(proxy.Reason(side + "_reset"))
	})
}

func TestAResetPassesAStalledReader(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, far *net.TCPConn, side string) {
		g.config.Timeouts.HalfClose = brief
		g.apply(g.config.Routes...)
		fill(t, near)
		reset(near)
		if line := g.closed(proxy.Reason(side + "_reset")); line["bytes_dropped"] == "" {
			t.Errorf("the log does not say what was dropped: %v", line)
		}
		expectReset(t, far)
	})
}

func TestWritingToAClosedSideEndsTheConnection(t *testing.T) {
	eachWay(t, func(t *testing.T, g *gateway, near, far *net.TCPConn, side string) {
		near.Close()
		expectEOF(t, far)
		testkit.Eventually(t, "the writer to be reset", func() bool {
			_, err := far.Write([]byte("anyone?"))
			return err != nil
		})
		g.closed(proxy.Reason(side + "_closed"))
	})
}

func TestBackPressureLosesNothingAndHoldsUpNoOneElse(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		peer, backend := g.link(meshName, h)
		up, down := fill(t, peer), fill(t, backend)
		g.link(meshName, h)
		expect(t, backend, up)
		expect(t, peer, down)
		converse(t, peer, backend)
	})
}

func TestIdleCountsFromTheLastByte(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		// A byte is sure to have been counted once the next has come through.
		counted, latest := time.Now(), time.Now()
		peer, backend := g.link(meshName, g.serve())
		g.config.Timeouts.Idle = time.Second
		g.apply(g.config.Routes...)
		for range 15 {
			time.Sleep(100 * time.Millisecond)
			sent := time.Now()
			_, _ = peer.Write([]byte("."))
			if _, err := backend.Read(make([]byte, 1)); err != nil {
				break // Rightly so if the machine stalled, which the silence shows.
			}
			counted, latest = latest, sent
		}
		expectEnd(t, peer)
		expectEnd(t, backend)
		if silence := time.Since(counted); silence < g.config.Timeouts.Idle {
			t.Errorf("it was closed after only %s of silence", silence)
		}
		g.closed(proxy.ReasonIdle)
	})
}

func TestASilentBackendIsCutAndThenComesLast(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		silent, second := newHop(t), newHop(t)
		g.config.Timeouts.BackendReply = 2 * time.Second
		g.apply(routeTo(meshName, silent.addr, second.addr), routeTo("other.example.com", second.addr))
		answered, backend := g.link("other.example.com", second)

		expectEnd(t, g.greet(meshName))
		g.closed(proxy.ReasonBackendSilent).expect(t, "detail", silent.addr)
		converse(t, answered, backend)
		g.config.Timeouts.BackendReply = time.Hour
		g.apply(g.config.Routes...)
		g.link(meshName, second)
	})
}

func TestDisconnectClosesOneConnection(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		first, _ := g.link(meshName, h)
		peer, backend := g.link(meshName, h)
		if !g.Disconnect(g.Connections()[0].ID) || g.Disconnect(99) {
			t.Fatal("Disconnect misreported what it found")
		}
		expectEnd(t, first)
		g.closed(proxy.ReasonDisconnected)
		converse(t, peer, backend)
	})
}

func TestShutdownDrainsAndThenCloses(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		peer, backend := g.link(meshName, g.serve())
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- g.Shutdown(ctx) }()
		testkit.Eventually(t, "the listener to close", func() bool { return len(g.Addrs()) == 0 })
		converse(t, peer, backend)
		if g.Apply(g.config) == nil {
			t.Error("Apply worked during a shutdown")
		}

		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("Shutdown returned %v", err)
		}
		expectEnd(t, peer)
		g.closed(proxy.ReasonShutdown)
	})
}

func TestShutdownEndsWithTheLastConnection(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		peer, backend := g.link(meshName, g.serve())
		time.AfterFunc(brief, func() { peer.Close(); backend.Close() })
		if err := g.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		if closed := g.route(meshName).Closed; closed[proxy.ReasonShutdown] != 0 {
			t.Errorf("the counts are %v", closed)
		}
	})
}

// A reset that waits for a stalled backend must not be mistaken for its silence,
// nor leave an overdue timer for the loop to spin on.
func TestAResetOvertakesTheReplyTimeout(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.BackendReply, g.config.Timeouts.HalfClose = 3*time.Second, time.Second
		h := g.serve()
		peer := g.greet(meshName)
		h.acceptHello(meshName)
		justBefore := time.After(g.config.Timeouts.BackendReply - brief)
		fill(t, peer)
		<-justBefore
		reset(peer)
		g.waitConnections(0)
	})
}

func TestABackendThatClosesWithoutAWordIsNotSilent(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.BackendReply, g.config.Timeouts.HalfClose = 3*time.Second, 3*time.Second+brief
		h := g.serve()
		peer := g.greet(meshName)
		h.acceptHello(meshName).Close()
		expectEOF(t, peer)
		g.waitConnections(0)
		g.closed(proxy.ReasonBackendClosed)
	})
}

func TestAnEarlyHangUpIsBlamedHoweverLongThePeerLingers(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		began := time.Now()
		peer, backend := g.link(meshName, g.serve())
		backend.Close()
		expectEOF(t, peer)
		if time.Since(began) > time.Second {
			t.Skip("the machine was too slow for the hang-up to be early")
		}
		time.Sleep(2500 * time.Millisecond)
		peer.Close()
		g.closed(proxy.ReasonBackendClosed).expect(t, "cause", string(proxy.CauseBackendHungUpEarly))
	})
}
