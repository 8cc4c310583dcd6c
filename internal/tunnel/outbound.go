package tunnel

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
	// nudgeAfter is the silence after which the site sends afresh; see [sparePath].
	nudgeAfter = time.Second
	// doubtAfter is the silence after which the site dials a second tunnel.
	doubtAfter = 3 * time.Second
	// Two pings draw an ACK, so this many leave a margin over the 20 that [outbound.prod] needs.
	prodPings    = 64
	prodInterval = 4 * time.Millisecond
	// streamWait covers the time that the gateway takes to free a closed stream's place.
	streamWait = time.Second
)

// outbound is one tunnel, at the site. It has a UDP socket of its own, which is
// bound to no address: the kernel picks the source of each packet, so the
// tunnel follows the routing table.
type outbound struct {
	*link
	socket  *socket
	spare   *sparePath
	gateway netip.AddrPort
	// doubted is true while the gateway has been silent for doubtAfter.
	doubted atomic.Bool
	// ended is closed once the goroutines and the socket are gone.
	ended chan struct{}

	beatMu         sync.Mutex
	pinged, ponged uint64
	lastPing       time.Time
	// lastPacket is a time after which a packet has arrived.
	lastPacket time.Time
	// pong is closed and replaced whenever one arrives.
	pong chan struct{}
}

// dialTunnel returns once the gateway has accepted the site. onDoubt is called
// whenever doubted changes.
func dialTunnel(ctx context.Context, gateway netip.AddrPort, tlsConfig *tls.Config, q *quota, onDoubt func()) (*outbound, error) {
	network := "udp4"
	if gateway.Addr().Is6() {
		network = "udp6"
	}
	udp, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	t := &outbound{socket: &socket{UDPConn: udp}, gateway: gateway, ended: make(chan struct{}), pong: make(chan struct{})}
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
	t.link = newLink(conn, control, q)
	go func() {
		defer close(t.ended)
		var watching sync.WaitGroup
		watching.Go(func() { t.watch(onDoubt) })
		_ = t.run(t.onBeat) // The connection's context holds the cause.
		watching.Wait()
		t.spare.release()
		release()
	}()
	// In TLS 1.3 the client finishes before its certificate has been checked.
	if err := t.confirm(ctx); err != nil {
		t.close()
		<-t.ended
		return nil, err
	}
	return t, nil
}

func (t *outbound) ping() uint64 {
	t.beatMu.Lock()
	defer t.beatMu.Unlock()
	t.pinged++
	t.lastPing = time.Now()
	t.send(message{kind: kindPing, value: t.pinged})
	return t.pinged
}

func (t *outbound) onBeat(m message) {
	t.beatMu.Lock()
	defer t.beatMu.Unlock()
	t.ponged = max(t.ponged, m.value)
	close(t.pong)
	t.pong = make(chan struct{})
}

// confirm proves that the gateway is there now. It costs the round trip that a
// TCP handshake would, and keeps a new connection out of a dead tunnel.
func (t *outbound) confirm(ctx context.Context) error {
	asked := t.ping()
	for {
		t.beatMu.Lock()
		answered, pong := t.ponged >= asked, t.pong
		t.beatMu.Unlock()
		if answered {
			return nil
		}
		select {
		case <-pong:
		case <-t.conn.Context().Done():
			return context.Cause(t.conn.Context())
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (t *outbound) usable() bool {
	return !t.doubted.Load() && !t.isRetired() && t.conn.Context().Err() == nil
}

func (t *outbound) isLively() bool {
	t.beatMu.Lock()
	defer t.beatMu.Unlock()
	return time.Since(t.lastPacket) < 3*watchInterval
}

func (t *outbound) openStream() (*stream, error) {
	waiting, cancel := context.WithTimeout(context.Background(), streamWait)
	defer cancel()
	raw, err := t.conn.OpenStreamSync(waiting)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errTooManyStreams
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
func (t *outbound) watch(onDoubt func()) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var received uint64
	outage := false
	heard := time.Now()
	nudged, looked := heard, heard
	for {
		select {
		case <-ticker.C:
		case <-t.conn.Context().Done():
			return
		}
		now, packets := time.Now(), t.conn.ConnectionStats().PacketsReceived
		t.beatMu.Lock()
		waiting, lastPing := t.ponged < t.pinged, t.lastPing
		if packets != received {
			t.lastPacket = looked
		}
		t.beatMu.Unlock()
		looked = now
		resumed := outage && waiting && packets != received
		if packets != received || !waiting {
			received, heard, nudged, outage = packets, now, now, false
		}
		if now.Sub(nudged) >= nudgeAfter {
			nudged, outage = now, true
			t.spare.resend()
			t.ping()
		} else if now.Sub(lastPing) >= heartbeat {
			t.ping()
		}
		if doubted := now.Sub(heard) >= doubtAfter; t.doubted.Swap(doubted) != doubted {
			onDoubt()
		}
		if resumed {
			t.prod()
		}
	}
}

// prod makes the gateway send afresh after an outage. With its congestion window
// full of lost packets it sends only ACKs, until a timer fires that has doubled
// all through the outage. But quic-go adds a PING to every 20th bare ACK, and
// the answer to that shows it the loss.
func (t *outbound) prod() {
	for range prodPings {
		ctx, cancel := context.WithTimeout(t.conn.Context(), prodInterval)
		err := t.confirm(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}
