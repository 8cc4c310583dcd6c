package relay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gorilla/websocket"
	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// chatter sends a few bytes now and then, as a node does, until stop is called.
func chatter(link *testkit.Link) (stop func()) {
	var talking sync.WaitGroup
	done := make(chan struct{})
	talking.Go(func() {
		for link.Send([]byte("\x00chatter")) == nil {
			select {
			case <-done:
				return
			case <-time.After(30 * time.Millisecond):
			}
		}
	})
	return func() { close(done); talking.Wait() }
}

// takeAll reads until the link ends, with a pause after each message.
func takeAll(link *testkit.Link, want []byte, pause time.Duration) (count int, end error) {
	if link.WS != nil {
		link.WS.SetCloseHandler(func(int, string) error { return nil })
	}
	for ; ; count++ {
		got, err := link.Receive()
		if err != nil {
			return count, err
		}
		if !bytes.Equal(got, want) {
			return count, fmt.Errorf("message %d is damaged", count)
		}
		time.Sleep(pause)
	}
}

// endsCleanly reports whether the socket ends in a FIN, after any close frame.
func endsCleanly(link *testkit.Link, end error) bool {
	if closed, ok := errors.AsType[*websocket.CloseError](end); ok && closed.Code != websocket.CloseAbnormalClosure {
		_, err := io.Copy(io.Discard, link.Conn)
		return err == nil
	}
	return !errors.Is(end, syscall.ECONNRESET)
}

func TestNoStreamLosesBytesSilently(t *testing.T) {
	const closes, halfCloses, resets, isDisconnected, kinds = 0, 1, 2, 3, 4
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		g.timeouts.HalfClose = testkit.Patience
		g.apply()
		var links sync.WaitGroup
		for seed := range 6 * kinds {
			random, node := rand.New(rand.NewPCG(uint64(seed), 1)), fmt.Sprint("exec-", seed)
			sender, reader := g.link(g.peer(node))
			s, kind := g.sessionOf(node), seed%kinds
			if seed/kinds%2 == 1 {
				sender, reader = reader, sender
			}
			payload, count := testkit.DataMessage(1+random.IntN(40_000)), 1+random.IntN(40)
			pause := time.Duration(random.IntN(30)) * time.Millisecond
			// A write would collect the reset that the reader is to meet.
			talks := kind < resets && random.IntN(2) == 0
			links.Go(func() {
				for range count {
					if err := sender.Send(payload); err != nil {
						t.Errorf("seed %d: %v", seed, err)
					}
				}
				switch socket := socketOf(sender); kind {
				case resets:
					_, _ = socket.SetLinger(0), socket.Close()
				case isDisconnected:
					awaitAcknowledged(socket) // The relay cannot miss what it has not been sent.
					g.server.Disconnect(s.conn.Info().ID)
				case halfCloses:
					_ = socket.CloseWrite()
				default:
					_ = socket.CloseWrite() // The chatter that it has not read turns Close into a reset.
					awaitAcknowledged(socket)
					socket.Close()
				}
			})
			links.Go(func() {
				defer reader.Close()
				if talks {
					defer chatter(reader)()
				}
				got, end := takeAll(reader, payload, pause)
				whole, clean := got == count, talks || endsCleanly(reader, end)
				if kind < resets && (!whole || !clean) || kind == resets && clean || !whole && clean {
					t.Errorf("seed %d: %d of %d messages came, and then %v (clean: %t)", seed, got, count, end, clean)
				}
			})
		}
		links.Wait()
	})
}

