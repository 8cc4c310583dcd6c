package demo

import (
	"bytes"
	"cmp"
	"context"
	"crypto/fips140"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/certs"
)

// issue makes the certificate of a node. The first that it makes is the mesh CA's.
func (d *demo) issue(name string, hosts ...string) (*tls.Certificate, error) {
	return certs.Issue(x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: d.ca == nil, BasicConstraintsValid: true,
	}, d.ca, hosts...)
}

// startHop starts a hop that echoes what each peer sends.
func (d *demo) startHop() (err error) {
	if d.server, err = d.issue("hop", meshName); err != nil {
		return err
	}
	config := &tls.Config{Certificates: []tls.Certificate{*d.server}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: d.roots}
	if d.hop, err = tls.Listen("tcp", "127.0.0.1:0", config); err != nil {
		return err
	}
	d.stops = append(d.stops, func() { d.hop.Close() })
	server := &http.Server{
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // The peers report failed handshakes.
		Handler: websocket.Handler(func(ws *websocket.Conn) {
			ws.PayloadType = websocket.BinaryFrame
			_, _ = io.Copy(ws, ws) // The peer checks what comes back.
		}),
	}
	// The accept key is a SHA-1 hash, which protects nothing.
	go fips140.WithoutEnforcement(func() { _ = server.Serve(d.hop) }) // It ends with the listener.
	return nil
}

// peer stands in for an execution node.
type peer struct {
	id, reached string
	ws          *websocket.Conn
}

// dialPeer asks for name at address. The link lasts as long as the demo.
func (d *demo) dialPeer(id, name, address string) (*peer, error) {
	cert, err := d.issue(id)
	if err != nil {
		return nil, err
	}
	config, err := websocket.NewConfig("wss://"+name+"/", "https://"+name)
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{Config: &tls.Config{Certificates: []tls.Certificate{*cert}, RootCAs: d.roots, ServerName: name}}
	conn, err := dialer.DialContext(d.running, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(d.running, func() { conn.Close() })
	p := &peer{id: id, reached: conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName}
	fips140.WithoutEnforcement(func() { p.ws, err = websocket.NewClient(config, conn) })
	return p, err
}

// echo sends random bytes while it reads them back, and returns their
// checksum. It calls midway when half are sent.
func (p *peer) echo(size int64, midway func()) ([]byte, error) {
	sent, received := sha256.New(), sha256.New()
	p.ws.PayloadType = websocket.BinaryFrame
	var directions errgroup.Group
	directions.Go(func() error {
		_, first := io.CopyN(io.MultiWriter(sent, p.ws), rand.Reader, size/2)
		midway()
		_, second := io.CopyN(io.MultiWriter(sent, p.ws), rand.Reader, size/2)
		return cmp.Or(first, second)
	})
	directions.Go(func() error {
		_, err := io.CopyN(received, p.ws, size)
		return err
	})
	if err := directions.Wait(); err != nil {
		return nil, fmt.Errorf("%s: %w", p.id, err)
	}
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		return nil, fmt.Errorf("%s got back other bytes than it sent", p.id)
	}
	return sent.Sum(nil), nil
}
