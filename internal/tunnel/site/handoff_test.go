//go:build unix

package site

import (
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
)

type movable interface {
	Save() ([]byte, []syscall.Conn, func(bool), error)
	Load([]byte, []*os.File) (func(bool), error)
}

// move does what an upgrade does, within one process.
func move(t *testing.T, from, to movable, committed bool) {
	t.Helper()
	data, sockets, saved, err := from.Save()
	must.Succeed(t, err)
	defer saved(committed) // Even after a failure, or nothing could close.
	files := make([]*os.File, len(sockets))
	for i, socket := range sockets {
		must.Succeed(t, must.Get(socket.SyscallConn()).Control(func(fd uintptr) {
			files[i] = os.NewFile(uintptr(must.Get(syscall.Dup(int(fd)))), "moved")
		}))
	}
	loaded, err := to.Load(data, files)
	must.Succeed(t, err)
	loaded(committed)
}

func TestLinksCrossUpgradesOfBothEnds(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{carrier.QUIC, carrier.TLS} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			site := r.startSite(transport)
			peer, far := site.connect()
			halfPeer, halfFar := site.connect()
			stalled := randomText(8 << 20)
			go func() {
				if _, err := io.WriteString(halfFar, stalled); err == nil {
					_ = halfFar.CloseWrite() // The reader misses the end if this fails.
				}
			}()
			for _, committed := range []bool{false, true, true} {
				during(t, peer, far, func() {
					next := r.newSite(transport, r.ca.Node("exec")).configure()
					if move(t, site, next, committed); committed {
						site.stop()
						site = next.start()
					}
				})
				done := make(chan error)
				go func() { done <- exchange(peer, far, 512<<10) }()
				old := r.gateway
				r.startGateway(func(g *gateway.Gateway) { move(t, old, g, true) })
				must.Succeed(t, errors.Join(old.Close(), <-done, exchange(peer, far, 100)))
				far.link = r.gateway.Find(far.link.Key())
			}
			must.Succeed(t, halfPeer.SetDeadline(time.Now().Add(testkit.Patience)))
			expectEnd(t, halfPeer, stalled, nil)
			if c := site.first(); c.conn.Info().ID != 1 || c.link.Status().Written < 6*512<<10 || c.link.Status().Resumes < 6 {
				t.Errorf("link %d has %+v", c.conn.Info().ID, c.link.Status())
			}
			if totals := site.Stats().Routes[0]; totals.BytesToBackend < 5*512<<10 || totals.BytesToPeer < 8<<20+5*512<<10 {
				t.Errorf("the totals are %+v", totals)
			}
		})
	}
}

func TestASiteServesOnWhenItIsUpgradedIntoPassthrough(t *testing.T) {
	t.Parallel()
	for name, certified := range map[string]bool{"with its certificates": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			site := r.startSite(carrier.TLS)
			peer, far := site.connect()
			next := r.newSite(transportTCP, r.ca.Node("exec"), func(o *Options) {
				if !certified {
					o.Cert = ""
				}
			}).configure()
			move(t, site, next, true)
			site.stop()
			listed := next.start().server.Connections()
			if certified {
				must.Succeed(t, exchange(peer, far, 1000))
				if len(listed) != 1 || listed[0].Site != "exec" {
					t.Errorf("status has %+v", listed)
				}
			} else {
				expectEnd(t, peer, "", syscall.ECONNRESET)
				next.journal.wait(t, "no carrier can resume it")
			}
			peer, far = next.connect()
			must.Succeed(t, exchange(peer, far, 1000))
			if far.transport != transportTCP {
				t.Errorf("a new peer came over %s", far.transport)
			}
		})
	}
}

// The reset reaches the site at every stage of the freeze in turn, from either side.
func TestAResetAmidAHandOffStaysAReset(t *testing.T) {
	r := newLoneRig(t)
	r.listenTCP()
	site := r.startSite(carrier.TLS)
	for round := range 12 {
		var victims, witnesses []duplex
		for i := range 16 {
			peer, far := site.connect()
			ends := []duplex{peer, far}
			victims, witnesses = append(victims, ends[i%2]), append(witnesses, ends[1-i%2])
		}
		reset := make(chan struct{})
		go func() {
			defer close(reset)
			for _, victim := range victims {
				_ = victim.SetLinger(0) // The witness would see a clean end.
				victim.Close()
				time.Sleep(2 * time.Millisecond)
			}
		}()
		next := r.newSite(carrier.TLS, r.ca.Node("exec")).configure()
		time.Sleep(time.Duration(round) * 6 * time.Millisecond)
		move(t, slowly{site}, next, true)
		site.stop()
		site = next.start()
		<-reset
		for _, witness := range witnesses {
			expectEnd(t, witness, "", syscall.ECONNRESET)
		}
	}
}

// slowly stays frozen for as long as a process on busy cores does.
type slowly struct{ movable }

func (s slowly) Save() ([]byte, []syscall.Conn, func(bool), error) {
	defer time.Sleep(100 * time.Millisecond)
	return s.movable.Save()
}
