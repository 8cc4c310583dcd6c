package carrier

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
)

var errRetired = errors.New("the tunnel is closing")

// connection is what differs between the carriers.
type connection interface {
	Context() context.Context
	CloseWithError(Code, string) error
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	open(context.Context) (io.ReadWriteCloser, error)
	accept() (io.ReadWriteCloser, error)
	// received changes whenever anything arrives.
	received() uint64
}

// Timeouts are the gateway's, which it tells the site.
type Timeouts struct {
	Unresponsive, Resume time.Duration
}

// Tunnel is one connection with its control stream, as either end sees it.
//
// Closing a connection discards what is in flight and what is unread. So a
// tunnel that is no longer wanted retires, and closes once both ends have
// closed their last stream.
type Tunnel struct {
	conn    connection
	control io.ReadWriter
	// wake tells the writer that the outbox is not empty.
	wake chan struct{}
	// retired ends once the tunnel takes no more streams.
	retired context.Context
	retire  context.CancelFunc
	// reported holds the newest value of each kind of message that gives a figure.
	reported [kindKeyChanged + 1]atomic.Uint64
	// socket is the last sample of a TLS carrier's.
	socket atomic.Pointer[pump.Sample]

	mu      sync.Mutex
	streams int
	// outbox keeps the newest message of each kind, which bounds it.
	outbox       map[messageKind]message
	otherEndDone bool
	// silence is how long received has stood at lastReceived.
	lastReceived uint64
	silence      time.Duration
}

func newTunnel(conn connection, control io.ReadWriter) *Tunnel {
	if stream, ok := control.(*quic.Stream); ok {
		stream.SetPriority(0, false)
	}
	t := &Tunnel{conn: conn, control: control, outbox: map[messageKind]message{}, wake: make(chan struct{}, 1)}
	t.retired, t.retire = context.WithCancel(context.Background())
	t.socket.Store(new(pump.Sample))
	return t
}

// run serves the control stream until the connection ends. It passes pings and pongs to onPing.
func (t *Tunnel) run(onPing func(message)) {
	var writer sync.WaitGroup
	defer writer.Wait()
	defer t.Close(codeProtocolError, "the control stream ended")
	writer.Go(t.writeMessages)
	reader := bufio.NewReaderSize(t.control, 512)
	var m message
	for binary.Read(reader, binary.BigEndian, &m) == nil {
		switch m.Kind {
		case kindPing, kindPong:
			if m.Features&featureResume == 0 {
				t.Close(codeProtocolError, "one end's meshgate is too old to resume links; upgrade it")
				return
			}
			onPing(m)
		case kindLoss, kindRoundTrip, kindUnresponsive, kindResume, kindKeyChanged:
			t.reported[m.Kind].Store(min(m.Value, math.MaxInt64))
		case kindRetire:
			t.Retire()
		case kindDone:
			t.mu.Lock()
			t.otherEndDone = true
			t.mu.Unlock()
			t.Retire()
		}
	}
}

func (t *Tunnel) writeMessages() {
	var batch []byte
	for {
		select {
		case <-t.wake:
		case <-t.conn.Context().Done():
			return
		}
		t.mu.Lock()
		batch = batch[:0]
		for _, m := range t.outbox {
			batch, _ = binary.Append(batch, binary.BigEndian, m) // It fails only for a type of no fixed size.
		}
		clear(t.outbox)
		finished := t.isDone() && t.otherEndDone
		t.mu.Unlock()
		if finished {
			t.Close(CodeClosed, "")
			return
		}
		if _, err := t.control.Write(batch); err != nil {
			t.Close(codeProtocolError, "the control stream was cancelled")
			return
		}
	}
}

// isDone reports that this end has retired, and has closed its last stream. It needs t.mu.
func (t *Tunnel) isDone() bool { return t.IsRetired() && t.streams == 0 }

// reportIfDone needs t.mu.
func (t *Tunnel) reportIfDone() {
	if t.isDone() {
		t.post(message{Kind: kindDone})
	}
}

// post queues a message. It needs t.mu.
func (t *Tunnel) post(m message) {
	t.outbox[m.Kind] = m
	resource.Signal(t.wake)
}

func (t *Tunnel) send(m message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.post(m)
}

// Kind says which carrier the tunnel has.
func (t *Tunnel) Kind() Kind {
	if _, ok := t.conn.(quicConnection); ok {
		return QUIC
	}
	return TLS
}

