package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	// fallbackAfter is how long a peer waits for the tunnel before TCP is tried.
	fallbackAfter = 1500 * time.Millisecond
	// fallbackMemory is how long after that other peers skip the wait.
	fallbackMemory = 10 * time.Second
	// holdTime is how long a peer is held while the gateway cannot be reached.
	// It outlasts a restart, and spares the peer Receptor's growing backoff.
	holdTime = 10 * time.Second
	tcpRetry = 250 * time.Millisecond
)

var errLoop = errors.New("--gateway leads back to --listen; if a hosts entry does that, give --gateway an address or another name")

// reachGateway returns a stream or a TCP connection, as the transport allows.
func (s *Site) reachGateway(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, holdTime)
	defer cancel()
	switch s.transport {
	case carrier.QUIC:
		return s.openStream(ctx, holdTime)
	case transportTCP:
		conn, _, err := s.dialTCP(ctx)
		return conn, err
	default:
		return s.reachEitherWay(ctx)
	}
}

func (s *Site) openStream(ctx context.Context, patience time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	opened, err := s.uplink.openStream(ctx)
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// dialTCP tries until ctx ends, and reports whether it took more than one try.
func (s *Site) dialTCP(ctx context.Context) (conn net.Conn, retried bool, err error) {
	dialer := net.Dialer{Timeout: carrier.HandshakeTimeout}
	for ; ; retried = true {
		dialled, dialErr := dialer.DialContext(ctx, "tcp", s.gateway)
		if tcp, ok := dialled.(*net.TCPConn); ok {
			if s.leadsBackHere(tcp) {
				tcp.Close()
				return nil, retried, errLoop
			}
			return tcp, retried, nil
		}
		// A try that ran out of time says less than the one before it.
		if err == nil || ctx.Err() == nil && !os.IsTimeout(dialErr) {
			err = dialErr
		}
		select {
		case <-time.After(tcpRetry):
		case <-ctx.Done():
			return nil, retried, err
		}
	}
}

// leadsBackHere catches a hosts entry for the mesh that also covers --gateway,
// with which one peer would be passed round until the site was full.
func (s *Site) leadsBackHere(conn *net.TCPConn) bool {
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	if remote == nil || local == nil || remote.Port != s.listening.Port {
		return false
	}
	if s.listening.IP.IsUnspecified() {
		return remote.IP.IsLoopback() || remote.IP.Equal(local.IP)
	}
	return remote.IP.Equal(s.listening.IP)
}

// reachEitherWay prefers the tunnel, because a connection keeps its transport
// for life. It does not fall back from a certificate that is not trusted: the
// site would then run unprotected until the day that its address changed.
func (s *Site) reachEitherWay(ctx context.Context) (net.Conn, error) {
	last := s.fellBack.Load()
	knownBlocked := last != nil && time.Since(*last) < fallbackMemory && !s.uplink.isUp()
	patience := fallbackAfter
	if knownBlocked {
		patience = 0
	}
	conn, tunnelErr := s.openStream(ctx, patience)
	if tunnelErr == nil || carrier.IsCertificateError(tunnelErr) || errors.Is(tunnelErr, carrier.ErrTooManyStreams) {
		return conn, tunnelErr
	}

	racing, cancel := context.WithCancel(ctx)
	defer cancel()
	lateStream := make(chan net.Conn, 1)
	go func() {
		conn, err := s.openStream(racing, holdTime)
		if err == nil {
			cancel()
		}
		lateStream <- conn
	}()
	tcp, retried, tcpErr := s.dialTCP(racing)
	if tcpErr == nil && retried {
		// The whole gateway was down, so UDP may well be back too.
		tunnel.Signal(s.uplink.wake)
		defer time.AfterFunc(fallbackAfter, cancel).Stop()
	} else {
		cancel()
	}
	if conn := <-lateStream; conn != nil {
		if tcp != nil {
			tcp.Close()
		}
		return conn, nil
	}
	if tcpErr != nil {
		return nil, fmt.Errorf("QUIC: %s; TCP: %w", carrier.Describe(tunnelErr), tcpErr)
	}
	if !knownBlocked {
		s.fellBack.Store(new(time.Now()))
		s.record.Warn("falling back to TCP, which an address change will cut", "no_tunnel", slog.String("detail", carrier.Describe(tunnelErr)))
	}
	return tcp, nil
}
