package carrier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
)

const (
	watchInterval = 250 * time.Millisecond
	// suspectAfter is the silence after which the site dials a second tunnel. It
	// leaves two of the five seconds in which a silent tunnel is to be replaced.
	suspectAfter = 3 * time.Second
	// streamWait covers the time that the gateway takes to free a closed stream's place.
	streamWait = time.Second
)

// DialOptions is what a site brings to each of its tunnels.
type DialOptions struct {
	Credentials certs.Credentials
	// ServerName is the name to expect in the gateway's certificate.
	ServerName string
	// Unresponsive is the silence that ends the tunnel. Zero leaves it to the gateway.
	Unresponsive time.Duration
	// Congestion is the choice of congestion control for a TLS carrier.
	Congestion string
	// OnChange is called whenever [Outbound.Usable] changes.
	OnChange func()
	Log      *slog.Logger
}

// Outbound is one tunnel, at the site.
type Outbound struct {
	*Tunnel
	options DialOptions
	// suspect is true from a silence of suspectAfter until the next pong. Other packets
	// prove too little: after an outage, QUIC may send nothing but ACKs for as long again.
	suspect atomic.Bool
	// accepted is closed by the first pong, and ended once the goroutines and the socket are gone.
	accepted, ended chan struct{}
	// pinged is the newest ping, and ponged the count of the newest that was answered.
	pinged atomic.Pointer[sentPing]
	ponged atomic.Uint64
}

type sentPing struct {
	count uint64
	at    time.Time
}

// DialQUIC returns once the gateway has accepted the site. The tunnel has a UDP
// socket of its own, which is bound to no address: the kernel picks the source
// of each packet, so the tunnel follows the routing table.
func DialQUIC(ctx context.Context, gateway netip.AddrPort, options DialOptions) (*Outbound, error) {
	network := "udp4"
	if gateway.Addr().Is6() {
		network = "udp6"
	}
	udp, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	forgiving := &socket{UDPConn: udp}
	transport := newTransport(forgiving)
	release := func() { _ = errors.Join(transport.Close(), udp.Close()) } // Nothing is left to send.

	// QUIC uses the lower of both ends' timeouts, so a very long one leaves it to the gateway.
	config := quicConfig(-1, cmp.Or(options.Unresponsive, 24*time.Hour))
	conn, err := transport.Dial(ctx, net.UDPAddrFromAddrPort(gateway), siteTLS(options.Credentials, quicALPN, options.ServerName), config)
	var control *quic.Stream
	if err == nil {
		control, err = conn.OpenStream()
	}
	if err != nil {
		release()
		if unsent := forgiving.lastError.Load(); unsent != nil {
			return nil, fmt.Errorf("UDP cannot be sent: %w", *unsent)
		}
		return nil, err
	}
	warnOfSmallBuffers(udp, options.Log)
	return start(ctx, quicConnection{conn}, control, options, release)
}

func start(ctx context.Context, conn connection, control io.ReadWriter, options DialOptions, release func()) (*Outbound, error) {
	t := &Outbound{Tunnel: newTunnel(conn, control), options: options, accepted: make(chan struct{}), ended: make(chan struct{})}
	t.ping(1) // In TLS 1.3 the client finishes before its certificate has been checked.
	go func() {
		defer close(t.ended)
		var watching sync.WaitGroup
		watching.Go(t.watch)
		t.run(t.onPong)
		watching.Wait()
		release()
	}()
	select {
	case <-t.accepted:
		return t, nil
	case <-t.ended:
		return nil, t.Err()
	case <-ctx.Done():
		t.Discard()
		return nil, context.Cause(ctx)
	}
}

// Wait returns once the tunnel has ended and its socket is closed.
func (t *Outbound) Wait() { <-t.ended }

// Discard closes a tunnel that is not needed, and waits for it.
func (t *Outbound) Discard() {
	t.Close(CodeClosed, "")
	t.Wait()
}

// Timeouts returns the gateway's. They are zero if it has not told them.
func (t *Outbound) Timeouts() (unresponsive, resume time.Duration) {
	return time.Duration(t.reported[kindUnresponsive].Load()), time.Duration(t.reported[kindResume].Load())
}

func (t *Outbound) ping(count uint64) {
	t.followPath(t.options.Congestion)
	t.pinged.Store(&sentPing{count, time.Now()})
	t.send(message{Kind: kindPing, Features: featureResume, Value: count})
}

func (t *Outbound) onPong(m message) {
	if t.suspect.Swap(false) {
		t.options.OnChange()
	}
	ping, previous := t.pinged.Load(), t.ponged.Swap(max(m.Value, 1))
	if previous == 0 {
		close(t.accepted)
	}
	if t.Kind == TLS && m.Value == ping.count && m.Value > previous {
		// It rises slowly, as a ping also waits behind data.
		measured := time.Since(ping.at)
		if known := t.RoundTrip(); known > 0 {
			measured = min(measured, known+known/8+time.Millisecond)
		}
		t.reported[kindRoundTrip].Store(uint64(measured))
		t.send(message{Kind: kindRoundTrip, Value: uint64(measured)})
	}
}

// Usable reports whether new connections should go into this tunnel.
func (t *Outbound) Usable() bool {
	return !t.suspect.Load() && !t.IsRetired() && t.Err() == nil
}

// MissesResets reports that a crash of the gateway would leave the tunnel silent, and not close it.
func (t *Outbound) MissesResets() bool { return t.reported[kindKeyChanged].Load() != 0 }

// CloseAsReset closes a tunnel whose gateway has been found to be gone.
func (t *Outbound) CloseAsReset() { t.Close(codeProtocolError, Describe(&quic.StatelessResetError{})) }

// Suspect reports that the gateway has been silent for long enough to look for another way to it.
func (t *Outbound) Suspect() bool { return t.suspect.Load() }

// OpenStream opens a stream for a link.
func (t *Outbound) OpenStream() (*Stream, error) {
	waiting, cancel := context.WithTimeout(context.Background(), streamWait)
	defer cancel()
	raw, err := t.conn.open(waiting)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, tunnel.ErrTooManyStreams
	}
	if err != nil {
		return nil, err
	}
	return t.adopt(raw)
}

// watch sends the heartbeats and acts on silence.
func (t *Outbound) watch() {
	defer t.options.OnChange()
	stop := context.AfterFunc(t.retired, t.options.OnChange)
	defer stop()
	ticks := 0
	resource.EveryByTicker(t.conn.Context(), watchInterval, func(time.Time) {
		ticks++
		told, _ := t.Timeouts()
		t.Watch(watchInterval, cmp.Or(t.options.Unresponsive, told, pump.DefaultUnresponsive))
		if ticks%int(heartbeat/watchInterval) == 0 {
			t.ping(t.pinged.Load().count + 1)
		}
		if t.Silence() >= suspectAfter && !t.suspect.Swap(true) {
			t.options.OnChange()
		}
	})
}
