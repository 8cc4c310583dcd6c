package site

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// ownWindow is what a stream may be sent before it has been read.
const ownWindow = 16 << 10

// eachTransport runs a test over each carrier, a plain stream and the fallback, which must behave alike.
func eachTransport(t *testing.T, test func(t *testing.T, site *testSite)) {
	t.Parallel()
	for _, transport := range []string{carrier.QUIC, carrier.TLS, plain, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			test(t, r.startSite(transport))
		})
	}
}

func (s *testSite) waitIdle() {
	s.rig.t.Helper()
	testkit.Eventually(s.rig.t, "the site to let go of its peers", func() bool { return s.peers.Load() == 0 })
}

func TestBytesArriveWhole(t *testing.T) {
	r := newLoneRig(t)
	r.listenTCP()
	for _, transport := range []string{carrier.QUIC, carrier.TLS, plain, transportTCP} {
		peer, far := r.startSite(transport).connect()
		if !strings.HasSuffix(transport, far.transport) || transport != transportTCP && far.site != "exec" {
			t.Errorf("marked %q from %q", far.transport, far.site)
		}
		must.Succeed(t, exchange(peer, far, 6<<20))
	}
}

func TestHalfClosesPassThrough(t *testing.T) {
	eachTransport(t, func(t *testing.T, site *testSite) {
		peer, far := site.connect()
		for _, ends := range [][2]duplex{{peer, far}, func() [2]duplex { p, f := site.connect(); return [2]duplex{f, p} }()} {
			first, second := ends[0], ends[1]
			say(t, first, "question")
			must.Succeed(t, first.CloseWrite())
			expectEnd(t, second, "question", nil)
			answer := randomText(1 << 20)
			go func() {
				_, _ = io.WriteString(second, answer)
				second.Close()
			}()
			expectEnd(t, first, answer, nil)
		}
		site.waitIdle()
	})
}

func TestResetsPassThroughAfterTheirBytes(t *testing.T) {
	eachTransport(t, func(t *testing.T, site *testSite) {
		for i := range 20 {
			var resetting, other duplex
			if resetting, other = site.connect(); i%2 == 0 {
				resetting, other = other, resetting
			}
			say(t, resetting, "last words")
			must.Succeed(t, resetting.SetLinger(0))
			must.Succeed(t, resetting.Close())
			expectEnd(t, other, "last words", syscall.ECONNRESET)
		}
		site.waitIdle()
	})
}

func TestAnAlertReachesAPeerThatIsStillSending(t *testing.T) {
	eachTransport(t, func(t *testing.T, site *testSite) {
		alert := string(tlsutil.AlertUnrecognizedName.Record())
		for range 10 {
			peer := site.dial(hello + randomText(3*ownWindow))
			far := site.rig.accept()
			say(t, far, alert)
			must.Succeed(t, far.Close())
			expect(t, peer, alert)
			if far.link != nil { // It has sent everything, so to the link this is a half-close.
				peer.Close()
			}
		}
		site.journal.wait(t, "no route for the name")
		site.waitIdle()
	})
}

func TestASlowReaderThatStillTalksGetsEveryByte(t *testing.T) {
	eachTransport(t, func(t *testing.T, site *testSite) {
		peer, far := site.connect()
		download := randomText(3 << 20)
		go func() {
			if _, err := io.WriteString(far, download); err == nil && far.CloseWrite() == nil && far.transport != transportTCP && far.link == nil {
				far.Close() // Only a stream delivers its last bytes after this, whatever it is sent.
			}
		}()
		var got strings.Builder
		for err := error(nil); err == nil; time.Sleep(60 * time.Millisecond) {
			_, _ = peer.Write([]byte("ack")) // The far end may be gone.
			_, err = io.CopyN(&got, peer, 64<<10)
		}
		if got.String() != download {
			t.Errorf("got %d bytes of %d", got.Len(), len(download))
		}
	})
}

// flood writes until the connection fails.
func flood(t *testing.T, conn net.Conn) (written *atomic.Int64) {
	written = new(atomic.Int64)
	var writing sync.WaitGroup
	writing.Go(func() {
		for block := make([]byte, 32<<10); ; {
			n, err := conn.Write(block)
			if written.Add(int64(n)); err != nil {
				return
			}
		}
	})
	t.Cleanup(func() {
		conn.Close()
		writing.Wait()
	})
	return written
}

