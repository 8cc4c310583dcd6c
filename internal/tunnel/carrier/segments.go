package carrier

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	segmentOpen = iota + 1
	segmentData
	segmentClose
	segmentGoodbye

	segmentHeaderSize = 1 + 4 + 2
	maxSegment        = 1<<16 - 1

	// sendAhead is what may wait for the socket. It is all that a small message waits behind here.
	sendAhead = 32 << 10
	// maxUnsent stops an end that causes answers and never reads them.
	maxUnsent = 1 << 20
	// goodbyeTime bounds the wait to send the last segments.
	goodbyeTime = 250 * time.Millisecond
)

// segments is the TLS carrier: many streams on one connection. It is not a
// general multiplexer, as it has no flow control: a stream that is not read
// stops them all. That is safe because links have their own, and always read.
type segments struct {
	secure io.ReadWriter
	wire   *wire
	remote net.Addr

	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	control *segmentStream
	// atGateway says that the other end may open streams, which then wait in accepted.
	atGateway bool
	accepted  chan *segmentStream
	// writers lets them wait for room in the order that they came. The other two say that there is room, and work.
	writers, room, work chan struct{}

	mu      sync.Mutex
	streams map[uint32]*segmentStream
	lastID  uint32
	unsent  []byte
}

func newSegments(secure io.ReadWriter, w *wire, remote net.Addr, atGateway bool) *segments {
	c := &segments{
		secure: secure, wire: w, remote: remote, atGateway: atGateway, accepted: make(chan *segmentStream), streams: map[uint32]*segmentStream{},
		writers: make(chan struct{}, 1), room: make(chan struct{}, 1), work: make(chan struct{}, 1),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.control = c.add(0)
	return c
}

func (c *segments) start() {
	c.running.Go(func() { c.cancel(c.read()) })
	c.running.Go(c.write)
	context.AfterFunc(c.ctx, func() { _ = c.wire.SetWriteDeadline(time.Now().Add(goodbyeTime)) }) // It fails only on a closed socket.
}

func (c *segments) Context() context.Context { return c.ctx }
func (c *segments) LocalAddr() net.Addr      { return c.wire.LocalAddr() }
func (c *segments) RemoteAddr() net.Addr     { return c.remote }
func (c *segments) received() uint64         { return c.wire.reads.Load() }

func (c *segments) CloseWithError(code Code, why string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.queue(segmentGoodbye, uint32(code), []byte(why[:min(len(why), maxSegment)]))
		c.cancel(&quic.ApplicationError{ErrorCode: code, ErrorMessage: why})
	}
	return nil
}

// add needs mu.
func (c *segments) add(id uint32) *segmentStream {
	s := &segmentStream{conn: c, id: id}
	s.PipeReader, s.in = io.Pipe()
	s.ctx, s.cancel = context.WithCancelCause(c.ctx)
	context.AfterFunc(s.ctx, func() { s.in.CloseWithError(context.Cause(s.ctx)) })
	c.streams[id], c.lastID = s, id
	return s
}

func (c *segments) open(context.Context) (io.ReadWriteCloser, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.add(c.lastID + 1)
	c.queue(segmentOpen, s.id, nil)
	return s, context.Cause(c.ctx)
}

func (c *segments) accept() (io.ReadWriteCloser, error) {
	select {
	case s := <-c.accepted:
		return s, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

// queue needs mu.
func (c *segments) queue(kind byte, id uint32, body []byte) {
	if len(c.unsent) > maxUnsent {
		c.cancel(errors.New("the other end does not read"))
		return
	}
	c.unsent = binary.BigEndian.AppendUint32(append(c.unsent, kind), id)
	c.unsent = append(binary.BigEndian.AppendUint16(c.unsent, uint16(len(body))), body...)
	resource.Signal(c.work)
}

// write sends what is queued, and closes the socket after the last of it.
func (c *segments) write() {
	defer c.wire.Close()
	var sending []byte
	for open := true; open; {
		select {
		case <-c.work:
		case <-c.ctx.Done():
			open = false
		}
		c.mu.Lock()
		sending, c.unsent = c.unsent, sending[:0]
		c.mu.Unlock()
		resource.Signal(c.room)
		if err := c.wire.writeRecords(c.secure, sending); err != nil {
			// The reader may yet find an alert or a goodbye that says why.
			resource.Sleep(c.ctx, goodbyeTime)
			c.cancel(err)
			return
		}
		if len(sending) < 1<<10 && cap(sending) > 4<<10 {
			sending = nil // Most tunnels are idle.
		}
	}
}

// read passes segments to their streams, and returns why the connection ended.
func (c *segments) read() error {
	reader := bufio.NewReaderSize(c.secure, 16<<10)
	var header [segmentHeaderSize]byte
	for {
		if _, err := io.ReadFull(reader, header[:]); err != nil {
			return err
		}
		kind, id, size := header[0], binary.BigEndian.Uint32(header[1:]), int(binary.BigEndian.Uint16(header[5:]))
		if kind == segmentGoodbye {
			why, _ := reader.Peek(min(size, reader.Size())) // What there is of it will do.
			return &quic.ApplicationError{Remote: true, ErrorCode: Code(id), ErrorMessage: string(why)}
		}
		s, valid := c.dispatch(kind, id, size)
		if !valid {
			_ = c.CloseWithError(codeProtocolError, "a segment breaks the tunnel's protocol") // It has no failure.
			return context.Cause(c.ctx)
		}
		if kind == segmentOpen {
			select {
			case c.accepted <- s:
			case <-c.ctx.Done():
			}
		}
		for size > 0 {
			if _, err := reader.Peek(1); err != nil {
				return err
			}
			body, _ := reader.Peek(min(size, reader.Buffered())) // What is buffered is there.
			if s != nil {
				_, _ = s.in.Write(body) // A stream that this end has closed drops it.
			}
			_, _ = reader.Discard(len(body))
			size -= len(body)
		}
	}
}

// dispatch returns the stream of a segment, which is nil if it has been closed.
func (c *segments) dispatch(kind byte, id uint32, size int) (s *segmentStream, valid bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s = c.streams[id]
	switch {
	case kind == segmentData:
		return s, id <= c.lastID
	case kind == segmentClose && size == 0:
		if s != nil {
			s.in.Close()
		}
		return s, id <= c.lastID
	case kind == segmentOpen && size == 0 && c.atGateway && id > c.lastID && len(c.streams) <= 2*maxLinkStreams:
		return c.add(id), true
	default:
		return nil, false
	}
}

type segmentStream struct {
	*io.PipeReader
	conn *segments
	id   uint32
	in   *io.PipeWriter
	// ctx ends when this end closes the stream, or with the connection.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (s *segmentStream) Write(p []byte) (written int, err error) {
	c := s.conn
	select {
	case c.writers <- struct{}{}:
		defer func() { <-c.writers }()
	case <-s.ctx.Done():
		return 0, context.Cause(s.ctx)
	}
	for {
		c.mu.Lock()
		for written < len(p) && len(c.unsent) < sendAhead && c.streams[s.id] == s {
			body := p[written:min(len(p), written+maxSegment)]
			c.queue(segmentData, s.id, body)
			written += len(body)
		}
		c.mu.Unlock()
		if written == len(p) {
			return written, nil
		}
		select {
		case <-c.room:
		case <-s.ctx.Done():
			return written, context.Cause(s.ctx)
		}
	}
}

func (s *segmentStream) Close() error {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.streams[s.id] == s {
		delete(c.streams, s.id)
		s.cancel(net.ErrClosed)
		c.queue(segmentClose, s.id, nil)
	}
	return s.PipeReader.Close()
}
