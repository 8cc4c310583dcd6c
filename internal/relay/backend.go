package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// greetingWait is how long a peer's opening handshake waits for a tcp-listener's greeting.
const greetingWait = 500 * time.Millisecond

// backend says how a route speaks to its hops.
type backend struct {
	webSocket, secure bool
	serverName        string
	client            certs.Credentials
	// silent holds the addresses that took a connection and never greeted.
	silent sync.Map
}

// hop is the side of a session that faces a backend.
type hop struct {
	*side
	backend *backend
	// address is as configured, and remote what it led to.
	address, remote string
	// unheard is true if the hop had sent nothing by the end of the handshake.
	unheard bool
}

// dial returns the first hop that completes its handshakes.
func (r *route) dial(ctx context.Context, conn *proxy.Conn, request *http.Request) (*hop, error) {
	var reached *hop
	var declined error
	_, err := conn.DialBackend(ctx, func(ctx context.Context, socket net.Conn, address string) error {
		// The protocol follows a reload, as the addresses that a held peer is given do.
		own, _ := conn.Handlers()
		latest, _ := own.(*route)
		b := &cmp.Or(latest, r).backend
		reached = &hop{side: newSide(socket.(pump.Conn), hopRole), backend: b, address: address, remote: socket.RemoteAddr().String()}
		err := b.handshake(ctx, reached, conn, request)
		if rejected, ok := errors.AsType[*rejection](err); ok {
			// The hop is well, and one peer's bad request must not turn others from it.
			declined = err
			return &rejected.CloseError
		}
		return handshakeError(address, err)
	})
	return reached, cmp.Or(declined, err)
}

func (b *backend) handshake(ctx context.Context, h *hop, conn *proxy.Conn, request *http.Request) error {
	host, port, err := net.SplitHostPort(h.address)
	if err != nil {
		return err
	}
	host = cmp.Or(b.serverName, host)
	origin := url.URL{Scheme: "http", Host: net.JoinHostPort(host, port)}
	if b.secure {
		origin.Scheme = "https"
		queued, err := resource.Handshakes().Dial(ctx)
		if err != nil {
			return err
		}
		defer queued.End()
		if err := h.secure(queued, tls.Client(h.wire, b.tlsConfig(host))); err != nil {
			return err
		}
	}
	if b.webSocket {
		h.framing = &webSocketFraming{state: ws.StateClientSide, limit: maxMessage, streams: true}
		return forwardRequest(h.side, origin, request, conn.Info().Peer.Addr())
	}
	h.framing = &lengthFraming{}
	return b.awaitGreeting(h)
}

func (b *backend) tlsConfig(serverName string) *tls.Config {
	cfg := &tls.Config{
		MinVersion:                  tls.VersionTLS12,
		ServerName:                  serverName,
		DynamicRecordSizingDisabled: true,
	}
	if b.client.CA != nil { // or else the system's CAs verify the hop
		cfg.RootCAs = b.client.CA.Current()
	}
	if pair := b.client.Pair; pair != nil {
		// Sent even if the hop lists other CAs, so that its log names the true fault.
		cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.Current(), nil }
	}
	return cfg
}

// awaitGreeting gives a tcp-listener the chance to show that it is alive, and
// under TLS 1.3 that it took the relay's certificate, while another backend can
// still be tried. One that is merely slow to greet gets the benefit of the
// doubt, unless it has stayed silent before.
func (b *backend) awaitGreeting(h *hop) error {
	_, suspect := b.silent.Load(h.address)
	if !suspect {
		h.readUntil(time.Now().Add(greetingWait))
	}
	for len(h.early) == 0 {
		piece, err := h.next()
		if errors.Is(err, os.ErrDeadlineExceeded) && !suspect {
			h.unheard = true
			break
		}
		if err != nil {
			return err
		}
		h.early = append(h.early, piece...)
	}
	b.silent.Delete(h.address)
	h.readUntil(time.Time{})
	return nil
}

// handshakeError says what is wrong with a backend, and has the server try the next.
func handshakeError(address string, err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return err // The server has words of its own for silence.
	}
	fault := err.Error()
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		fault = "it does not speak TLS; set backend_protocol to ws or tcp"
	} else if code, ok := tlsutil.ReceivedAlert(err); ok {
		fault = "it refused the relay's handshake or certificate: " + code.String()
	} else if hopRole.lost(err).Reason == hopRole.closed {
		fault = "it closed the connection during the handshake; check backend_protocol"
	}
	return &proxy.CloseError{Reason: proxy.ReasonNoBackend, Detail: fmt.Sprintf("backend %s: %.200s", address, fault)}
}
