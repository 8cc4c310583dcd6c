package relay

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// randomSize is spread evenly over the orders of magnitude, and often on an edge.
func randomSize(random *rand.Rand, limit int) int {
	edges := []int{1, 125, 126, 4096, 4097, maxRecordPayload, 65535, 65536, bufferSize, limit}
	if random.IntN(4) == 0 {
		return min(edges[random.IntN(len(edges))], limit)
	}
	return min(1+random.IntN(1<<random.IntN(18)), limit)
}

// fragment encodes a message in random fragments, with pongs between them.
func fragment(random *rand.Rand, payload []byte, masked bool) (stream []byte) {
	add := func(frame ws.Frame) {
		if masked {
			frame = ws.MaskFrame(frame)
		}
		stream = append(stream, ws.MustCompileFrame(frame)...)
	}
	for op, fin := ws.OpBinary, false; !fin; op = ws.OpContinuation {
		n := min(random.IntN(2*len(payload)+1), len(payload))
		fin = n == len(payload) && random.IntN(4) > 0
		add(ws.NewFrame(op, fin, payload[:n]))
		if payload = payload[n:]; random.IntN(8) == 0 {
			add(ws.NewPongFrame([]byte("unasked")))
		}
	}
	return stream
}

func writeInPieces(random *rand.Rand, conn net.Conn, stream []byte) error {
	for len(stream) > 0 {
		n := randomSize(random, len(stream))
		if _, err := conn.Write(stream[:n]); err != nil {
			return err
		}
		stream = stream[n:]
	}
	return nil
}

func TestRandomMessagesAndFragmentsArriveWhole(t *testing.T) {
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		g.block.AllowUnauthenticated = true
		g.apply()
		limit := maxMessage
		if !strings.HasPrefix(g.block.BackendProtocol, "ws") {
			limit = 65535
		}
		for seed, peer := range []testkit.Peer{g.peer("exec-1"), g.plainPeer("exec-2")} {
			atPeer, atHop := g.link(peer)
			for direction, ends := range [][2]*testkit.Link{{atPeer, atHop}, {atHop, atPeer}} {
				random := rand.New(rand.NewPCG(uint64(seed), uint64(direction)))
				messages := [][]byte{testkit.DataMessage(limit)}
				for range 150 {
					messages = append(messages, testkit.DataMessage(randomSize(random, limit)))
				}
				var stream []byte
				for _, m := range messages {
					if ends[0].WS == nil {
						stream = append(binary.LittleEndian.AppendUint16(stream, uint16(len(m))), m...)
					} else {
						stream = append(stream, fragment(random, m, ends[0] == atPeer)...)
					}
				}
				written := make(chan error, 1)
				go func() { written <- writeInPieces(random, ends[0].Conn, stream) }()
				for _, m := range messages {
					expect(t, ends[1], m)
				}
				must.Succeed(t, <-written)
			}
		}
	})
}

func TestPingLongAfterTheLastWriteIsAnswered(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	atPeer, atHop := g.link(g.peer("exec"))
	time.Sleep(refusalTime + answerTime) // outlasts every deadline of the relay's own
	for _, link := range []*testkit.Link{atPeer, atHop} {
		must.Succeed(t, link.WS.WriteControl(websocket.PingMessage, []byte("hello"), time.Now().Add(testkit.Patience)))
		expectPong(t, link, "hello")
	}
}

// expectPong requires a pong to come next. The link cannot be read afterwards.
func expectPong(t *testing.T, link *testkit.Link, want string) {
	t.Helper()
	errPong := errors.New("pong")
	link.WS.SetPongHandler(func(text string) error { return fmt.Errorf("%w %s", errPong, text) })
	if _, err := link.Receive(); !errors.Is(err, errPong) || err.Error() != "pong "+want {
		t.Fatalf("got %v", err)
	}
}

func TestCloseCodesAreCarried(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	codes := []int{1000, 1001, 1012, 4321, websocket.CloseNoStatusReceived}
	for _, code := range codes {
		for _, hopFirst := range []bool{false, true} {
			first, second := g.link(g.peer(fmt.Sprint("exec", code, hopFirst)))
			if hopFirst {
				first, second = second, first
			}
			last := testkit.DataMessage(9000)
			must.Succeed(t, first.Send(last))
			must.Succeed(t, first.WS.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(code, "bye")))
			expect(t, second, last)
			if text := expectClose(t, second, code); text != "bye" && code != websocket.CloseNoStatusReceived {
				t.Errorf("code %d came with the text %q", code, text)
			}
			expectClose(t, first, code)
		}
	}
	g.waitClosed(proxy.ReasonPeerClosed, uint64(len(codes)))
	g.waitClosed(proxy.ReasonBackendClosed, uint64(len(codes)))
}

func TestAbruptEndsArePassedOn(t *testing.T) {
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		last := testkit.DataMessage(100)
		for _, reason := range []proxy.Reason{proxy.ReasonPeerClosed, proxy.ReasonBackendClosed, proxy.ReasonPeerReset, proxy.ReasonBackendReset} {
			first, second := g.link(g.peer(string(reason)))
			if strings.HasPrefix(string(reason), "backend") {
				first, second = second, first
			}
			must.Succeed(t, first.Send(last))
			if strings.HasSuffix(string(reason), "reset") {
				expect(t, second, last)
				socket := first.Conn
				if secured, ok := socket.(interface{ NetConn() net.Conn }); ok {
					socket = secured.NetConn()
				}
				must.Succeed(t, errors.Join(socket.(*net.TCPConn).SetLinger(0), socket.Close()))
			} else {
				first.Close()
				expect(t, second, last)
			}
			expectClose(t, second, websocket.CloseGoingAway)
			g.waitClosed(reason, 1)
		}
	})
}

