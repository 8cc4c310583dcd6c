package backend

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// gauge remembers the most that were in use at once.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
}

func (g *gauge) most() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.peak
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func newTestPool(t *testing.T, options Options) *Pool {
	options.Awaited, options.Changed = func() bool { return true }, func(*Backend, error) {}
	options.Probes, options.Lookups = 32, 8
	pool := NewPool(options)
	t.Cleanup(pool.Close)
	return pool
}

func TestProbesKeepToTheirBudgetAndStillFindABackend(t *testing.T) {
	for roundTrip, within := range map[time.Duration]time.Duration{time.Millisecond: 3 * time.Second, time.Second: 30 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var sockets gauge
			var returned atomic.Bool
			pool := newTestPool(t, Options{Dial: func(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
				sockets.add(1)
				defer sockets.add(-1)
				wait := time.Hour
				if addr == at(77) && returned.Load() {
					wait = roundTrip
				}
				conn, _ := net.Pipe()
				return conn, sleep(ctx, wait)
			}})
			var addresses []string
			for host := range byte(120) {
				addresses = append(addresses, at(host).String())
			}
			backends := pool.Update(addresses, 5*time.Second)
			for _, b := range backends {
				b.Failed(time.Now(), errors.New("no answer"))
			}
			time.Sleep(10 * time.Second)
			returned.Store(true)
			time.Sleep(within)
			if up := backends[at(77).String()].Up(); !up || sockets.most() > 32 {
				t.Errorf("at a round trip of %s: up is %t, and %d probes ran at once", roundTrip, up, sockets.most())
			}
		})
	}
}

func TestLookupsForDeadNamesKeepToTheirBudgetAndDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups gauge
		pool := newTestPool(t, Options{Lookup: func(ctx context.Context, _, host string) ([]netip.Addr, error) {
			if host == "healthy" {
				return []netip.Addr{at(1).Addr()}, nil
			}
			lookups.add(1)
			defer lookups.add(-1)
			return nil, errors.Join(sleep(ctx, 20*time.Second), errors.New("timeout"))
		}})
		addresses := []string{"healthy:27199"}
		for i := range 120 {
			addresses = append(addresses, fmt.Sprintf("dead%d:27199", i))
		}
		backends := pool.Update(addresses, 5*time.Second)
		for _, address := range addresses[1:] {
			backends[address].Failed(time.Now(), errors.New("no answer"))
		}
		time.Sleep(time.Minute)
		began := time.Now()
		if _, err := backends[addresses[0]].Resolve(t.Context()); err != nil || time.Since(began) > 0 || lookups.most() > 8 {
			t.Errorf("the healthy name took %s (%v), and %d look-ups ran at once", time.Since(began), err, lookups.most())
		}
	})
}

func TestASlowLookupOutlivesItsCallersAndThenDelaysNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var host atomic.Int32
		host.Store(1)
		pool := newTestPool(t, Options{Lookup: func(ctx context.Context, _, _ string) ([]netip.Addr, error) {
			err := sleep(ctx, 15*time.Second) // A silent nameserver, and three search domains.
			return []netip.Addr{at(byte(host.Load())).Addr()}, err
		}})
		b := pool.Update([]string{"hop:27199"}, 5*time.Second)["hop:27199"]
		impatient, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if _, err := b.Resolve(impatient); err == nil {
			t.Fatal("it had an answer too early")
		}
		expect := func(want netip.AddrPort) {
			t.Helper()
			time.Sleep(20 * time.Second)
			began := time.Now()
			if addrs, err := b.Resolve(t.Context()); err != nil || addrs[0] != want || time.Since(began) > 0 {
				t.Fatalf("got %v (%v) after %s, want %v at once", addrs, err, time.Since(began), want)
			}
		}
		expect(at(1))
		host.Store(2)
		expect(at(2))
	})
}
