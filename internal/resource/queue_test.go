package resource

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var someone = netip.MustParseAddr("192.0.2.1")

func oneAtATime() *Queue { return newQueue(2, Limits{}, nil) }

func (q *Queue) mustAccept(t *testing.T) *Handshake {
	h, err := q.Accept(t.Context(), someone)
	must.Succeed(t, err)
	return h
}

func (q *Queue) mustBeEmpty(t *testing.T) {
	if q.tunnels+len(q.tunnelsBySource)+q.slots+q.underWay+q.waiting+len(q.sources)+q.rotation.Len()+q.resuming.Len()+q.silent.Len() != 0 {
		t.Errorf("the queue still holds something: %+v", q)
	}
}

func TestSourcesRotateAfterThoseUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := oneAtATime()
		first := q.mustAccept(t)
		var order []string
		for _, from := range []string{"2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.7", "dial"} {
			go func() {
				begin := q.Dial
				if from != "dial" {
					begin = func(ctx context.Context) (*Handshake, error) { return q.Accept(ctx, netip.MustParseAddr(from)) }
				}
				if h, err := begin(t.Context()); err == nil {
					order = append(order, from)
					h.End()
				}
			}()
			synctest.Wait()
		}
		first.End()
		synctest.Wait()
		if want := []string{"dial", "2001:db8::1", "192.0.2.7", "2001:db8::2", "2001:db8::3"}; !slices.Equal(order, want) {
			t.Errorf("the order was %v", order)
		}
		q.mustBeEmpty(t)
	})
}

func TestSilentPeersHoldNoSlotAndGiveUpTheirRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(2, Limits{Memory: 1}, nil)
		began, results := time.Now(), make(chan error, minUnderWay)
		for range minUnderWay {
			h := q.mustAccept(t)
			near, far := net.Pipe()
			defer far.Close()
			go func() {
				results <- h.Run(near, func(conn net.Conn) error { _, err := conn.Read(make([]byte, 1)); return err })
			}()
		}
		if waited := time.Since(began); waited != 0 {
			t.Errorf("silent peers delayed others by %v", waited)
		}
		q.mustAccept(t).End()
		synctest.Wait()
		if waited := time.Since(began); waited != evictAfter || len(results) != 1 || !errors.Is(<-results, ErrEvicted) {
			t.Errorf("after %v, %d more have ended", waited, len(results))
		}
	})
}

func TestWorkIsPacedWithinAQuota(t *testing.T) {
	const quota, signature, count = 0.25, 7 * time.Millisecond, 200
	for _, traffic := range []float64{0, 0.05, quota} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			var work atomic.Int64
			q := newQueue(8, Limits{CPU: quota}, func() time.Duration {
				return time.Duration(work.Load()) + time.Duration(traffic*float64(time.Since(began)))
			})
			periods := map[time.Duration]time.Duration{}
			var peers sync.WaitGroup
			for range count {
				peers.Go(func() {
					defer q.mustAccept(t).End()
					time.Sleep(signature)
					work.Add(int64(signature))
					periods[time.Since(began).Truncate(100*time.Millisecond)] += signature
				})
			}
			peers.Wait()
			for period, used := range periods {
				if used.Seconds()*10 > quota {
					t.Errorf("%v used in the period from %v", used, period)
				}
			}
			share := (count * signature).Seconds() / time.Since(began).Seconds()
			if want := max(quota*quotaShare-traffic, quota*quotaShare/maxCharge); share < 0.95*want || share > 1.05*want {
				t.Errorf("beside traffic of %v cores, handshakes had %v, not %v", traffic, share, want)
			}
		})
	}
}

type observer struct {
	queued, resumed int
	gone            error
}

func (o *observer) Queued()        { o.queued++ }
func (o *observer) Resumed() error { o.resumed++; return o.gone }

func TestPeersThatLeaveOrOverflowGetNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := oneAtATime()
		first := q.mustAccept(t)
		left := &observer{gone: io.EOF}
		ctx, cancel := context.WithCancel(t.Context())
		for i := range maxWaiting {
			ctx, want := ctx, context.Canceled
			if i == 0 {
				ctx, want = Observe(t.Context(), left), io.EOF
			}
			go func() {
				if _, err := q.Accept(ctx, someone); !errors.Is(err, want) {
					t.Errorf("got %v, want %v", err, want)
				}
			}()
		}
		synctest.Wait()
		if _, err := q.Accept(ctx, someone); !errors.Is(err, ErrFull) {
			t.Errorf("past the bound: %v", err)
		}
		cancel()
		synctest.Wait()
		first.End()
		synctest.Wait()
		if left.queued != 1 || left.resumed != 1 {
			t.Errorf("the observer heard %+v", left)
		}
		q.mustBeEmpty(t)
	})
}

