package carrier

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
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
	quota   *tunnel.Quota
	// wake tells the writer that the outbox is not empty.
	wake chan struct{}
	// retired is closed once the tunnel takes no more streams.
	retired   chan struct{}
	resumable atomic.Bool
	// reported holds the newest value of each kind of message that gives a figure.
	reported [kindKeyChanged + 1]atomic.Uint64

	mu          sync.Mutex
	streams     map[uint64]*Stream
	linkStreams int
	// outbox keeps the newest value of each message, which bounds it.
	outbox       map[subject]uint64
	otherEndDone bool
	// silence is how long received has stood at lastReceived.
	lastReceived uint64
	silence      time.Duration
}

type subject struct {
	kind messageKind
	of   uint64
}

func newTunnel(conn connection, control io.ReadWriter, q *tunnel.Quota) *Tunnel {
	if stream, ok := control.(*quic.Stream); ok {
		stream.SetPriority(0, false)
	}
	return &Tunnel{
		conn: conn, control: control, quota: q,
		wake: make(chan struct{}, 1), retired: make(chan struct{}),
		streams: map[uint64]*Stream{}, outbox: map[subject]uint64{},
	}
}

// run serves the control stream until the connection ends. It passes pings and pongs to onPing.
func (t *Tunnel) run(onPing func(message)) {
	var writer sync.WaitGroup
	defer writer.Wait()
	defer t.Close(codeProtocolError, "the control stream ended")
	writer.Go(t.writeMessages)
	t.readMessages(onPing)
}

func (t *Tunnel) readMessages(onPing func(message)) {
	reader := bufio.NewReaderSize(t.control, 32*messageSize)
	var raw [messageSize]byte
	for {
		if _, err := io.ReadFull(reader, raw[:]); err != nil {
			return
		}
		switch m := parseMessage(raw); m.kind {
		case kindPing, kindPong:
			onPing(m)
		case kindCredit:
			t.mu.Lock()
			s := t.streams[m.subject]
			t.mu.Unlock()
			if s != nil {
				s.addCredit(m.value)
			}
		case kindLoss, kindRoundTrip, kindUnresponsive, kindResume, kindKeyChanged:
			t.reported[m.kind].Store(min(m.value, math.MaxInt64))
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
		for about, value := range t.outbox {
			batch = message{about.kind, about.of, value}.appendTo(batch)
		}
		clear(t.outbox)
		_, finished := t.finished()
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

// finished reports whether this end, and both ends, are done. It needs t.mu.
func (t *Tunnel) finished() (done, bothDone bool) {
	done = t.IsRetired() && len(t.streams)+t.linkStreams == 0
	return done, done && t.otherEndDone
}

// post queues a message. It needs t.mu.
func (t *Tunnel) post(m message) {
	t.outbox[subject{m.kind, m.subject}] = m.value
	tunnel.Signal(t.wake)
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

// Resumable reports whether the tunnel's streams carry resumable links.
func (t *Tunnel) Resumable() bool { return t.resumable.Load() }

// RoundTrip is the smoothed round-trip time.
func (t *Tunnel) RoundTrip() time.Duration {
	if conn, ok := t.conn.(quicConnection); ok {
		return conn.ConnectionStats().SmoothedRTT
	}
	return time.Duration(t.reported[kindRoundTrip].Load())
}

// Loss returns the share of packets lost on the way out and on the way in. TLS shows none.
func (t *Tunnel) Loss() (outward, inward float64) {
	if conn, ok := t.conn.(quicConnection); ok {
		outward = conn.lossRatio()
	}
	return outward, min(float64(t.reported[kindLoss].Load())/1e6, 1)
}

// reportLoss tells the other end what it cannot measure itself.
func (t *Tunnel) reportLoss() {
	if outward, _ := t.Loss(); outward > 0 && t.Resumable() {
		t.send(message{kind: kindLoss, value: uint64(outward * 1e6)})
	}
}

// Watch is to be called once in each interval. It closes a tunnel that has been
// silent for limit. It counts calls and not time, so that a process which was
// stopped reads what came meanwhile before it judges.
func (t *Tunnel) Watch(interval, limit time.Duration) {
	received := t.conn.received()
	t.mu.Lock()
	if t.silence += interval; received != t.lastReceived {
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
	return len(t.streams) + t.linkStreams
}

// LinkStream carries a resumable link, which has its own flow control and always reads at once.
type LinkStream struct {
	io.ReadWriteCloser
	tunnel *Tunnel
	closed atomic.Bool
}

// RoundTrip is that of the stream's tunnel.
func (s *LinkStream) RoundTrip() time.Duration { return s.tunnel.RoundTrip() }

// Close does not wait, and ends any Read or Write. What was written is still sent.
func (s *LinkStream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	defer s.tunnel.forget(func() { s.tunnel.linkStreams-- })
	return s.ReadWriteCloser.Close()
}

// adoptLink makes a stream part of the tunnel, or closes it.
func (t *Tunnel) adoptLink(raw io.ReadWriteCloser) (*LinkStream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.IsRetired() {
		raw.Close()
		return nil, errRetired
	}
	t.linkStreams++
	return &LinkStream{ReadWriteCloser: raw, tunnel: t}, nil
}

// adopt makes a plain stream part of the tunnel, or closes it after lastWords.
func (t *Tunnel) adopt(raw io.ReadWriteCloser, lastWords []byte) (s *Stream, err error) {
	stream := raw.(*quicStream).Stream // A TLS carrier is always resumable.
	t.mu.Lock()
	defer t.mu.Unlock()
	if err = errRetired; !t.IsRetired() {
		err = t.quota.Add()
	}
	if err != nil {
		_ = stream.TryWriteAll(lastWords) // Without them, the peer still sees the close.
		raw.Close()
		return nil, err
	}
	s = &Stream{tunnel: t, quic: stream, wake: make(chan struct{}, 1), window: newWindow(t.quota), credit: tunnel.OwnWindow}
	t.streams[uint64(stream.StreamID())] = s
	return s, nil
}

func (t *Tunnel) forgetPlain(id uint64) {
	t.quota.Remove()
	t.forget(func() {
		delete(t.streams, id)
		delete(t.outbox, subject{kindCredit, id})
	})
}

// forget calls remove under mu, and then sees whether that was the last stream.
func (t *Tunnel) forget(remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	remove()
	if done, _ := t.finished(); done {
		t.post(message{kind: kindDone})
	}
}

// IsRetired reports whether the tunnel takes no more streams.
func (t *Tunnel) IsRetired() bool {
	select {
	case <-t.retired:
		return true
	default:
		return false
	}
}

// Retire lets the open streams run on, and closes the tunnel after the last.
func (t *Tunnel) Retire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.IsRetired() {
		close(t.retired)
		t.post(message{kind: kindRetire})
	}
	if done, _ := t.finished(); done {
		t.post(message{kind: kindDone})
	}
}

// Shutdown closes every plain stream with cause, and then the tunnel, as soon as the other
// end has read their last bytes or shutdownGrace has passed.
func (t *Tunnel) Shutdown(cause error) {
	t.Retire()
	t.mu.Lock()
	open := slices.Collect(maps.Values(t.streams))
	t.mu.Unlock()
	for _, s := range open {
		s.cut(cause)
	}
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