func awaitAcknowledged(socket syscall.Conn) {
	raw, _ := socket.SyscallConn()
	for left, began := 1, time.Now(); left > 0 && time.Since(began) < testkit.Patience; time.Sleep(time.Millisecond) {
		_ = raw.Control(func(fd uintptr) { left, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	}
}

// eachDirection runs a test on two links, one sending toward the hop and one toward the peer.
func eachDirection(t *testing.T, test func(t *testing.T, g *gateway, sender, reader *testkit.Link, frame func([]byte) []byte)) {
	t.Parallel()
	for _, from := range []string{"peer", "hop"} {
		t.Run("from the "+from, func(t *testing.T) {
			t.Parallel()
			g := startGateway(t, "wss", manual)
			g.timeouts.HalfClose = time.Second
			g.apply()
			atPeer, atHop := g.link(g.peer("exec"))
			if from == "peer" {
				test(t, g, atPeer, atHop, func(p []byte) []byte { return clientFrame(ws.OpBinary, true, string(p)) })
			} else {
				test(t, g, atHop, atPeer, func(p []byte) []byte { return ws.MustCompileFrame(ws.NewBinaryFrame(p)) })
			}
		})
	}
}

func TestReaderThatTakesBytesOutlastsEveryTimer(t *testing.T) {
	eachDirection(t, func(t *testing.T, _ *gateway, sender, reader *testkit.Link, _ func([]byte) []byte) {
		const count = 100
		payload := testkit.DataMessage(16_000)
		go func() {
			for range count {
				_ = sender.Send(payload) // The reader counts them.
			}
			_ = sender.WS.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(4000, ""))
		}()
		defer chatter(reader)()
		if got, end := takeAll(reader, payload, (minStallTime+answerTime)/count); got != count || !websocket.IsCloseError(end, 4000) {
			t.Errorf("%d messages came, and then %v", got, end)
		}
	})
}

func TestDroppedBytesAreCountedAndEndInAReset(t *testing.T) {
	payload := testkit.DataMessage(16_000)
	for name, cut := range map[string]func(*testing.T, *gateway, *testkit.Link, []byte){
		"disconnected": func(t *testing.T, g *gateway, sender *testkit.Link, frame []byte) {
			flood(t, sender, frame)
			g.server.Disconnect(g.server.Connections()[0].ID)
		},
		"closed in mid-message": func(t *testing.T, _ *gateway, sender *testkit.Link, frame []byte) {
			_, err := sender.Conn.Write(frame[:len(frame)/2])
			must.Succeed(t, errors.Join(err, sender.Close()))
		},
		"closed toward a reader that takes nothing": func(t *testing.T, g *gateway, sender *testkit.Link, frame []byte) {
			s := g.sessionOf("exec")
			testkit.Eventually(t, "a backlog", func() bool {
				_, err := sender.Conn.Write(frame)
				must.Succeed(t, err)
				time.Sleep(10 * time.Millisecond)
				return s.peer.progress().Unsent+s.hop.progress().Unsent > 0
			})
			_, _ = sender.Conn.Write(frame)
			must.Succeed(t, sender.Close())
			s.startClosing() // as a write to the sender would, if the relay is too full to read as far as the close
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachDirection(t, func(t *testing.T, g *gateway, sender, reader *testkit.Link, frame func([]byte) []byte) {
				cut(t, g, sender, frame(payload))
				testkit.Eventually(t, "the log to count the loss", func() bool { return g.log.dropped.Load() >= int64(len(payload)/4) })
				if _, end := takeAll(reader, payload, 0); !errors.Is(end, syscall.ECONNRESET) {
					t.Errorf("the stream ended with %v", end)
				}
			})
		})
	}
}

func TestCloneIsRefusedWhileTheOlderLinkIsFull(t *testing.T) {
	eachDirection(t, func(t *testing.T, g *gateway, sender, reader *testkit.Link, frame func([]byte) []byte) {
		payload := testkit.DataMessage(16_000)
		flood(t, sender, frame(payload))
		if reader.Request == nil { // The peer takes its backlog, but is too slow to answer the ping.
			go func() { _, _ = io.Copy(slowly{}, reader.Conn) }()
		}
		g.expectDuplicate("exec")
		if g.sessionOf("exec").hasEnded() {
			t.Error("the older link has ended")
		}
	})
}

// slowly is a reader's pace.
type slowly struct{}

func (slowly) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * 4 * time.Microsecond)
	return len(p), nil
}
