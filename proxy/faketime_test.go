package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// The tests of timers run a real server with the default timeouts, on fake time.
// Its pairs have no sockets.

const (
	fakeHost    = "mesh.example.com"
	fakeBackend = "192.0.2.1:27199"
)

var fakeHello = clienthello.For(&tls.Config{ServerName: fakeHost})

type fakeServer struct {
	*Server
	t      *testing.T
	config Config
	// dark holds the addresses that answer no dial.
	dark sync.Map
	// ends holds the event of each connection that has ended, by ID.
	ends sync.Map
}

func onFakeTime(t *testing.T, options Options, test func(*testing.T, *fakeServer)) {
	synctest.Test(t, func(t *testing.T) {
		options.Portable = true
		server, err := New(options)
		must.Succeed(t, err)
		defer server.Close()
		s := &fakeServer{Server: server, t: t, config: Config{Timeouts: DefaultTimeouts()}}
		server.backends.Dial = func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
			if s.isDark(addr) {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			conn, _ := net.Pipe()
			return conn, nil
		}
		server.record.Observe(func(event Event) {
			s.ends.Store(event.Conn.ID, event)
		})
		s.apply(Route{Host: fakeHost, Backends: []string{fakeBackend}})
		server.Start()
		test(t, s)
	})
}

func (s *fakeServer) isDark(addr netip.AddrPort) bool {
	_, dark := s.dark.Load(addr.String())
	return dark
}

func (s *fakeServer) apply(routes ...Route) {
	s.t.Helper()
	s.config.Routes = routes
	must.Succeed(s.t, s.Apply(s.config))
	synctest.Wait()
}

// shutDown returns a channel that closes when Shutdown has returned.
func (s *fakeServer) shutDown() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.Shutdown(context.Background()) // It has no error without a context that ends.
	}()
	synctest.Wait()
	return done
}

// fakePair has the methods that a connection which opens and closes calls.
type fakePair struct {
	pump.Pair
	server *fakeServer
	conn   *connection

	turn     sync.Mutex
	deadline *time.Timer
	closed   bool
}

// connect brings a peer as far as it gets without waiting.
func (s *fakeServer) connect() *fakePair {
	p := &fakePair{server: s}
	p.conn = s.newConnection(p, s.lastID.Add(1), netip.MustParseAddrPort("198.51.100.9:4000"), time.Now())
	p.onTurn(func() {
		p.conn.begin()
		p.conn.Received(clienthello.For(&tls.Config{ServerName: fakeHost})) // A repeat would pass for a loop.
	})
	synctest.Wait()
	return p
}

func (p *fakePair) onTurn(task func()) {
	p.turn.Lock()
	defer p.turn.Unlock()
	if !p.closed {
		task()
	}
}

func (p *fakePair) SetDeadline(in time.Duration) {
	if p.deadline != nil {
		p.deadline.Stop()
	}
	if p.conn.stage != stageOpen { // An open one's backend answers at once.
		p.deadline = time.AfterFunc(in, func() { p.onTurn(p.conn.Expired) })
	}
}

func (p *fakePair) Dial(addr netip.AddrPort) error {
	if !p.server.isDark(addr) {
		p.Do(func() { p.conn.Dialed(addr, nil) })
	}
	return nil
}

func (p *fakePair) Do(task func())             { go p.onTurn(task) }
func (p *fakePair) Close([]byte)               { p.closed = true }
func (*fakePair) LocalAddr() netip.AddrPort    { return netip.AddrPort{} }
func (*fakePair) Discard(int) []byte           { return fakeHello }
func (*fakePair) SetCongestion(string) bool    { return false }
func (*fakePair) SetPrompt(bool)               {}
func (*fakePair) Pause()                       {}
func (*fakePair) CancelDial()                  {}
func (*fakePair) Forward([]byte)               {}
func (*fakePair) Abort() uint64                { return 0 }
func (*fakePair) Sample(pump.Side) pump.Sample { return pump.Sample{} }

func (p *fakePair) count(up, down uint64) {
	p.conn.tally[pump.Peer].Add(up)
	p.conn.tally[pump.Backend].Add(down)
}

// repeat counts some bytes now, and again in each period.
func (p *fakePair) repeat(period time.Duration, up, down uint64) {
	p.count(up, down)
	go resource.EveryByTicker(p.server.ctx, period, func(time.Time) { p.count(up, down) })
}

// upload counts a job's handshake now, and then its payload at 256 kbit/s.
func (p *fakePair) upload(length time.Duration) {
	p.count(5500, 6000)
	go func() {
		// The job then runs for a while, and is asked for its status.
		for end := time.Now().Add(length); time.Since(end) < 5*time.Second; {
			select {
			case now := <-time.After(100 * time.Millisecond):
				if now.After(end) {
					p.count(25, 20)
				} else {
					p.count(210, 3200)
				}
			case <-p.server.ctx.Done():
				return
			}
		}
	}()
}

// expectEnd waits for the connection's end, which must come within a span from began.
func (p *fakePair) expectEnd(reason Reason, began time.Time, earliest, latest time.Duration) Event {
	t := p.server.t
	t.Helper()
	time.Sleep(time.Until(began.Add(latest)))
	synctest.Wait()
	ended, _ := p.server.ends.Load(p.conn.id)
	event, ok := ended.(Event)
	if took := event.Time.Sub(began); !ok || event.Reason != reason || took < earliest || took > latest {
		t.Fatalf("connection %d ended (%t) as %q after %s, want %q from %s to %s", p.conn.id, ok, event.Reason, took, reason, earliest, latest)
	}
	return event
}

func (p *fakePair) expectState(state string, after time.Duration) {
	p.server.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if got := p.conn.info().State; got != state {
		p.server.t.Fatalf("connection %d is %s, want %s", p.conn.id, got, state)
	}
}
