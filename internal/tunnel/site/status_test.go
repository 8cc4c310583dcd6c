package site

import (
	"testing"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

func TestAGatewayWithAnIdleTunnelHasAnswered(t *testing.T) {
	site := newRig(t).startSite(carrier.QUIC).waitUp()
	if gateway := site.Stats().Routes[0].Backends[0]; !gateway.Up || gateway.LastAnswered.IsZero() {
		t.Errorf("status has %+v", gateway)
	}
}

func TestEachRefusalHasAFix(t *testing.T) {
	for _, reason := range refusals {
		if nodes.FixForRefusal(reason) == "" {
			t.Errorf("%s has none", reason)
		}
	}
}