func TestBothEndsOfTLSCanShareOneSlot(t *testing.T) {
	ca, err := pki.NewCA("mesh")
	must.Succeed(t, err)
	leaf, err := ca.Issue(pki.Request{Hosts: []string{"hop"}})
	must.Succeed(t, err)
	for _, asQUIC := range []bool{false, true} {
		q := oneAtATime()
		near, far := net.Pipe()
		config := leaf.ServerConfig()
		config.SessionTicketsDisabled = true
		served := make(chan error, 1)
		go func() {
			if !asQUIC {
				served <- q.mustAccept(t).Run(far, func(conn net.Conn) error { return tls.Server(conn, config).Handshake() })
				return
			}
			h := must.Get(q.AdmitTunnel(t.Context(), someone))
			err := tls.Server(far, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
				var err error
				config.Certificates[0], err = h.WaitQUIC(&config.Certificates[0])
				return config, err
			}}).Handshake()
			h.End()
			served <- err
		}()
		h, err := q.Dial(t.Context())
		must.Succeed(t, err)
		must.Succeed(t, h.Run(near, func(conn net.Conn) error { return tls.Client(conn, leaf.ClientConfig("hop")).Handshake() }))
		must.Succeed(t, <-served)
		q.mustBeEmpty(t)
	}
}

func TestTunnelsAreBoundedForEachSourceAndInAll(t *testing.T) {
	q := oneAtATime()
	admit := func(last byte) (*Handshake, error) {
		return q.AdmitTunnel(t.Context(), netip.AddrFrom4([4]byte{127, 0, 0, last}))
	}
	var last *Handshake
	for source := range byte(maxTunnels / maxTunnelsPerSource) {
		for range maxTunnelsPerSource {
			last = must.Get(admit(source))
		}
		if _, err := admit(source); !errors.Is(err, ErrFull) {
			t.Fatal("one source passed its limit")
		}
	}
	if _, err := admit(200); !errors.Is(err, ErrFull) {
		t.Fatal("the queue passed its limit")
	}
	last.End()
	last.End()
	if _, err := admit(200); err != nil || q.Tunnels() != maxTunnels {
		t.Errorf("after one left: %v, with %d in the queue", err, q.Tunnels())
	}
}

// These sites dial twice a second until one dial is answered, and never say that they have given one up.
func TestSitesThatKeepRediallingAllGetIn(t *testing.T) {
	const sites, signature, patience = 40, 12 * time.Millisecond, 5 * time.Second
	for name, sources := range map[string]int{"behind one address": 1, "each with its own": sites} {
		synctest.Test(t, func(t *testing.T) {
			var work, in atomic.Int64
			q := newQueue(2, Limits{CPU: 0.1}, func() time.Duration { return time.Duration(work.Load()) })
			dial := func(from netip.Addr) bool {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				h, err := q.AdmitTunnel(ctx, from)
				if err != nil {
					return false
				}
				defer h.End()
				if h.Wait() != nil {
					return false
				}
				time.Sleep(signature)
				work.Add(int64(signature))
				deadline, _ := ctx.Deadline()
				return time.Until(deadline) > patience/10 // The answer has yet to travel.
			}
			var dials sync.WaitGroup
			began := time.Now()
			for site := range sites {
				dials.Go(func() {
					var answered atomic.Bool
					for !answered.Load() && time.Since(began) < 11*time.Second {
						dials.Go(func() {
							if dial(netip.AddrFrom4([4]byte{192, 0, 2, byte(site % sources)})) {
								answered.Store(true)
							}
						})
						time.Sleep(time.Second / 2)
					}
					if answered.Load() {
						in.Add(1)
					}
				})
			}
			dials.Wait()
			if in.Load() != sites {
				t.Errorf("%s, %d of %d sites got in", name, in.Load(), sites)
			}
			q.mustBeEmpty(t)
		})
	}
}

func TestInputIsBounded(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	go func() { _, _ = far.Write(make([]byte, 4*maxInput)) }()
	err := oneAtATime().mustAccept(t).Run(near, func(conn net.Conn) error { _, err := io.Copy(io.Discard, conn); return err })
	if !errors.Is(err, errTooLarge) {
		t.Errorf("got %v", err)
	}
}
