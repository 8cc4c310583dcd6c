package proxy_test

import (
	"context"
	"io"
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// The namespace gives the test a process of its own to stop.
func TestAHandlerReadsWhatCameWhileTheProcessWasStopped(t *testing.T) {
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	g, h, waiting := newGateway(t, proxy.Options{}), newHop(t), make(chan struct{}, 2)
	readByte := func(conn net.Conn) error {
		waiting <- struct{}{}
		_, err := conn.Read(make([]byte, 1))
		time.Sleep(20 * time.Millisecond) // The rest of a handshake, which an overdue timer would beat.
		return err
	}
	outcome := func(ctx context.Context, err error) error {
		if err == nil && ctx.Err() == nil {
			return &proxy.CloseError{Reason: proxy.ReasonDisconnected}
		}
		return err
	}
	g.config.Timeouts.Hello, g.config.Timeouts.BackendReply = 3*time.Second, 3*time.Second
	g.apply(
		handledRoute(handlerFunc(func(ctx context.Context, conn *proxy.Conn) error {
			_, err := conn.DialBackend(ctx, func(_ context.Context, backend net.Conn, _ string) error { return readByte(backend) })
			return outcome(ctx, err)
		}), h.addr),
		proxy.Route{Host: "slow", Handler: handlerFunc(func(ctx context.Context, conn *proxy.Conn) error {
			_, _ = io.ReadFull(conn, make([]byte, len(hello("slow"))))
			return outcome(ctx, readByte(conn))
		})})
	g.Start()
	g.greet(meshName)
	freezer := exec.Command("sh", "-c", "kill -STOP $PPID; sleep 0.2; printf x >&3; printf x >&4; sleep 4; kill -CONT $PPID")
	for _, conn := range []*net.TCPConn{h.accept(), g.greet("slow")} {
		file, err := conn.File()
		must.Succeed(t, err)
		defer file.Close()
		freezer.ExtraFiles = append(freezer.ExtraFiles, file)
		<-waiting
	}
	must.Succeed(t, freezer.Run())
	g.waitConnections(0)
	if passed := g.log.find("connection closed", "reason", string(proxy.ReasonDisconnected)); len(passed) != 2 {
		t.Errorf("the log has %v", g.log.find("connection closed", "", ""))
	}
}

// writesAndWaits fills the kernel's queue toward the peer, and then stays, whatever it is told.
func writesAndWaits(written chan<- int) handlerFunc {
	return func(ctx context.Context, conn *proxy.Conn) error {
		backend, err := conn.DialBackend(ctx, nil)
		if err != nil {
			return err
		}
		total := 0
		for data := make([]byte, 64<<20); total == 0; {
			_ = conn.SetWriteDeadline(time.Now().Add(brief))
			total, _ = conn.Write(data)
		}
		written <- total
		_, _ = backend.Read(make([]byte, 1))
		return nil
	}
}

func TestAHandledReaderThatTakesBytesFromTheKernelIsNotIdle(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		const idle = 2 * time.Second
		written := make(chan int, 1)
		g.config.Timeouts.Idle = idle
		g.apply(handledRoute(writesAndWaits(written), newHop(t).addr))
		peer := g.greet(meshName)
		total := int64(<-written)
		for range 30 {
			time.Sleep(idle / 20)
			if _, err := io.CopyN(io.Discard, peer, total/40); err != nil || len(g.Connections()) == 0 {
				t.Fatalf("it was closed while it read (%v)", err)
			}
		}
		if _, err := io.CopyN(io.Discard, peer, total-total/40*30); err != nil {
			t.Fatal(err)
		}
		if line := g.closed(proxy.ReasonIdle); line["bytes_dropped"] != "" {
			t.Errorf("the line is %v", line)
		}
	})
}

func TestAHandledReaderThatIsCutShortGetsAReset(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		written := make(chan int, 1)
		g.config.Timeouts.Idle = time.Second
		g.apply(handledRoute(writesAndWaits(written), newHop(t).addr))
		peer := g.greet(meshName)
		if line := g.closed(proxy.ReasonIdle); line["bytes_dropped"] == "" {
			t.Errorf("the line is %v", line)
		}
		expectReset(t, peer)
	})
}
