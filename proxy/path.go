package proxy

import (
	"math"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// pathSamples is how many of the meter's samples pass between two of the path. Each
// costs a system call, which idle links should seldom do.
const pathSamples = 30

// path is what the kernel, or a tunnel, last knew of the way to the peer.
type path struct {
	rttMicros uint32
	loss      float32
	// wait counts down the meter's samples to the next of the path.
	wait uint8
}

// watch runs beside [connection.sample], and finds what status needs to know.
func (c *connection) watch() {
	c.mu.Lock()
	open, answering := c.stage == stageOpen, c.answeringBackend()
	due := open && c.path.wait == 0
	if due {
		c.path.wait = pathSamples
	}
	if open {
		c.path.wait--
	}
	var handled *Conn
	if c.extra != nil {
		handled = c.extra.conn
	}
	c.mu.Unlock()
	if answering != nil {
		answering.Answered()
	}
	switch {
	case !due:
	case handled != nil:
		c.notePath(pump.SampleOf(handled.sockets()[0]))
	default:
		c.pair.Do(func() { c.notePath(c.pair.Sample(pump.Peer)) })
	}
}

func (c *connection) notePath(sample pump.Sample) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.path.rttMicros = uint32(min(sample.RoundTrip.Microseconds(), math.MaxUint32))
	c.path.loss = min(float32(sample.Retransmitted)/float32(max(sample.Sent, 1)), 1)
}

// answeringBackend returns the backend if its bytes have just come. A handler's
// bytes may be its own, so DialBackend speaks for those. It needs mu.
func (c *connection) answeringBackend() *backend.Backend {
	moved := c.moved()
	if _, silence := c.meter.Silence(moved); c.stage != stageOpen || c.handled || moved.Down == 0 || silence > 0 {
		return nil
	}
	return c.backend
}

// noteLastData asks the kernel, while the socket is still open, when a side of a
// handled connection last sent bytes. The meter cannot tell at the end, as it takes
// the handler's own last words for that side's.
func (c *connection) noteLastData(side pump.Side, socket pump.Stream) {
	if since := pump.SampleOf(socket).SinceData; since > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.extra.finalSilence[side] = since
	}
}
