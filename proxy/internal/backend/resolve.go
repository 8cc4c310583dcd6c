package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
)

// addressLifetime lets a burst of arrivals share one DNS answer.
const addressLifetime = 500 * time.Millisecond

// lookup is one DNS look-up, which all who need it share. It runs for as long
// as resolv.conf allows, whoever gives up on it: cut short, it would never get
// past a silent nameserver to the next one.
type lookup struct {
	began time.Time
	done  chan struct{}
	// These may be read once done is closed.
	addrs []netip.AddrPort
	err   error
}

// Addrs returns the addresses to try in order, or nil if they need resolving.
func (b *Backend) Addrs() []netip.AddrPort {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.named && time.Since(b.resolvedAt) > addressLifetime {
		return nil
	}
	return b.addrs
}

// Resolve is Addrs, but waits for DNS when it has to. If DNS is slow, it
// returns the last answer, and the look-up goes on for the next caller.
func (b *Backend) Resolve(ctx context.Context) ([]netip.AddrPort, error) {
	if addrs := b.Addrs(); addrs != nil {
		return addrs, nil
	}
	b.mu.Lock()
	if b.lookup == nil {
		b.lookup = &lookup{began: time.Now(), done: make(chan struct{})}
		go b.resolve(b.lookup)
	}
	current, stale, slow := b.lookup, b.addrs, b.slowDNS
	b.mu.Unlock()

	var tooSlow <-chan time.Time
	if stale != nil {
		if slow {
			return stale, nil
		}
		tooSlow = time.After(b.pool.lookupWait() - time.Since(current.began))
	}
	select {
	case <-current.done:
		return current.addrs, current.err
	case <-tooSlow:
		return stale, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// lookupWait leaves half of the dial timeout for trying a stale answer.
func (p *Pool) lookupWait() time.Duration { return p.dialTimeout() / 2 }

func (b *Backend) resolve(l *lookup) {
	defer close(l.done)
	ips, err := b.queryDNS()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.lookup = nil
	b.slowDNS = time.Since(l.began) > b.pool.lookupWait()
	// An outage of DNS is no reason to think that the hop has moved.
	dns, isDNS := errors.AsType[*net.DNSError](err)
	if err != nil && b.addrs == nil || isDNS && dns.IsNotFound {
		b.addrs = nil
		l.err = err
		return
	}
	if err == nil {
		addrs := make([]netip.AddrPort, len(ips))
		for i, ip := range ips {
			addrs[i] = netip.AddrPortFrom(ip.Unmap(), b.port)
		}
		if len(b.addrs) > 0 {
			addrs = withFirst(addrs, b.addrs[0])
		}
		b.addrs = addrs
	}
	l.addrs = b.addrs
	b.resolvedAt = time.Now()
}

func (b *Backend) queryDNS() ([]netip.Addr, error) {
	p, queue := b.pool, b.pool.upLookups
	if !b.Up() {
		queue = p.downLookups
	}
	if !queue.acquire(p.ctx) {
		return nil, p.ctx.Err()
	}
	defer queue.release()
	return p.Lookup(p.ctx, "ip", b.host)
}

// withFirst keeps to the address that last worked, since DNS rotates its
// answers and two hops do not form one mesh.
func withFirst(addrs []netip.AddrPort, first netip.AddrPort) []netip.AddrPort {
	at := slices.Index(addrs, first)
	if at <= 0 {
		return addrs
	}
	return slices.Concat(addrs[at:at+1], addrs[:at], addrs[at+1:])
}
