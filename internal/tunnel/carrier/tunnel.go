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

// Tunnel is one connection with its control stream, as either end sees it.
//
// Closing a connection discards what is in flight and what is unread. So a
// tunnel that is no longer wanted retires, and closes once both ends have
// closed their last stream.
type Tunnel struct {
	conn    connection
	control io.ReadWriter
	// Kind says which carrier it has.
	Kind Kind
	// outbox keeps the newest message of each kind, which bounds it. Wake tells the writer of one.
	outbox [kindKeyChanged + 1]atomic.Pointer[message]
	wake   chan struct{}
	// retired ends once the tunnel takes no more streams.
	retired context.Context
	retire  context.CancelFunc
	// reported holds the newest value of each kind of message that gives a figure.
	reported [kindKeyChanged + 1]atomic.Uint64
	// path is what the last heartbeat found.
	path atomic.Pointer[path]
	// silence is how long received has stood at lastReceived, which belongs to the caller of Watch.
	silence      atomic.Int64
	lastReceived uint64
	otherEndDone atomic.Bool
	streams      atomic.Int32
}

// path describes what this end sends.
type path struct {
	congestion string
	loss       float64
}

func newTunnel(conn connection, control io.ReadWriter) *Tunnel {
	t := &Tunnel{conn: conn, control: control, Kind: TLS, wake: make(chan struct{}, 1)}
	if stream, ok := control.(*quic.Stream); ok {
		stream.SetPriority(0, false)
		t.Kind = QUIC
	}
	t.retired, t.retire = context.WithCancel(context.Background())
	t.path.Store(new(path))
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
			t.otherEndDone.Store(true)
			t.Retire()
		}
	}
}

func (t *Tunnel) writeMessages() {
	for {
		select {
		case <-t.wake:
		case <-t.conn.Context().Done():
			return
		}
		var batch []message
		for kind := range t.outbox {
			if m := t.outbox[kind].Swap(nil); m != nil {
				batch = append(batch, *m)
			}
		}
		if t.otherEndDone.Load() && t.isDone() {
			t.Close(CodeClosed, "")
			return
		}
		if binary.Write(t.control, binary.BigEndian, batch) != nil {
			t.Close(codeProtocolError, "the control stream was cancelled")
			return
		}
	}
}

// isDone reports that this end has retired, and has closed its last stream.
func (t *Tunnel) isDone() bool { return t.IsRetired() && t.Streams() == 0 }

func (t *Tunnel) reportIfDone() {
	if t.isDone() {
		t.send(message{Kind: kindDone})
	}
}

func (t *Tunnel) send(m message) {
	t.outbox[m.Kind].Store(&m)
	resource.Signal(t.wake)
}

// RoundTrip is the smoothed round-trip time.
func (t *Tunnel) RoundTrip() time.Duration {
	if conn, ok := t.conn.(quicConnection); ok {
		return conn.ConnectionStats().SmoothedRTT
	}
	return time.Duration(t.reported[kindRoundTrip].Load())
}

// followPath applies a choice of congestion control to a TLS carrier, and tells the
// other end the loss that it cannot measure itself. Each end calls it at every heartbeat.
func (t *Tunnel) followPath(congestion string) {
	var now path
	switch conn := t.conn.(type) {
	case *segments:
		pump.SetCongestion(conn.wire.Conn, congestion)
		sample := pump.SampleOf(conn.wire.Conn)
		now = path{sample.Congestion, sample.Loss()}
	case quicConnection:
		stats := conn.ConnectionStats()
		now = path{"reno", float64(stats.PacketsLost) / float64(max(stats.PacketsSent, 1))} // quic-go has no other.
	}
	t.path.Store(&now)
	if now.loss > 0 {
		t.send(message{Kind: kindLoss, Value: uint64(now.loss * 1e6)})
	}
}

// Congestion names the congestion control of what this end sends.
func (t *Tunnel) Congestion() string { return t.path.Load().congestion }

// Loss returns the share of packets lost on the way out and on the way in.
func (t *Tunnel) Loss() (outward, inward float64) {
	return t.path.Load().loss, min(float64(t.reported[kindLoss].Load())/1e6, 1)
}

// Watch is to be called once in each interval. It closes a tunnel that has been
// silent for limit. It counts calls and not time, so that a process which was
// stopped reads what came meanwhile before it judges.
func (t *Tunnel) Watch(interval, limit time.Duration) {
	if received := t.conn.received(); received != t.lastReceived {
		t.lastReceived = received
		t.silence.Store(0)
	} else if t.silence.Add(int64(interval)) >= int64(limit) {
		t.Close(codeProtocolError, "the other end has been silent for too long")
	}
}

// Silence is how long nothing has arrived, as far as Watch has seen.
func (t *Tunnel) Silence() time.Duration { return time.Duration(t.silence.Load()) }

// Streams counts the open streams.
func (t *Tunnel) Streams() int { return int(t.streams.Load()) }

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
	s.tunnel.streams.Add(-1)
	s.tunnel.reportIfDone()
	return err
}

// adopt makes a stream part of the tunnel, or closes it.
func (t *Tunnel) adopt(raw io.ReadWriteCloser) (*Stream, error) {
	s := &Stream{ReadWriteCloser: raw, tunnel: t}
	t.streams.Add(1) // First, so that a tunnel which retires meanwhile waits for it.
	if t.IsRetired() {
		s.Close()
		return nil, errRetired
	}
	return s, nil
}

// IsRetired reports whether the tunnel takes no more streams.
func (t *Tunnel) IsRetired() bool { return t.retired.Err() != nil }

// Retire lets the open streams run on, and closes the tunnel after the last.
func (t *Tunnel) Retire() {
	if !t.IsRetired() {
		t.retire()
		t.send(message{Kind: kindRetire})
	}
	t.reportIfDone()
}

// Shutdown closes the tunnel as soon as both ends have closed their streams, or shutdownGrace has passed.
func (t *Tunnel) Shutdown() {
	t.Retire()
	resource.Sleep(t.conn.Context(), shutdownGrace)
	t.Close(CodeClosed, "")
}

// Close drops the connection at once. It does nothing to one that has ended.
func (t *Tunnel) Close(code Code, why string) { _ = t.conn.CloseWithError(code, why) }

// Err returns why the connection ended, or nil.
func (t *Tunnel) Err() error { return context.Cause(t.conn.Context()) }

// Remote is the last address of the other end's that answered a challenge.
func (t *Tunnel) Remote() netip.AddrPort { return pump.AddrPort(t.conn.RemoteAddr()) }

// Local is the address that the site dialled.
func (t *Tunnel) Local() netip.AddrPort { return pump.AddrPort(t.conn.LocalAddr()) }
