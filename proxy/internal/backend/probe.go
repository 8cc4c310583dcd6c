package backend

import (
	"context"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	// probeInterval applies while peers are held; otherwise only every
	// calmProbeEvery-th probe is made.
	probeInterval  = 200 * time.Millisecond
	calmProbeEvery = 4
	// maxProbeTime bounds the probes that overlap on a black-holed backend.
	maxProbeTime = 2 * time.Second
	// While slots are scarce a probe gets only shortProbeTime, so that every
	// backend's turn comes round soon. One in longProbeEvery keeps the full
	// time, or a distant backend would never be found.
	shortProbeTime = 250 * time.Millisecond
	longProbeEvery = 16
)

// startProbing begins each probe on time, even if earlier ones still wait for
// an answer, so that a black-holed backend's return is seen as quickly.
func (p *Pool) startProbing(b *Backend) context.CancelFunc {
	ctx, cancel := context.WithCancel(p.ctx)
	ticks, made := 0, 0
	onTick := func(time.Time) {
		ticks++
		if ticks%calmProbeEvery != 0 && !p.Awaited() {
			return
		}
		addrs, err := b.Resolve(ctx)
		if err != nil || !p.probes.acquire(ctx) {
			return
		}
		limit := maxProbeTime
		made++
		if p.probes.scarce() && made%longProbeEvery != 0 {
			limit = shortProbeTime
		}
		p.running.Go(func() {
			defer p.probes.release()
			p.probe(ctx, b, addrs, min(limit, p.dialTimeout()))
		})
	}
	p.running.Go(func() { resource.EveryByTicker(ctx, probeInterval, onTick) })
	return cancel
}

func (p *Pool) probe(ctx context.Context, b *Backend, addrs []netip.AddrPort, limit time.Duration) {
	for _, addr := range addrs {
		dialCtx, cancel := context.WithTimeout(ctx, limit)
		conn, err := p.Dial(dialCtx, addr)
		cancel()
		if err == nil {
			conn.Close()
			b.Succeeded(addr)
			return
		}
	}
}
