package proxy_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
)

// takeEveryTurn keeps all handshakes queued until release is called.
func takeEveryTurn() (release func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 200*time.Millisecond)
	defer cancel()
	h, err := resource.Handshakes().Dial(ctx)
	if err != nil {
		return func() {}
	}
	others := takeEveryTurn()
	return func() { h.End(); others() }
}

// It is not parallel, as the process has one queue.
func TestTimeInTheHandshakeQueueIsNotThePeers(t *testing.T) {
	g, h := newGateway(t, proxy.Options{Workers: 1}), newHop(t)
	g.config.Timeouts.Hello = time.Second
	g.apply(handledRoute(handlerFunc(func(ctx context.Context, conn *proxy.Conn) error {
		queued, err := resource.Handshakes().Accept(ctx, conn.Info().Peer.Addr())
		if queued.End(); err != nil {
			return err
		}
		return copier(nil)(ctx, conn)
	}), h.addr))
	g.Start()
	release := takeEveryTurn()
	defer release()
	peer := g.greet(meshName)
	time.Sleep(3 * g.config.Timeouts.Hello / 2)
	if opening := g.Stats().Opening; opening != 1 {
		t.Fatalf("%d peers are waiting", opening)
	}
	release()
	converse(t, peer, h.acceptHello(meshName))
}

func TestACrowdReachesABackendAFewAtATime(t *testing.T) {
	t.Parallel()
	const crowd, atOnce, slow = 40, 32, 500 * time.Millisecond
	g, h := newGateway(t, proxy.Options{Workers: 1}), newHop(t)
	var started atomic.Int64
	began := time.Now()
	g.apply(handledRoute(copier(func(ctx context.Context, _ net.Conn, _ string) error {
		if started.Add(1) > atOnce && time.Since(began) < slow {
			t.Error("the whole crowd came at once")
		}
		<-ctx.Done()
		return ctx.Err()
	}), h.addr))
	g.Start()
	for range crowd {
		g.greet(meshName)
	}
	testkit.Eventually(t, "slow handshakes to stop holding up the rest", func() bool { return started.Load() == crowd })
}
