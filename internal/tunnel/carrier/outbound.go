package carrier

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	watchInterval = 250 * time.Millisecond
	// resendAfter is the silence after which the site sends afresh; see [sparePath].
	resendAfter = time.Second
	// suspectAfter is the silence after which the site dials a second tunnel.
	suspectAfter = 3 * time.Second
	// Two pings draw an ACK, so this many leave a margin over the 20 that [Outbound.pingBurst] needs.
	burstPings    = 64
	burstInterval = 4 * time.Millisecond
	// streamWait covers the time that the gateway takes to free a closed stream's place.
	streamWait = time.Second
)

// Outbound is one tunnel, at the site. It has a UDP socket of its own, which is
// bound to no address: the kernel picks the source of each packet, so the
// tunnel follows the routing table.
type Outbound struct {
	*Tunnel
	socket *socket
	spare  *sparePath
	// suspect is true while the gateway has been silent for suspectAfter.
	suspect atomic.Bool
	// ended is closed once the goroutines and the socket are gone.
	ended chan struct{}

	pingMu         sync.Mutex
	pinged, ponged uint64
	lastPing       time.Time
	// lastPacket is a time after which a packet has arrived.
	lastPacket time.Time
	// pong is closed and replaced whenever one arrives.
	pong chan struct{}
}

// Dial returns once the gateway has accepted the site. onChange is called
// whenever [Outbound.Usable] changes.
func Dial(ctx context.Context, gateway netip.AddrPort, tlsConfig *tls.Config, q *Quota, onChange func()) (*Outbound, error) {
	network := "udp4"
	if gateway.Addr().Is6() {
		network = "udp6"
	}
	udp, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	t := &Outbound{socket: &socket{UDPConn: udp}, ended: make(chan struct{}), pong: make(chan struct{})}
	transport := newTransport(t.socket)
	release := func() { _ = errors.Join(transport.Close(), udp.Close()) } // Nothing is left to send.

	conn, err := transport.Dial(ctx, net.UDPAddrFromAddrPort(gateway), tlsConfig, quicConfig(-1))
	var control *quic.Stream
	if err == nil {
		control, err = conn.OpenStream()
	}
	if err == nil {
		t.spare, err = newSparePath(conn, t.socket, network)
	}
	if err != nil {
		release()
		if unsent := t.socket.lastError.Load(); unsent != nil {
			return nil, fmt.Errorf("UDP cannot be sent: %w", *unsent)
		}
		return nil, err
	}
	t.Tunnel = newTunnel(conn, control, q)
	go func() {
		defer close(t.ended)
		var watching sync.WaitGroup
		watching.Go(func() { t.watch(onChange) })
		t.run(t.onPing)
		watching.Wait()
		t.spare.release()
		release()
	}()
	// In TLS 1.3 the client finishes before its certificate has been checked.
	if err := t.Confirm(ctx); err != nil {
		t.Discard()
		return nil, err
	}
	return t, nil
}

// Wait returns once the tunnel has ended and its sockets are closed.
func (t *Outbound) Wait() { <-t.ended }

// Discard closes a tunnel that is not needed, and waits for it.
func (t *Outbound) Discard() {
	t.Close(CodeClosed, "")
	t.Wait()
}

// Socket is the tunnel's own UDP socket.
func (t *Outbound) Socket() *net.UDPConn { return t.socket.UDPConn }

// LossRatio is the share of the packets sent that were lost.
func (t *Outbound) LossRatio() float64 {
	stats := t.conn.ConnectionStats()
	return float64(stats.PacketsLost) / float64(max(stats.PacketsSent, 1))
}

func (t *Outbound) ping() uint64 {
	t.pingMu.Lock()
	defer t.pingMu.Unlock()
	t.pinged++
	t.lastPing = time.Now()
	t.send(message{kind: kindPing, value: t.pinged})
	return t.pinged
}

func (t *Outbound) onPing(m message) {
	t.pingMu.Lock()
	defer t.pingMu.Unlock()
	t.ponged = max(t.ponged, m.value)
	close(t.pong)
	t.pong = make(chan struct{})
}

// Confirm proves that the gateway is there now. It costs the round trip that a
// TCP handshake would, and keeps a new connection out of a dead tunnel.
func (t *Outbound) Confirm(ctx context.Context) error {
	asked := t.ping()
	for {
		t.pingMu.Lock()
		answered, pong := t.ponged >= asked, t.pong
		t.pingMu.Unlock()
		if answered {
			return nil
		}
		select {
		case <-pong:
		case <-t.conn.Context().Done():
			return t.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Usable reports whether new connections should go into this tunnel.
func (t *Outbound) Usable() bool {
	return !t.suspect.Load() && !t.IsRetired() && t.Err() == nil
}

// IsReceiving reports whether a packet has arrived in the last moments.
func (t *Outbound) IsReceiving() bool {
	t.pingMu.Lock()
	defer t.pingMu.Unlock()
	return time.Since(t.lastPacket) < 3*watchInterval
}

// OpenStream opens a stream for one peer.
func (t *Outbound) OpenStream() (*Stream, error) {
	waiting, cancel := context.WithTimeout(context.Background(), streamWait)
	defer cancel()
	raw, err := t.conn.OpenStreamSync(waiting)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ErrTooManyStreams
	}
	if err != nil {
		return nil, err
	}
	s, err := t.adopt(raw)
	if err != nil {
		_ = raw.Close() // The gateway sees a probe.
		raw.CancelRead(streamClosed)
	}
	return s, err
}

// watch sends the heartbeats and acts on silence.
func (t *Outbound) watch(onChange func()) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var received uint64
	retired := t.retired
	outage := false
	heard := time.Now()
	resent, looked := heard, heard
	for {
		select {
		case <-ticker.C:
		case <-retired:
			retired = nil
			onChange()
		case <-t.conn.Context().Done():
			onChange()
			return
		}
		now, packets := time.Now(), t.conn.ConnectionStats().PacketsReceived
		t.pingMu.Lock()
		waiting, lastPing := t.ponged < t.pinged, t.lastPing
		if packets != received {
			t.lastPacket = looked
		}
		t.pingMu.Unlock()
		looked = now
		resumed := outage && waiting && packets != received
		if packets != received || !waiting {
			received, heard, resent, outage = packets, now, now, false
		}
		if now.Sub(resent) >= resendAfter {
			resent, outage = now, true
			t.spare.resend()
			t.ping()
		} else if now.Sub(lastPing) >= Heartbeat {
			t.ping()
		}
		if suspect := now.Sub(heard) >= suspectAfter; t.suspect.Swap(suspect) != suspect {
			onChange()
		}
		if resumed {
			t.pingBurst()
		}
	}
}

// pingBurst makes the gateway send afresh after an outage. With its congestion window
// full of lost packets it sends only ACKs, until a timer fires that has doubled
// all through the outage. But quic-go adds a PING to every 20th bare ACK, and
// the answer to that shows it the loss.
func (t *Outbound) pingBurst() {
	for range burstPings {
		ctx, cancel := context.WithTimeout(t.conn.Context(), burstInterval)
		err := t.Confirm(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}
