package backend

import (
	"errors"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/handover"
)

// Export returns the state of each backend about which something is known, for a
// successor that would otherwise learn it again at its peers' expense.
func (p *Pool) Export() (states []handover.Backend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for address, b := range p.backends {
		if state := b.export(); state != (handover.Backend{Address: address}) {
			states = append(states, state)
		}
	}
	return states
}

func (b *Backend) export() handover.Backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	state := handover.Backend{Address: b.Address, DemotedFor: max(time.Until(b.demotedUntil), 0)}
	if b.named && len(b.addrs) > 0 {
		state.Preferred = b.addrs[0]
	}
	state.AnsweredUnixNano = b.answeredAt.Load()
	if unfit := b.unfit.Load(); unfit != nil {
		state.Unfit = (*unfit).Error()
	}
	if b.lastError != nil {
		state.Failure = b.lastError.Error()
	}
	return state
}

// Restore applies exported states to the backends that the pool has too.
func (p *Pool) Restore(states []handover.Backend) {
	p.mu.Lock()
	backends := p.backends
	p.mu.Unlock()
	for _, state := range states {
		if b := backends[state.Address]; b != nil {
			b.restore(state)
		}
	}
}

func (b *Backend) restore(state handover.Backend) {
	b.mu.Lock()
	b.demotedUntil = time.Now().Add(state.DemotedFor)
	if b.named && state.Preferred.IsValid() {
		b.addrs = []netip.AddrPort{state.Preferred} // Stale, so the name is still resolved first.
	}
	b.mu.Unlock()
	b.answeredAt.Store(state.AnsweredUnixNano)
	if state.Unfit != "" {
		b.unfit.Store(new(errors.New(state.Unfit)))
	}
	if state.Failure != "" {
		b.Failed(time.Now(), errors.New(state.Failure))
	}
}
