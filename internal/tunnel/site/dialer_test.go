package site

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

func TestASiteBacksOffFromAGatewayThatIsOverloaded(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	const overload = 5500 * time.Millisecond
	for name, c := range map[string]struct {
		transport string
		refuses   bool
		mostDials int64
	}{
		"it is slow to answer": {transportAuto, false, 4},
		"it turns dials away":  {carrier.TLS, true, 22},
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

func TestOpeningALinkWakesNoOther(t *testing.T) {
	r := newRig(t)
	r.listenTCP()
	site := r.startSite(carrier.TLS)
	site.connect()
	site.uplink.mark(site.uplink.waiting, new(tunnel.Link), true)
	_, changed := site.uplink.pick(takesNewLinks)
	for range 20 {
		site.connect()
		l := new(tunnel.Link)
		site.uplink.mark(site.uplink.waiting, l, true) // As a link does that loses its tunnel, and then finds another.
		site.uplink.mark(site.uplink.waiting, l, false)
	}
	select {
	case <-changed:
		t.Error("every link was woken")
	default:
	}
}

func TestNoPartOfAProxysPasswordIsShown(t *testing.T) {
	for _, password := range []string{"1234#word", "1234?word", "1234/word", "1234@x/word", "1234@x#word", "/1234word", "1234%word", "1234 word"} {
		for _, scheme := range []string{"", "http://", "socks5://"} {
			t.Setenv("HTTPS_PROXY", scheme+"name:"+password+"@proxy.test:3128")
			proxy, err := proxyFor("", &target{host: "gateway.test", port: 443})
			if err == nil || strings.Contains(err.Error(), "1234") || strings.Contains(err.Error(), "word") {
				t.Errorf("with %s%s: got %v, %v", scheme, password, proxy, err)
			}
		}
	}
}

func TestTheCheckTriesEveryAddressThatTheSiteWould(t *testing.T) {
	r := newRig(t)
	_, port, _ := net.SplitHostPort(r.path.Address)
	r.listenTCP()
	site := r.newSite(transportAuto, r.ca.Node("exec"), through("gateway.test:"+port))
	site.uplink.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.IPv6Loopback(), netip.MustParseAddr("127.0.0.1")}, nil // Nothing listens on the first.
	}
	checks := site.uplink.checkAll(t.Context())
	if len(checks) != 2 || checks[0].Err != nil || checks[1].Err != nil {
		t.Errorf("got %+v", checks)
	}
}
