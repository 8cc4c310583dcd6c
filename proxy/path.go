package proxy

import (
	"cmp"
	"math"
	"net/netip"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// pathSamples is how many of the meter's samples pass between two of an idle link's
// path. Each costs some system calls, which such links should seldom make.
const pathSamples = 30

// path is what the kernel, or a tunnel, last knew of the way to the peer.
type path struct {
	rttMicros  uint32
	loss       float32
	congestion string
	// wait counts down the meter's samples to the next of the path.
	wait uint8
}

// congestionChoices lets an open link follow its listener's choice of congestion
// control. It goes by address, since a link outlives reloads and upgrades.
type congestionChoices struct {
	// system is what a socket has unless it is given another.
	system string
	// byListener has no IP in the key of one that listens on every address.
	byListener map[netip.AddrPort]string
}

func newCongestionChoices(bound []*listener, configs []Listener, before *congestionChoices) *congestionChoices {
	choices := &congestionChoices{system: pump.SystemCongestion(), byListener: map[netip.AddrPort]string{}}
	for i, l := range bound {
		addr := pump.AddrPort(l.addr)
		if addr.Addr().IsUnspecified() {
			addr = netip.AddrPortFrom(netip.Addr{}, addr.Port())
		}
		choice := cmp.Or(configs[i].CongestionControl, pump.CongestionAuto)
		if choice == pump.CongestionSystem && before != nil && before.at(addr) != choice {
			choice = cmp.Or(choices.system, choice) // Open links may have been given another.
		}
		choices.byListener[addr] = choice
	}
	return choices
}

// at leaves a link as it is if its listener has gone.
func (c *congestionChoices) at(local netip.AddrPort) string {
	return cmp.Or(c.byListener[local], c.byListener[netip.AddrPortFrom(netip.Addr{}, local.Port())], pump.CongestionSystem)
}

// pathIsDue counts one of the meter's samples. It needs mu.
func (c *connection) pathIsDue() bool {
	due := c.path.wait == 0 || c.activity() != activity.Idle
	if due {
		c.path.wait = pathSamples
	}
	c.path.wait--
	return due
}

// samplePath also has the link follow its listener's choice. Handled is nil for passthrough.
func (c *connection) samplePath(handled *Conn) {
	choices := c.server.congestion.Load()
	if handled != nil {
		pump.SetCongestion(handled.socket, choices.at(pump.AddrPort(handled.LocalAddr())))
		c.notePath(pump.SampleOf(handled.socket))
		return
	}
	c.pair.Do(func() {
		c.pair.SetCongestion(choices.at(c.pair.LocalAddr()))
		c.notePath(c.pair.Sample(pump.Peer))
	})
}

func (c *connection) notePath(sample pump.Sample) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.path.rttMicros = uint32(min(sample.RoundTrip.Microseconds(), math.MaxUint32))
	c.path.congestion = sample.Congestion
	c.path.loss = float32(sample.Loss())
}

// answeringBackend returns the backend if its bytes have just come. A handler's
// bytes may be its own, so DialBackend speaks for those. It needs mu.
func (c *connection) answeringBackend() *backend.Backend {
	moved := c.Moved()
	if _, silence := c.meter.Silence(moved); c.stage != stageOpen || c.handled || moved.Down == 0 || silence > 0 {
		return nil
	}
	return c.backend
}