// RoundTrip is the smoothed round-trip time.
func (t *Tunnel) RoundTrip() time.Duration {
	if conn, ok := t.conn.(quicConnection); ok {
		return conn.ConnectionStats().SmoothedRTT
	}
	return time.Duration(t.reported[kindRoundTrip].Load())
}

// FollowPath applies a choice of congestion control to a TLS carrier, and notes
// what its socket says. Each end calls it at every heartbeat.
func (t *Tunnel) FollowPath(congestion string) {
	if conn, ok := t.conn.(*segments); ok {
		pump.SetCongestion(conn.wire.Conn, congestion)
		t.socket.Store(new(pump.SampleOf(conn.wire.Conn)))
	}
}

// Congestion names the congestion control of what this end sends.
func (t *Tunnel) Congestion() string {
	if t.Kind() == QUIC {
		return "reno" // quic-go has no other.
	}
	return t.socket.Load().Congestion
}

// Loss returns the share of packets lost on the way out and on the way in.
func (t *Tunnel) Loss() (outward, inward float64) {
	outward = t.socket.Load().Loss()
	if conn, ok := t.conn.(quicConnection); ok {
		stats := conn.ConnectionStats()
		outward = float64(stats.PacketsLost) / float64(max(stats.PacketsSent, 1))
	}
	return outward, min(float64(t.reported[kindLoss].Load())/1e6, 1)
}

// reportLoss tells the other end what it cannot measure itself.
func (t *Tunnel) reportLoss() {
	if outward, _ := t.Loss(); outward > 0 {
		t.send(message{Kind: kindLoss, Value: uint64(outward * 1e6)})
	}
}

// Watch is to be called once in each interval. It closes a tunnel that has been
// silent for limit. It counts calls and not time, so that a process which was
// stopped reads what came meanwhile before it judges.
func (t *Tunnel) Watch(interval, limit time.Duration) {
	received := t.conn.received()
	t.mu.Lock()
	t.silence += interval
	if received != t.lastReceived {
		t.lastReceived, t.silence = received, 0
	}
	t.mu.Unlock()
	if t.Silence() >= limit {
		t.Close(codeProtocolError, errSilent.Error())
	}
}

// Silence is how long nothing has arrived, as far as Watch has seen.
func (t *Tunnel) Silence() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.silence
}

// Streams counts the open streams.
func (t *Tunnel) Streams() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.streams
}

// Stream carries one link, which has its own flow control and always reads at once.
type Stream struct {
	io.ReadWriteCloser
	tunnel *Tunnel
	closed atomic.Bool
}

// RoundTrip is that of the stream's tunnel.
func (s *Stream) RoundTrip() time.Duration { return s.tunnel.RoundTrip() }

// Close does not wait, and ends any Read or Write. What was written is still sent.
func (s *Stream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	err := s.ReadWriteCloser.Close()
	s.tunnel.mu.Lock()
	defer s.tunnel.mu.Unlock()
	s.tunnel.streams--
	s.tunnel.reportIfDone()
	return err
}

// adopt makes a stream part of the tunnel, or closes it.
func (t *Tunnel) adopt(raw io.ReadWriteCloser) (*Stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.IsRetired() {
		raw.Close()
		return nil, errRetired
	}
	t.streams++
	return &Stream{ReadWriteCloser: raw, tunnel: t}, nil
}

// IsRetired reports whether the tunnel takes no more streams.
func (t *Tunnel) IsRetired() bool { return t.retired.Err() != nil }

// Retire lets the open streams run on, and closes the tunnel after the last.
func (t *Tunnel) Retire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.IsRetired() {
		t.retire()
		t.post(message{Kind: kindRetire})
	}
	t.reportIfDone()
}

// Shutdown closes the tunnel as soon as both ends have closed their streams, or shutdownGrace has passed.
func (t *Tunnel) Shutdown() {
	t.Retire()
	select {
	case <-t.conn.Context().Done():
	case <-time.After(shutdownGrace):
		t.Close(CodeClosed, "")
	}
}

// Close drops the connection at once. It does nothing to one that has ended.
func (t *Tunnel) Close(code Code, why string) { _ = t.conn.CloseWithError(code, why) }

// Err returns why the connection ended, or nil.
func (t *Tunnel) Err() error { return context.Cause(t.conn.Context()) }

// Remote is the last address of the other end's that answered a challenge.
func (t *Tunnel) Remote() netip.AddrPort { return pump.AddrPort(t.conn.RemoteAddr()) }

// Local is the address that the site dialled.
func (t *Tunnel) Local() netip.AddrPort { return pump.AddrPort(t.conn.LocalAddr()) }
