package carrier

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
)

var (
	errRetired = errors.New("the tunnel is closing")
	// ErrTooManyStreams refuses a stream past [MaxStreams].
	ErrTooManyStreams = fmt.Errorf("the site is at its limit of %d tunnelled connections", MaxStreams)
)

// Quota is what one site may hold, over all of its tunnels.
type Quota struct {
	streams atomic.Int64
	pool    pool
}

// Streams counts the site's open streams.
func (q *Quota) Streams() int { return int(q.streams.Load()) }

// Tunnel is one QUIC connection with its control stream, as either end sees it.
//
// Closing a QUIC connection discards what is in flight and what is unread. So
// a tunnel that is no longer wanted retires, and closes once both ends have
// closed their last stream.
type Tunnel struct {
	conn    *quic.Conn
	control *quic.Stream
	quota   *Quota
	// wake tells the writer that the outbox is not empty.
	wake chan struct{}
	// retired is closed once the tunnel takes no more streams.
	retired chan struct{}

	mu      sync.Mutex
	streams map[quic.StreamID]*Stream
	// outbox keeps the newest value of each message, which bounds it.
	outbox       map[subject]uint64
	otherEndDone bool
}

type subject struct {
	kind   messageKind
	stream quic.StreamID
}

func newTunnel(conn *quic.Conn, control *quic.Stream, q *Quota) *Tunnel {
	control.SetPriority(0, false)
	return &Tunnel{
		conn:    conn,
		control: control,
		quota:   q,
		wake:    make(chan struct{}, 1),
		retired: make(chan struct{}),
		streams: map[quic.StreamID]*Stream{},
		outbox:  map[subject]uint64{},
	}
}

// run serves the control stream until the connection ends. It passes
// pings and pongs to onPing.
func (t *Tunnel) run(onPing func(message)) {
	var writer sync.WaitGroup
	writer.Go(t.writeMessages)
	t.readMessages(onPing)
	t.Close(codeProtocolError, "the control stream ended")
	writer.Wait()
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
			s := t.streams[m.stream]
			t.mu.Unlock()
			if s != nil {
				s.addCredit(m.value)
			}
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
			batch = message{about.kind, about.stream, value}.appendTo(batch)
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
	done = t.IsRetired() && len(t.streams) == 0
	return done, done && t.otherEndDone
}

// post queues a message. It needs t.mu.
func (t *Tunnel) post(m message) {
	t.outbox[subject{m.kind, m.stream}] = m.value
	tunnel.Signal(t.wake)
}

func (t *Tunnel) send(m message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.post(m)
}

// RoundTrip is the smoothed round-trip time.
func (t *Tunnel) RoundTrip() time.Duration {
	return t.conn.ConnectionStats().SmoothedRTT
}

// adopt makes a QUIC stream part of the tunnel. After an error, the caller still owns it.
func (t *Tunnel) adopt(raw *quic.Stream) (*Stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.IsRetired() {
		return nil, errRetired
	}
	if t.quota.streams.Add(1) > MaxStreams {
		t.quota.streams.Add(-1)
		return nil, ErrTooManyStreams
	}
	s := &Stream{tunnel: t, quic: raw, wake: make(chan struct{}, 1), window: newWindow(&t.quota.pool), credit: ownWindow}
	t.streams[raw.StreamID()] = s
	return s, nil
}

func (t *Tunnel) forget(s *Stream) {
	t.quota.streams.Add(-1)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.streams, s.quic.StreamID())
	delete(t.outbox, subject{kindCredit, s.quic.StreamID()})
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

// Shutdown closes every stream with cause, and then the tunnel, as soon as the other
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
