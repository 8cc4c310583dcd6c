package testkit

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// Peer is a stand-in for a Receptor node that dials in.
type Peer struct {
	// Address is dialled, whatever Host says.
	Address string
	// Host is the name in the URL, and so the SNI. It defaults to Address's host.
	Host string
	// Cert turns TLS on. TLS, if set, is used in its place.
	Cert *pki.Leaf
	TLS  *tls.Config
	// NodeID defaults to the first in Cert, or else to "exec".
	NodeID string
	// Framed makes it a tcp-peer and not a ws-peer.
	Framed bool
	// Header adds to the upgrade request, or replaces its Host or Origin.
	Header http.Header
	// Silent leaves it to the test to send the first message and read the hop's.
	Silent bool
	// DialContext replaces the plain TCP dial.
	DialContext func(ctx context.Context, network, address string) (net.Conn, error)
}

// Connect is [Peer.Dial] for a dial that must work.
func (p Peer) Connect(t testing.TB) *Link {
	t.Helper()
	link, err := p.Dial()
	must.Succeed(t, err)
	t.Cleanup(func() { link.Close() })
	return link
}

// Dial opens a link, introduces the node and reads the hop's greeting.
func (p Peer) Dial() (*Link, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	addressHost, port, err := net.SplitHostPort(p.Address)
	if err != nil {
		return nil, err
	}
	p.Host = cmp.Or(p.Host, addressHost)
	if p.TLS == nil && p.Cert != nil {
		p.TLS = p.Cert.ClientConfig(p.Host)
	}
	if p.DialContext == nil {
		p.DialContext = new(net.Dialer).DialContext
	}
	conn, err := p.DialContext(ctx, "tcp", p.Address)
	if err != nil {
		return nil, err
	}
	link, err := p.open(ctx, conn, net.JoinHostPort(p.Host, port))
	if err == nil && !p.Silent {
		err = link.introduce(nodeID(p.NodeID, p.Cert, "exec"))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return link, nil
}

func (p Peer) open(ctx context.Context, conn net.Conn, authority string) (*Link, error) {
	if p.Framed {
		if p.TLS == nil {
			return &Link{Conn: conn}, nil
		}
		secured := tls.Client(conn, p.TLS)
		return &Link{Conn: secured}, secured.HandshakeContext(ctx)
	}
	url, origin := "ws://"+authority, "http://"+authority
	if p.TLS != nil {
		url, origin = "wss://"+authority, "https://"+authority
	}
	header := http.Header{"Origin": {origin}}
	maps.Copy(header, p.Header)
	dialer := websocket.Dialer{
		TLSClientConfig: p.TLS,
		NetDialContext:  func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	ws, response, err := dialer.DialContext(ctx, url, header)
	if response != nil {
		response.Body.Close()
	}
	if errors.Is(err, websocket.ErrBadHandshake) && response != nil {
		return nil, fmt.Errorf("%w: %s", err, response.Status)
	}
	if err != nil {
		return nil, err
	}
	return &Link{WS: ws, Conn: ws.NetConn()}, nil
}

func (l *Link) introduce(node string) (err error) {
	if err := l.Send(RouteUpdate(node)); err != nil {
		return err
	}
	l.Greeting, err = l.Receive()
	return err
}

func nodeID(given string, cert *pki.Leaf, fallback string) string {
	if given == "" && cert != nil && len(cert.NodeIDs) > 0 {
		return cert.NodeIDs[0]
	}
	return cmp.Or(given, fallback)
}
