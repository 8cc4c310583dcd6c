package carrier

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/pump"
)

// Acceptor is the gateway, as its [Listener] sees it.
type Acceptor interface {
	// Credentials returns those now in force.
	Credentials() *Credentials
	// Serve runs a tunnel to its end, in a goroutine of its own.
	Serve(*Inbound)
	// Refused reports a handshake that failed. Site is the name that it claimed, if any.
	Refused(peer netip.AddrPort, site string, cause error)
	// Retried reports that a source was made to prove its address.
	Retried()
}

// Listener accepts tunnels on a UDP socket.
type Listener struct {
	acceptor  Acceptor
	gate      *gate
	transport *quic.Transport
	listener  *quic.Listener
	// stop ends the wait for new tunnels and for their control streams.
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// Listen serves sites on conn, which stays the caller's to close.
func Listen(conn *net.UDPConn, acceptor Acceptor, log *slog.Logger) (l *Listener, err error) {
	l = &Listener{acceptor: acceptor, gate: newGate(), transport: newTransport(&socket{UDPConn: conn})}
	if l.transport.StatelessResetKey, err = acceptor.Credentials().resetKey(); err != nil {
		return nil, err
	}
	l.transport.VerifySourceAddress, l.transport.ConnContext = l.mustProveAddress, l.beginHandshake
	l.listener, err = l.transport.Listen(&tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		GetConfigForClient:     func(*tls.ClientHelloInfo) (*tls.Config, error) { return acceptor.Credentials().gatewayTLS(), nil },
	}, quicConfig(MaxStreams+1)) // One more for the control stream.
	if err != nil {
		return nil, fmt.Errorf("tunnel: listen on %s: %w", conn.LocalAddr(), err)
	}
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.serving.Go(func() { l.accept(ctx, log) })
	return l, nil
}

// Close stops accepting, calls shutdown to end the tunnels in good order, and
// then stops reading the socket. Meanwhile a new handshake gets no answer, so
// its site repeats it to the next owner of the socket.
func (l *Listener) Close(shutdown func()) error {
	l.stop()
	err := l.listener.Close()
	shutdown()
	defer l.serving.Wait()
	return errors.Join(err, l.transport.Close())
}

func (l *Listener) accept(ctx context.Context, log *slog.Logger) {
	for {
		conn, err := l.listener.Accept(ctx)
		if err != nil {
			if ctx.Err() == nil {
				log.Error("the tunnel's socket has failed", "error", err.Error())
			}
			return
		}
		l.serving.Go(func() { l.serve(ctx, conn) })
	}
}

func (l *Listener) serve(ctx context.Context, conn *quic.Conn) {
	ctx, cancel := context.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	control, err := conn.AcceptStream(ctx)
	if err != nil {
		_ = conn.CloseWithError(codeProtocolError, "no control stream was opened")
	} else if finish, _ := conn.Context().Value(finishKey{}).(func() bool); finish() {
		l.acceptor.Serve(&Inbound{newTunnel(conn, control, nil), conn.ConnectionState().TLS.PeerCertificates})
	}
}

func (l *Listener) mustProveAddress(net.Addr) bool {
	underLoad := l.gate.underLoad()
	if underLoad {
		l.acceptor.Retried()
	}
	return underLoad
}

// finishKey finds the function that ends a connection's handshake. It returns
// false if the connection has already been reported as failed.
type finishKey struct{}

func (l *Listener) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	peer := pump.AddrPort(client.RemoteAddr)
	leave, err := l.gate.enter(client.RemoteAddr, client.AddrVerified)
	if err != nil {
		l.acceptor.Refused(peer, "", err)
		return nil, err
	}
	unwatch := context.AfterFunc(ctx, func() {
		leave()
		l.acceptor.Refused(peer, claimedName(context.Cause(ctx)), context.Cause(ctx))
	})
	return context.WithValue(ctx, finishKey{}, func() bool { leave(); return unwatch() }), nil
}

// claimedName returns the name in a certificate that was not trusted.
func claimedName(err error) string {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(untrusted.UnverifiedCertificates) > 0 {
		return SiteName(untrusted.UnverifiedCertificates[0])
	}
	return ""
}
