// Package wslinks holds both ends of WebSocket links that run through a proxy
// which terminates mutual TLS, and sends messages over them.
package wslinks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// ServerName is the name that peers dial, and that the hop's certificate has.
const ServerName = "mesh.example.com"

const patience = 30 * time.Second

// Mesh is a hop, and the peers that dial it through a proxy.
type Mesh struct {
	CA *pki.CA
	// Hop is the address for the proxy's backend.
	Hop netip.AddrPort

	hop      *traffic.Hop
	accepted chan hopEnd
	stop     context.CancelFunc
	nodes    int
}

type hopEnd struct {
	*websocket.Conn
	// release lets the handler return, which closes the socket.
	release context.CancelFunc
}

// Link is one connection through the proxy.
type Link struct {
	Peer, Hop *websocket.Conn

	socket  net.Conn
	release context.CancelFunc
}

// Start starts the hop on a free loopback port.
func Start() (*Mesh, error) {
	ca, err := pki.NewCA("bench")
	if err != nil {
		return nil, err
	}
	leaf, err := ca.Node("hop", ServerName)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	m := &Mesh{CA: ca, accepted: make(chan hopEnd), stop: stop}
	m.hop, err = traffic.StartHop("127.0.0.1:0", leaf.ServerConfig(), func(ws *websocket.Conn) {
		held, release := context.WithCancel(ctx)
		defer release()
		select {
		case m.accepted <- hopEnd{ws, release}:
			<-held.Done()
		case <-held.Done():
		}
	})
	if err == nil {
		m.Hop, err = netip.ParseAddrPort(m.hop.Address)
	}
	return m, err
}

// Close stops the hop.
func (m *Mesh) Close() {
	m.hop.Close()
	m.stop()
}

// Open makes links through the proxy, each for a node of its own, on which both
// ends have introduced themselves.
func (m *Mesh) Open(proxy netip.AddrPort, count int) (links Links, err error) {
	for i := range count {
		socket, err := net.DialTimeout("tcp", proxy.String(), patience)
		if err == nil {
			link := &Link{socket: socket, release: func() {}}
			links = append(links, link)
			err = m.connect(link)
		}
		if err != nil {
			links.Close()
			return nil, fmt.Errorf("link %d: %w", i+1, err)
		}
	}
	return links, nil
}

func (m *Mesh) connect(link *Link) error {
	m.nodes++
	node := fmt.Sprint("exec-", m.nodes)
	leaf, err := m.CA.Node(node)
	if err != nil {
		return err
	}
	config, err := websocket.NewConfig("wss://"+ServerName+"/", "https://"+ServerName)
	if err != nil {
		return err
	}
	_ = link.socket.SetDeadline(time.Now().Add(patience)) // The handshake reports a closed socket.
	if link.Peer, err = websocket.NewClient(config, tls.Client(link.socket, leaf.ClientConfig(ServerName))); err != nil {
		return err
	}
	select {
	case end := <-m.accepted:
		link.Hop, link.release = end.Conn, end.release
	case <-time.After(patience):
		return errors.New("the upgrade did not reach the hop")
	}
	link.Peer.PayloadType, link.Hop.PayloadType = websocket.BinaryFrame, websocket.BinaryFrame
	link.allow(0)
	return errors.Join(pass(traffic.Greeting("hop"), link.Hop, link.Peer), pass(traffic.Greeting(node), link.Peer, link.Hop))
}

// pass sends a message and reads it back into the same memory.
func pass(message []byte, from, to *websocket.Conn) error {
	if _, err := from.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(to, message)
	return err
}

// allow gives the link time for a workload of this length.
func (l *Link) allow(length time.Duration) {
	deadline := time.Now().Add(length + patience)
	_, _ = l.Peer.SetDeadline(deadline), l.Hop.SetDeadline(deadline) // The workload reports a closed socket.
}

// Links is a set of open links.
type Links []*Link

// Close closes both ends of every link.
func (links Links) Close() {
	for _, link := range links {
		link.socket.Close()
		link.release()
	}
}
