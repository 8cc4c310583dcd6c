package tunnel

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// eachTransport runs a test over the tunnel and over the fallback, which must behave alike.
func eachTransport(t *testing.T, test func(t *testing.T, site *testSite)) {
	t.Parallel()
	for _, transport := range []string{transportQUIC, transportTCP} {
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
	for _, transport := range []string{transportQUIC, transportTCP} {
		peer, far := r.startSite(transport).connect()
		if far.transport != transport || transport == transportQUIC && far.site != "exec" {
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
		alert := string(alertRecord(alertUnrecognizedName))
		for range 10 {
			peer := site.dial(hello + randomText(3*ownWindow))
			far := site.rig.accept()
			say(t, far, alert)
			must.Succeed(t, far.Close())
			expect(t, peer, alert)
		}
		site.journal.wait(t, "no route for the name")
		site.waitIdle()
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
	peer, far := newRig(t).startSite(transportQUIC).connect()
	written := flood(t, peer)
	testkit.Eventually(t, "the stream to stall", func() bool { return written.Load() > 2*ownWindow })
	stream := far.duplex.(*stream)
	must.Succeed(t, stream.Err())
	must.Succeed(t, peer.SetLinger(0))
	must.Succeed(t, peer.Close())
	testkit.Eventually(t, "the reset", func() bool { return errors.Is(stream.Err(), syscall.ECONNRESET) })
}

func TestDeadlinesAndCloseEndAStalledWrite(t *testing.T) {
	_, far := newRig(t).startSite(transportQUIC).connect()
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
	r := newLoneRig(t)
	site := r.startSite(transportQUIC)
	stalled := hello + randomText(ownWindow+1000)
	var fars []arrival
	for range 1000 {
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
	if got := r.gateway.roster.census(); got != (census{sites: 1, tunnels: 1, streams: 1007}) {
		t.Errorf("the gateway counts %+v", got)
	}
	for _, far := range fars {
		must.Succeed(t, far.SetDeadline(time.Now().Add(testkit.Patience)))
		expect(t, far, stalled)
	}
}

func TestCreditStaysWithinQUICsWindows(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var shared pool
		windows := make([]window, rapid.IntRange(1, 100).Draw(t, "streams"))
		now := time.Now()
		for i := range windows {
			w := &windows[i]
			*w = newWindow(&shared)
			for range rapid.IntRange(0, 30).Draw(t, "reads") {
				now = now.Add(rapid.SampledFrom([]time.Duration{0, 0, 0, 0, 0, 0, time.Second / 2, time.Minute}).Draw(t, "pause"))
				before := w.limit
				if w.consume(int(w.outstanding()) / rapid.IntRange(1, 5).Draw(t, "part")) {
					w.grant(now, time.Millisecond)
				}
				if w.limit < before || w.outstanding() == 0 || w.outstanding() > quicStreamWindow*3/4 {
					t.Fatalf("the limit went from %d to %d, with %d read", before, w.limit, w.read)
				}
			}
		}
		promised := uint64(maxStreamsPerSite-len(windows)) * ownWindow
		for i := range windows {
			promised += windows[i].outstanding()
			windows[i].release()
		}
		if promised > quicConnectionWindow*3/4 || shared.lent != 0 {
			t.Fatalf("%d bytes were promised, and %d are still lent", promised, shared.lent)
		}
	})
}

func TestABusyStreamBorrowsAndASlowOneGivesBack(t *testing.T) {
	var shared pool
	w, now := newWindow(&shared), time.Now()
	drain := func(pause time.Duration) {
		now = now.Add(pause)
		w.consume(int(w.outstanding()))
		w.grant(now, 50*time.Millisecond)
	}
	for range 10 {
		drain(50 * time.Millisecond)
	}
	if shared.lent != poolSize/poolShare {
		t.Errorf("a busy stream holds %d", shared.lent)
	}
	if drain(time.Minute); shared.lent != 0 {
		t.Errorf("a slow stream holds %d", shared.lent)
	}
}

func TestClosingEitherEndDeliversTheLastBytes(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC)
	peer, far := site.connect()
	say(t, far, "goodbye")
	must.Succeed(t, r.gateway.Close())
	expectEnd(t, peer, "goodbye", nil)
	if _, err := far.Read(make([]byte, 1)); !errors.As(err, new(*proxy.CloseError)) {
		t.Errorf("the proxy is told %v", err)
	}

	r.startGateway()
	peer, far = site.connect()
	must.Succeed(t, exchange(peer, far, 100))
	go site.stop()
	expectEnd(t, far, "", nil)
	expectEnd(t, peer, "", nil)
	testkit.Eventually(t, "the gateway to drop the tunnel", func() bool { return r.gateway.roster.census().tunnels == 0 })
}
