package site

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Check is the outcome of opening one carrier to one gateway.
type Check struct {
	Gateway, Carrier string
	Took             time.Duration
	// Err is nil if the carrier opened.
	Err error
	// Connected says that the TCP port is open, so that it was the handshake which failed.
	Connected bool
}

// CheckCarriers opens each carrier as a site with these options would, and closes
// it again. They go one at a time, so that a running site with the same certificate
// keeps its own. Listening, if valid, is where that site takes its peers.
func CheckCarriers(ctx context.Context, options Options, listening netip.AddrPort) ([]Check, error) {
	log := slog.New(slog.DiscardHandler)
	store, engine := certs.NewStore(log), pump.NewPortable(resource.NewBudget(0))
	defer store.Close()
	defer engine.Close()
	u, err := newUplink(options, store, log)
	if err != nil {
		return nil, err
	}
	u.wrap = engine.Wrap
	u.setListening(listening, log)
	return u.checkAll(ctx), nil
}

// Validate finds the mistakes that would keep a site from starting, but binds and dials nothing.
func Validate(options Options, log *slog.Logger) error {
	store := certs.NewStore(log)
	defer store.Close()
	if _, err := newUplink(options, store, log); err != nil {
		return err
	}
	return (&Site{options: options}).Config().Validate()
}

func (u *uplink) checkAll(ctx context.Context) (checks []Check) {
	for i, gateway := range u.gateways {
		for _, kind := range u.kinds {
			began := time.Now()
			a := u.dialEachAddress(ctx, kind, i)
			checks = append(checks, Check{gateway.String(), kind, time.Since(began), a.err, a.connected})
		}
	}
	return checks
}

// dialEachAddress dials all of a gateway's addresses at once, closes whatever opens, and returns the attempt that got furthest.
func (u *uplink) dialEachAddress(ctx context.Context, kind carrier.Kind, gateway int) attempt {
	ctx, cancel := resource.WithTimeout(ctx, carrier.HandshakeTimeout)
	defer cancel()
	choices := 1
	if g := u.gateways[gateway]; g.proxy == nil || kind == carrier.QUIC {
		// The second choice may pass over a hosts entry. A dial reports any failure.
		first, _ := u.resolve(ctx, gateway)
		if second, _ := u.resolve(ctx, gateway+len(u.gateways)); second != first {
			choices = max(int(g.addresses.Load()), 2)
		}
	}
	attempts := make([]attempt, choices)
	var dials sync.WaitGroup
	for i := range attempts {
		dials.Go(func() {
			attempts[i] = u.dial(ctx, kind, gateway+i*len(u.gateways))
			if attempts[i].err == nil {
				attempts[i].Discard()
				cancel()
			}
		})
	}
	dials.Wait()
	return slices.MaxFunc(attempts, func(a, b attempt) int { return a.progress() - b.progress() })
}

// progress ranks attempts by how far they got.
func (a attempt) progress() int {
	switch {
	case a.err == nil:
		return 3
	case carrier.IsCertificateError(a.err), carrier.IsNoTunnel(a.err):
		return 2
	case a.connected:
		return 1
	default:
		return 0
	}
}
