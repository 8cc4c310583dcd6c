package demo

import (
	"bytes"
	"context"
	"crypto/fips140"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"

	"golang.org/x/net/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/receptor"
)

const hopID = "hop"

// startHop starts a hop that greets each peer and echoes its packets.
func startHop(ca *certs.CA) (*Hop, error) {
	cert, err := ca.Node(hopID, meshName)
	if err != nil {
		return nil, err
	}
	return StartHop("127.0.0.1:0", cert.ServerConfig(), func(ws *websocket.Conn) {
		if _, err := Greet(ws, hopID); err == nil {
			Echo(ws, func(int) {})
		}
	})
}

// peer stands in for an execution node.
type peer struct {
	id, greeter string
	conn        net.Conn
	ws          *websocket.Conn
}

// dialPeer asks for name at address. The link lasts no longer than ctx.
func dialPeer(ctx context.Context, ca *certs.CA, id, name, address string) (*peer, error) {
	cert, err := ca.Node(id)
	if err != nil {
		return nil, err
	}
	config, err := websocket.NewConfig("wss://"+name+"/", "https://"+name)
	if err != nil {
		return nil, err
	}
	p := &peer{id: id}
	if p.conn, err = (&tls.Dialer{Config: cert.ClientConfig(name)}).DialContext(ctx, "tcp", address); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, p.close)
	// The accept key is a SHA-1 hash, which protects nothing.
	fips140.WithoutEnforcement(func() { p.ws, err = websocket.NewClient(config, p.conn) })
	if err != nil {
		return nil, err
	}
	p.greeter, err = Greet(p.ws, id)
	return p, err
}

// echo sends random packets while it reads them back, and returns their
// checksum. It calls midway when half are sent.
func (p *peer) echo(size int, midway func()) ([]byte, error) {
	sent, received := sha256.New(), sha256.New()
	var directions errgroup.Group
	directions.Go(func() (err error) {
		packet := make([]byte, receptor.MTU)
		packet[0] = byte(receptor.TypeData)
		for n := 0; n < size && err == nil; n += len(packet) {
			if n < size/2 && n+len(packet) >= size/2 {
				midway()
			}
			rand.Read(packet[1:])
			sent.Write(packet)
			err = websocket.Message.Send(p.ws, packet)
		}
		return err
	})
	directions.Go(func() (err error) {
		var packet []byte
		for n := 0; n < size && err == nil; n += len(packet) {
			err = websocket.Message.Receive(p.ws, &packet)
			received.Write(packet)
		}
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

func (p *peer) close() { p.conn.Close() }
