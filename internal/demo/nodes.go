package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/pki"
	"github.com/meshgate/meshgate/internal/receptor"
)

const hopID = "hop"

// hop stands in for a Receptor hop: it greets each peer and echoes its packets.
type hop struct {
	address string
	server  *http.Server
}

func startHop(ca *pki.CA) (*hop, error) {
	cert, err := ca.Node(hopID, meshName)
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", cert.ServerConfig())
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: websocket.Handler(echoPackets), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends when the demo closes it.
	return &hop{address: listener.Addr().String(), server: server}, nil
}

func echoPackets(ws *websocket.Conn) {
	_, err := greet(ws, hopID)
	for err == nil {
		var packet []byte
		if err = websocket.Message.Receive(ws, &packet); err == nil {
			err = websocket.Message.Send(ws, packet)
		}
	}
}

// greet swaps the route updates that open a link, and returns the other node's ID.
func greet(ws *websocket.Conn, id string) (string, error) {
	message, err := receptor.RouteUpdate{NodeID: id, ForwardingNode: id}.Encode()
	if err != nil {
		return "", err
	}
	if err := websocket.Message.Send(ws, message); err != nil {
		return "", err
	}
	if err := websocket.Message.Receive(ws, &message); err != nil {
		return "", err
	}
	update, err := receptor.ParseRouteUpdate(message)
	return update.ForwardingNode, err
}

// peer stands in for an execution node.
type peer struct {
	id, greeter string
	conn        net.Conn
	ws          *websocket.Conn
}

// dialPeer asks for name at address. The link lasts no longer than ctx.
func dialPeer(ctx context.Context, ca *pki.CA, id, name, address string) (*peer, error) {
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
	if p.ws, err = websocket.NewClient(config, p.conn); err != nil {
		return nil, err
	}
	p.greeter, err = greet(p.ws, id)
	return p, err
}

// echo sends random packets while it reads them back, and returns their checksum.
func (p *peer) echo(size int) ([]byte, error) {
	sent, received := sha256.New(), sha256.New()
	var directions errgroup.Group
	directions.Go(func() (err error) {
		packet := make([]byte, receptor.MTU)
		packet[0] = byte(receptor.TypeData)
		for n := 0; n < size && err == nil; n += len(packet) {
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
