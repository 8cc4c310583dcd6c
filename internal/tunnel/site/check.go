package site

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Check is the outcome of opening one carrier to one gateway.
type Check struct {
	Gateway, Carrier string
	Took             time.Duration
	// Fault is empty if the carrier opened. Otherwise the rest may say what kind it is.
	Fault                    string
	BadCertificate, NoTunnel bool
	// Connected says that the TCP port is open, so that it was the handshake which failed.
	Connected bool
}

// CheckCarriers opens each carrier as Serve would, and closes it again. It is
// for a site that does not serve. They go one at a time, so that a running site
// with the same certificate keeps its own. Listening, if valid, is where that site takes its peers.
func (s *Site) CheckCarriers(ctx context.Context, listening netip.AddrPort) (checks []Check) {
	if listening.IsValid() {
		s.uplink.network.setListening(listening, s.log)
	}
	defer s.engine.Close()
	for gateway := range s.uplink.network.gateways {
		for _, kind := range s.uplink.kinds {
			checks = append(checks, s.uplink.check(ctx, kind, gateway))
		}
	}
	return checks
}

func (u *uplink) check(ctx context.Context, kind carrier.Kind, gateway int) Check {
	began := time.Now()
	a := u.dialEachAddress(ctx, kind, gateway)
	check := Check{Gateway: u.network.gateways[gateway].String(), Carrier: kind, Took: time.Since(began)}
	if a.err != nil {
		check.Fault, check.Connected = carrier.Describe(a.err), a.connected
		check.BadCertificate, check.NoTunnel = carrier.IsCertificateError(a.err), carrier.IsNoTunnel(a.err)
	}
	return check
}

// dialEachAddress dials all of a gateway's addresses at once, closes whatever opens, and returns the attempt that got furthest.
func (u *uplink) dialEachAddress(ctx context.Context, kind carrier.Kind, gateway int) attempt {
	ctx, cancel := resource.WithTimeout(ctx, carrier.HandshakeTimeout)
	defer cancel()
	if u.network.gateways[gateway].proxy == nil || kind == carrier.QUIC {
		_, _ = u.network.resolve(ctx, gateway) // This only counts the addresses. A dial reports any failure.
	}
	attempts := make([]attempt, max(u.network.addressCount(gateway), 1))
	var dials sync.WaitGroup
	for i := range attempts {
		dials.Go(func() {
			attempts[i] = u.dial(ctx, kind, gateway+i*len(u.network.gateways))
			if attempts[i].err == nil {
				attempts[i].tunnel.Discard()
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
