package site

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

func TestASiteBacksOffFromAGatewayThatIsOverloaded(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	const overload = 4500 * time.Millisecond
	for name, c := range map[string]struct {
		transport string
		refuses   bool
		mostDials int64
	}{
		"it is slow to answer": {transportAuto, false, 4},
		"it turns dials away":  {carrier.TLS, true, 20},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			gateway, silent := r.listenTCPOn("127.0.0.1:0"), must.Get(net.Listen("tcp", "127.0.0.1:0"))
			defer silent.Close()
			var overloaded atomic.Bool
			var dials atomic.Int64
			m := newMiddleOn(t, r.path.Address, func(net.Conn) string {
				if !overloaded.Load() {
					return gateway
				}
				dials.Add(1)
				if c.refuses {
					return ""
				}
				return silent.Addr().String()
			})
			peer, far := r.startSite(c.transport).connect()
			during(t, peer, far, func() {
				overloaded.Store(true)
				m.reset()
				time.Sleep(overload)
				overloaded.Store(false)
				if dials.Load() > c.mostDials || far.link.Origin().Resumes > 0 {
					t.Errorf("the site dialled TCP %d times, and its link is on %s", dials.Load(), far.link.Origin().Transport)
				}
			})
		})
	}
}

func TestASiteBacksOffFromAGatewayThatIsDraining(t *testing.T) {
	r := newRig(t)
	r.listenTCP()
	r.refusing.Store(true)
	site := r.startSite(carrier.TLS).waitUp()
	site.dial(hello)
	time.Sleep(3 * time.Second)
	if opened := testutil.ToFloat64(site.metrics.tunnels); opened > 7 {
		t.Errorf("the site opened %v tunnels", opened)
	}
}
