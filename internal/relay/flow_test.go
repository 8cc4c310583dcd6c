package relay

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"testing"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// scriptedSocket gives out one batch for each read, and keeps each write apart.
type scriptedSocket struct {
	pump.Conn
	batches [][]byte
	writes  [][]byte
	// waiting is called whenever the reader would go idle.
	waiting func()
}

func (s *scriptedSocket) WaitRead() error {
	if s.waiting != nil {
		s.waiting()
	}
	return nil
}

func (s *scriptedSocket) Read(p []byte) (int, error) {
	if len(s.batches) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.batches[0])
	if s.batches[0] = s.batches[0][n:]; len(s.batches[0]) == 0 {
		s.batches = s.batches[1:]
	}
	return n, nil
}

func (s *scriptedSocket) Write(p []byte) (int, error) {
	s.writes = append(s.writes, bytes.Clone(p))
	return len(p), nil
}

// securedSides returns the two ends of a TLS connection, on scripted sockets.
func securedSides(t *testing.T) (client, server *side) {
	leaf := testkit.NewCA(t, "mesh").Node("node", meshHost)
	near, far := net.Pipe()
	defer near.Close()
	client, server = newSide(new(pump.Portable).Wrap(near), hopRole), newSide(new(pump.Portable).Wrap(far), peerRole)
	serverConfig := leaf.ServerConfig()
	serverConfig.SessionTicketsDisabled = true
	done := make(chan error)
	secure := func(s *side, conn *tls.Conn) error {
		queued, err := resource.Handshakes().Dial(t.Context())
		return errors.Join(err, s.secure(queued, conn))
	}
	go func() { done <- secure(server, tls.Server(server.wire, serverConfig)) }()
	must.Succeed(t, errors.Join(secure(client, tls.Client(client.wire, leaf.ClientConfig(meshHost))), <-done))
	for _, s := range []*side{client, server} {
		socket := &scriptedSocket{}
		s.wire.Conn, s.wire.waiter = socket, socket
	}
	client.framing = &webSocketFraming{state: ws.StateClientSide, limit: maxMessage}
	server.framing = &webSocketFraming{state: ws.StateServerSide, limit: maxMessage}
	return client, server
}

func scriptOf(s *side) *scriptedSocket { return s.wire.Conn.(*scriptedSocket) }

func TestFlowWritesOncePerReadAndIdlesWithoutBuffers(t *testing.T) {
	peer, from := securedSides(t)
	to, _ := securedSides(t)
	for range 3 {
		scriptOf(peer).writes = nil
		for range 20 {
			must.Succeed(t, peer.send(clientFrame(ws.OpBinary, false, string(make([]byte, 1000)))))
			must.Succeed(t, peer.send(clientFrame(ws.OpContinuation, true, string(make([]byte, 300)))))
		}
		scriptOf(from).batches = append(scriptOf(from).batches, slices.Concat(scriptOf(peer).writes...))
	}
	messages := 0
	p := flow{from: from, to: to, filter: func([]byte) (bool, error) { messages++; return true, nil }}
	scriptOf(from).waiting = func() {
		for i, b := range []buffer{from.wire.input, from.plain, from.framing.(*webSocketFraming).buffer, p.output, to.wire.output} {
			if b.pooled != nil {
				t.Errorf("buffer %d is held while idle", i)
			}
		}
	}
	if err := p.run(t.Context()); !errors.Is(err, io.EOF) || messages != 60 || len(scriptOf(to).writes) != 3 {
		t.Errorf("%d messages went in %d writes: %v", messages, len(scriptOf(to).writes), err)
	}
}

func TestFramingAllocatesNothingForAWholeMessage(t *testing.T) {
	from, to := &webSocketFraming{state: ws.StateServerSide, limit: maxMessage}, &webSocketFraming{state: ws.StateClientSide}
	frame, out := clientFrame(ws.OpBinary, true, string(make([]byte, 1300))), make([]byte, 0, 2000)
	allocations := testing.AllocsPerRun(100, func() {
		if m, _, err := from.decode(frame); err != nil || len(to.encode(out, m)) != len(frame) {
			t.Fatal("the message was lost:", err)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// FuzzReadUpgrade checks that how a request is cut up changes nothing, and that
// no request can add a line to what the hop is sent.
func FuzzReadUpgrade(f *testing.F) {
	f.Add([]byte(upgradeRequest+"\x82\x80"), uint8(0))
	f.Add([]byte(upgradeWith("GET /", "GET /%0d%0a?a")), uint8(9))
	f.Add([]byte(upgradeWith("\r\n\r\n", "\r\nX-A: 1\r\n\t2\n\n")), uint8(200))
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		whole := newSide(&scriptedSocket{batches: [][]byte{input}}, peerRole)
		cut := newSide(&scriptedSocket{batches: slices.Collect(slices.Chunk(input, int(piece)+1))}, peerRole)
		request, err := readRequest(whole)
		if _, cutErr := readRequest(cut); (err == nil) != (cutErr == nil) {
			t.Fatalf("whole: %v; in pieces: %v", err, cutErr)
		}
		if err != nil {
			return
		}
		hop := newSide(&scriptedSocket{}, hopRole)
		_ = forwardRequest(hop, url.URL{Scheme: "http", Host: "hop:1"}, request, netip.IPv6Loopback()) // No hop answers.
		sent := scriptOf(hop).writes[0]
		reader := bufio.NewReader(bytes.NewReader(sent))
		asked, err := http.ReadRequest(reader)
		if err != nil || reader.Buffered() > 0 || asked.Host != "hop:1" || !slices.Equal(asked.Header["X-Forwarded-For"], []string{"::1"}) {
			t.Fatalf("the hop is sent %q: %v", sent, err)
		}
	})
}
