package tunnel

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
)

var (
	errRetired        = errors.New("the tunnel is closing")
	errTooManyStreams = fmt.Errorf("the site is at its limit of %d tunnelled connections", maxStreamsPerSite)
)

// quota is what one site may hold, over all of its tunnels.
type quota struct {
	streams atomic.Int64
	pool    pool
}

// link is one QUIC connection with its control stream, as either end sees it.
//
// Closing a QUIC connection discards what is in flight and what is unread. So
// a link that is no longer wanted retires, and closes once both ends have
// closed their last stream.
type link struct {
	conn    *quic.Conn
	control *quic.Stream
	quota   *quota
	// wake tells the writer that the outbox is not empty.
	wake chan struct{}
	// retired is closed once the link takes no more streams.
	retired chan struct{}

	mu      sync.Mutex
	streams map[quic.StreamID]*stream
	// outbox keeps the newest value of each message, which bounds it.
	outbox       map[subject]uint64
	otherEndDone bool
}

type subject struct {
	kind   messageKind
	stream quic.StreamID
}

func newLink(conn *quic.Conn, control *quic.Stream, q *quota) *link {
	control.SetPriority(0, false)
	return &link{
		conn:    conn,
		control: control,
		quota:   q,
		wake:    make(chan struct{}, 1),
		retired: make(chan struct{}),
		streams: map[quic.StreamID]*stream{},
		outbox:  map[subject]uint64{},
	}
}

// run serves the control stream and returns why the connection ended. It
// passes pings and pongs to onBeat.
func (l *link) run(onBeat func(message)) error {
	var writer sync.WaitGroup
	writer.Go(l.writeMessages)
	l.readMessages(onBeat)
	_ = l.conn.CloseWithError(codeProtocolError, "the control stream ended") // Nothing, if it is closed already.
	writer.Wait()
	return context.Cause(l.conn.Context())
}

func (l *link) readMessages(onBeat func(message)) {
	reader := bufio.NewReaderSize(l.control, 32*messageSize)
	var raw [messageSize]byte
	for {
		if _, err := io.ReadFull(reader, raw[:]); err != nil {
			return
		}
		switch m := parseMessage(raw); m.kind {
		case kindPing, kindPong:
			onBeat(m)
		case kindCredit:
			l.mu.Lock()
			s := l.streams[m.stream]
			l.mu.Unlock()
			if s != nil {
				s.addCredit(m.value)
			}
		case kindRetire:
			l.retire()
		case kindDone:
			l.mu.Lock()
			l.otherEndDone = true
			l.mu.Unlock()
			l.retire()
		}
	}
}

func (l *link) writeMessages() {
	var batch []byte
	for {
		select {
		case <-l.wake:
		case <-l.conn.Context().Done():
			return
		}
		l.mu.Lock()
		batch = batch[:0]
		for about, value := range l.outbox {
			batch = message{about.kind, about.stream, value}.appendTo(batch)
		}
		clear(l.outbox)
		_, finished := l.partingState()
		l.mu.Unlock()
		if finished {
			l.close()
			return
		}
		if _, err := l.control.Write(batch); err != nil {
			_ = l.conn.CloseWithError(codeProtocolError, "the control stream was cancelled")
			return
		}
	}
}

// partingState reports whether this end, and both ends, are done. It needs l.mu.
func (l *link) partingState() (done, bothDone bool) {
	done = l.isRetired() && len(l.streams) == 0
	return done, done && l.otherEndDone
}

// post queues a message. It needs l.mu.
func (l *link) post(m message) {
	l.outbox[subject{m.kind, m.stream}] = m.value
	signal(l.wake)
}

func (l *link) send(m message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.post(m)
}

func (l *link) grant(id quic.StreamID, limit uint64) {
	l.send(message{kind: kindCredit, stream: id, value: limit})
}

func (l *link) roundTrip() time.Duration {
	return l.conn.ConnectionStats().SmoothedRTT
}

// adopt makes a QUIC stream part of the link. After an error, the caller still owns it.
func (l *link) adopt(raw *quic.Stream) (*stream, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isRetired() {
		return nil, errRetired
	}
	if l.quota.streams.Add(1) > maxStreamsPerSite {
		l.quota.streams.Add(-1)
		return nil, errTooManyStreams
	}
	s := &stream{link: l, quic: raw, wake: make(chan struct{}, 1), window: newWindow(&l.quota.pool), credit: ownWindow}
	l.streams[raw.StreamID()] = s
	return s, nil
}

func (l *link) forget(s *stream) {
	l.quota.streams.Add(-1)
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.streams, s.quic.StreamID())
	delete(l.outbox, subject{kindCredit, s.quic.StreamID()})
	if done, _ := l.partingState(); done {
		l.post(message{kind: kindDone})
	}
}

func (l *link) isRetired() bool {
	select {
	case <-l.retired:
		return true
	default:
		return false
	}
}

// retire lets the open streams run on, and closes the link after the last.
func (l *link) retire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isRetired() {
		close(l.retired)
		l.post(message{kind: kindRetire})
	}
	if done, _ := l.partingState(); done {
		l.post(message{kind: kindDone})
	}
}

// part closes every stream with cause, and then the link, as soon as the other
// end has read their last bytes or partingTime has passed.
func (l *link) part(cause error) {
	l.retire()
	l.mu.Lock()
	open := slices.Collect(maps.Values(l.streams))
	l.mu.Unlock()
	for _, s := range open {
		s.closeWith(cause)
	}
	select {
	case <-l.conn.Context().Done():
	case <-time.After(partingTime):
		l.close()
	}
}

func (l *link) close() {
	_ = l.conn.CloseWithError(codeClosed, "") // It has no failure.
}