func TestAResetIsSeenWithoutReading(t *testing.T) {
	site := newRig(t).startSite(plain)
	// That is also how long a reset waits for a reader which takes nothing.
	site.engine.SetTimeouts(pump.Timeouts{Idle: time.Hour, HalfClose: time.Second, Unresponsive: time.Minute})
	peer, far := site.connect()
	written := flood(t, peer)
	testkit.Eventually(t, "the stream to stall", func() bool { return written.Load() > 2*ownWindow })
	stream := far.duplex.(*carrier.Stream)
	must.Succeed(t, stream.Err())
	must.Succeed(t, peer.SetLinger(0))
	must.Succeed(t, peer.Close())
	testkit.Eventually(t, "the reset", func() bool { return errors.Is(stream.Err(), syscall.ECONNRESET) })
}

func TestDeadlinesAndCloseEndAStalledWrite(t *testing.T) {
	_, far := newRig(t).startSite(plain).connect()
	must.Succeed(t, far.SetDeadline(time.Now().Add(300*time.Millisecond)))
	var err error
	for block := make([]byte, 1<<20); err == nil; {
		_, err = far.Write(block)
	}
	if _, readErr := far.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) || !errors.Is(readErr, os.ErrDeadlineExceeded) {
		t.Fatalf("Write: %v, Read: %v", err, readErr)
	}
	must.Succeed(t, far.SetDeadline(time.Time{}))
	time.AfterFunc(100*time.Millisecond, func() { far.Close() })
	if _, err := far.Write(make([]byte, 64<<20)); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("Write: %v", err)
	}
}

func TestAThousandStreamsOfWhichMostAreStalled(t *testing.T) {
	testkit.Slow(t)
	for transport, many := range map[string]int{carrier.QUIC: 300, carrier.TLS: 200, plain: 1000} {
		t.Run(transport, func(t *testing.T) { testStalledStreams(t, transport, many) })
	}
}

func testStalledStreams(t *testing.T, transport string, many int) {
	r := newLoneRig(t)
	r.listenTCP()
	site := r.startSite(transport)
	stalled := hello + randomText(ownWindow+1000)
	var fars []arrival
	for range many {
		site.dial(stalled)
		fars = append(fars, r.accept())
	}
	// These have run at full speed, so they hold all that a stream may borrow.
	for range 6 {
		peer, far := site.connect()
		flood(t, peer)
		_, err := io.CopyN(io.Discard, far, 1<<20)
		must.Succeed(t, err)
	}
	peer, far := site.connect()
	must.Succeed(t, exchange(peer, far, 1<<20))
	if got := [3]float64{r.gauge("sites"), r.gauge("connections_active"), r.gauge("streams_active")}; got != [3]float64{1, 1, float64(many + 7)} {
		t.Errorf("the gateway counts %+v", got)
	}
	for _, far := range fars {
		must.Succeed(t, far.SetDeadline(time.Now().Add(testkit.Patience)))
		expect(t, far, stalled)
	}
}

// In mid-stream, a reset follows the last bytes, so that neither reader takes them for the whole.
func TestClosingEitherEndDeliversTheLastBytes(t *testing.T) {
	r := newRig(t)
	site := r.startSite(plain)
	peer, far := site.connect()
	say(t, far, "goodbye")
	must.Succeed(t, r.gateway.Close())
	expectEnd(t, peer, "goodbye", syscall.ECONNRESET)
	if _, err := far.Read(make([]byte, 1)); !errors.As(err, new(*proxy.CloseError)) {
		t.Errorf("the proxy is told %v", err)
	}

	r.startGateway()
	peer, far = site.connect()
	must.Succeed(t, exchange(peer, far, 100))
	site.stop()
	expectEnd(t, far, "", syscall.ECONNRESET)
	expectEnd(t, peer, "", syscall.ECONNRESET)
	testkit.Eventually(t, "the gateway to drop the tunnel", func() bool { return r.gauge("connections_active") == 0 })
}
