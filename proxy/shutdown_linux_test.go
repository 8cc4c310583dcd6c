package proxy_test

import (
	"context"
	"io"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// Only the queues show this transfer, as no byte moves.
func TestAStalledTransferOpensThePortAgainAndLosesNothing(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	for name, handler := range map[string]proxy.Handler{"passthrough": nil, "handled": copier(nil)} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, g *gateway) {
				h, address := newHop(t), testkit.FreeAddr(t)
				g.config.Listeners[0].Address = address
				g.config.Timeouts.Drain, g.config.Timeouts.TransferDrain = 5*time.Second, 50*time.Second
				g.apply(handledRoute(handler, h.addr))
				peer, backend := g.link(meshName, h)
				done := make(chan error, 1)
				go func() { done <- g.Shutdown(context.Background()) }()
				testkit.Eventually(t, "it to stop accepting", func() bool { return !g.Accepting() })

				sent := fill(t, backend)
				testkit.Eventually(t, "it to listen again", func() bool { return len(g.Addrs()) == 1 })
				time.Sleep(time.Second)
				otherPeer, _ := g.link(meshName, h)
				if info := g.Connections()[0]; info.Activity != "transfer" || info.Movable && handler != nil {
					t.Errorf("the link is %+v", info)
				}
				expect(t, peer, sent)
				must.Succeed(t, <-done)
				for _, end := range []io.Reader{peer, otherPeer} {
					expectEnd(t, end)
				}
				if line := g.closed(proxy.ReasonShutdown); line["detail"] != "" {
					t.Errorf("the line is %v", line)
				}
			})
		})
	}
}

func TestActivityAndTheWaitForARouteCrossAHandOff(t *testing.T) {
	g, h := startTuned(t), newHop(t)
	g.config.RoutesPending = true
	g.apply(routeTo(meshName, h.addr))
	g.link(meshName, h)
	_, busy := g.link(meshName, h)
	fill(t, busy)
	waiting := g.greet("later")
	g.waitHeld(1)

	next := g.handOff(t, nil)
	if links := next.Connections(); links[0].Activity != "idle" || links[1].Activity != "transfer" || !links[1].Movable {
		t.Errorf("the links are %+v", links)
	}
	next.apply(routeTo(meshName, h.addr), routeTo("later", h.addr))
	converse(t, waiting, h.acceptHello("later"))
}