func TestBadFramesCloseTheirConnectionAlone(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	bystander, bystanderHop := g.link(g.peer("bystander"))
	begun, half := clientFrame(ws.OpBinary, false, "a"), strings.Repeat("a", maxMessage/2)
	cases := map[string]struct {
		stream []byte
		code   int
	}{
		"unmasked":           {[]byte("\x82\x01a"), 1002},
		"reserved bit":       {[]byte("\xc2\x81\x00\x00\x00\x00a"), 1002},
		"reserved opcode":    {clientFrame(3, true, "a"), 1002},
		"long ping":          {clientFrame(ws.OpPing, true, half[:126]), 1002},
		"fragmented ping":    {clientFrame(ws.OpPing, false, "a"), 1002},
		"stray continuation": {clientFrame(ws.OpContinuation, true, "a"), 1002},
		"message in message": {slices.Concat(begun, begun), 1002},
		"padded length":      {[]byte("\x82\xfe\x00\x01\x00\x00\x00\x00a"), 1002},
		"negative length":    {[]byte("\x82\xff\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"), 1002},
		"close of one byte":  {clientFrame(ws.OpClose, true, "\x03"), 1002},
		"close code 1005":    {clientFrame(ws.OpClose, true, "\x03\xed"), 1002},
		"close code 5000":    {clientFrame(ws.OpClose, true, "\x13\x88"), 1002},
		"close text":         {clientFrame(ws.OpClose, true, "\x03\xe8\xff"), 1007},
		"text":               {clientFrame(ws.OpText, true, "\xff"), 1007},
		"empty":              {clientFrame(ws.OpBinary, true, ""), 1002},
		"empty fragments":    {slices.Concat(clientFrame(ws.OpBinary, false, ""), clientFrame(ws.OpContinuation, true, "")), 1002},
		"announced too big":  {[]byte("\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00\x00"), 1009},
		"one byte too big":   {clientFrame(ws.OpBinary, true, half+half+"a"), 1009},
		"too big in sum":     {slices.Concat(begun, clientFrame(ws.OpContinuation, false, half), clientFrame(ws.OpContinuation, true, half)), 1009},
	}
	for name, test := range cases {
		t.Log(name)
		atPeer, atHop := g.link(g.peer(name))
		_, _ = atPeer.Conn.Write(slices.Concat(clientFrame(ws.OpBinary, true, "\x00good"), test.stream)) // The relay need not read it all.
		if text := expectClose(t, atPeer, test.code); !strings.HasPrefix(text, "protocol_error: ") {
			t.Errorf("%s: the text is %q", name, text)
		}
		expect(t, atHop, []byte("\x00good"))
		expectClose(t, atHop, websocket.CloseGoingAway)
	}
	g.waitClosed(proxy.ReasonProtocolError, uint64(len(cases)))
	must.Succeed(t, bystander.Send([]byte("\x00still here")))
	expect(t, bystanderHop, []byte("\x00still here"))
}

func TestMessageTooBigForTCP(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "tcp", manual)
	atPeer, atHop := g.link(g.peer("exec"))
	must.Succeed(t, atPeer.Send(testkit.DataMessage(65536)))
	expectClose(t, atPeer, websocket.CloseMessageTooBig)
	if rest, err := io.ReadAll(atHop.Conn); err == nil || len(rest) > 0 {
		t.Errorf("the hop got %d bytes, then %v", len(rest), err)
	}
}

func TestEmptyMessageFromTheHopNeverReachesThePeer(t *testing.T) {
	eachBackend(t, manual, func(t *testing.T, g *gateway) {
		atPeer, atHop := g.link(g.peer("exec"))
		must.Succeed(t, atHop.Send(nil))
		expectClose(t, atPeer, websocket.CloseInternalServerErr)
		expectClose(t, atHop, websocket.CloseProtocolError)
		g.waitClosed(proxy.ReasonProtocolError, 1)
	})
}

// flood writes messages until the other end has stopped taking them, and
// returns how many went whole. The link cannot be written to afterwards.
func flood(t *testing.T, link *testkit.Link, frame []byte) (sent int) {
	const farMoreThanSocketsHold = 256 << 20
	for ; sent*len(frame) < farMoreThanSocketsHold; sent++ {
		must.Succeed(t, link.Conn.SetWriteDeadline(time.Now().Add(500*time.Millisecond)))
		if _, err := link.Conn.Write(frame); errors.Is(err, os.ErrDeadlineExceeded) {
			return sent
		} else if err != nil {
			t.Fatal(err)
		}
	}
	t.Fatal("the relay takes whatever it is sent")
	return 0
}

func TestSlowReaderHoldsTheSenderBack(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	atPeer, atHop := g.link(g.peer("exec"))
	payload := testkit.DataMessage(16000)
	up := flood(t, atPeer, clientFrame(ws.OpBinary, true, string(payload)))
	down := flood(t, atHop, ws.MustCompileFrame(ws.NewBinaryFrame(payload)))
	for link, count := range map[*testkit.Link]int{atHop: up, atPeer: down} {
		for range count {
			expect(t, link, payload)
		}
	}
}

func TestDisconnectTakesLeaveOfBothSides(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	atPeer, atHop := g.link(g.peer("exec"))
	info := g.server.Connections()[0]
	if info.Node != "exec" || !g.server.Disconnect(info.ID) {
		t.Fatalf("the connection is %+v", info)
	}
	for _, link := range []*testkit.Link{atPeer, atHop} {
		if text := expectClose(t, link, websocket.CloseGoingAway); text != "disconnected" {
			t.Errorf("the text is %q", text)
		}
	}
	g.waitClosed(proxy.ReasonDisconnected, 1)
}
