package site

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/tlsutil"
)

// ownWindow is what a stream may be sent before it has been read.
const ownWindow = 16 << 10

// eachTransport runs a test over each carrier and the fallback, which must behave alike.
func eachTransport(t *testing.T, test func(t *testing.T, site *testSite)) {
	t.Parallel()
	for _, transport := range []string{carrier.QUIC, carrier.TLS, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			test(t, r.startSite(transport))
		})
	}
}

func (s *testSite) waitIdle() {
	s.rig.t.Helper()
	testkit.Eventually(s.rig.t, "the site to let go of its peers", func() bool { return len(s.server.Connections()) == 0 })
}

func TestBytesArriveWhole(t *testing.T) {
	r := newLoneRig(t)
	r.listenTCP()
	for _, transport := range []string{carrier.QUIC, carrier.TLS, transportTCP} {
		peer, far := r.startSite(transport).connect()
		if transport != far.transport || transport != transportTCP && far.site != "exec" {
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
			if _, err := io.WriteString(far, download); err == nil {
				_ = far.CloseWrite() // The reader misses the end if this fails.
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

func TestAThousandStreamsOfWhichMostAreStalled(t *testing.T) {
	testkit.Slow(t)
	for transport, many := range map[string]int{carrier.QUIC: 300, carrier.TLS: 200} {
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
