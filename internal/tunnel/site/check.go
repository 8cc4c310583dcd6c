package site

import (
	"context"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Check is the outcome of opening one carrier to one gateway.
type Check struct {
	Gateway, Carrier string
	Took             time.Duration
	// Fault is empty if the carrier opened. Otherwise the other two may say what kind it is.
	Fault                    string
	BadCertificate, NoTunnel bool
}

// CheckCarriers opens each carrier as Serve would, and closes it again. It is
// for a site that does not serve. They go one at a time, so that a running site
// with the same certificate keeps its own. Listening, if valid, is where that site takes its peers.
func (s *Site) CheckCarriers(ctx context.Context, listening netip.AddrPort) (checks []Check) {
	if listening.IsValid() {
		s.uplink.network.setListening(listening, s.log)
	}
	defer s.engine.Close()
	for turn, gateway := range s.uplink.network.gateways {
		for _, kind := range s.uplink.kinds {
			began := time.Now()
			a := s.uplink.dial(ctx, kind, turn)
			check := Check{Gateway: gateway.String(), Carrier: kind, Took: time.Since(began)}
			if a.err == nil {
				a.tunnel.Discard()
			} else {
				check.Fault, check.BadCertificate, check.NoTunnel = carrier.Describe(a.err), carrier.IsCertificateError(a.err), carrier.IsNoTunnel(a.err)
			}
			checks = append(checks, check)
		}
	}
	return checks
}
