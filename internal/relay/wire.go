package relay

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	recordHeaderSize = 5
	maxRecordPayload = 16 << 10
	// standbySize is the buffer on which a connection waits if it must have one.
	standbySize = 4 << 10
)

// errDrained interrupts a TLS read that needs more than the last fill brought.
// crypto/tls takes a temporary error in its stride, and resumes on the next read.
var errDrained net.Error = syscall.EAGAIN

// wire lies between a socket and TLS, so that one system call moves many records.
type wire struct {
	net.Conn

	// The reading goroutine owns these.
	waiter  pump.Conn // nil if only a read can tell that the socket has input
	standby []byte
	input   buffer
	unread  []byte
	filled  bool // the last read left no room, so more is probably waiting
	record  recordCursor
	// noFill makes Read return errDrained where it would otherwise fill.
	noFill bool
	// standbyOnly keeps fill to the standby buffer.
	standbyOnly bool

	// These count the socket's bytes, and writing is true during a write to it.
	read, written atomic.Int64
	writing       atomic.Bool
	// failure keeps the socket's first error, which the system reports only once.
	failureMu sync.Mutex
	failure   error

	// TLS may write from the reading goroutine too.
	mu     sync.Mutex
	corked bool
	output buffer
}

// fill waits for input and reads a batch of it. What was unread is dropped.
func (w *wire) fill() error {
	w.input.release()
	w.unread = nil
	if w.waiter != nil && !w.filled && !w.standbyOnly {
		if err := w.waiter.WaitRead(); errors.Is(err, errors.ErrUnsupported) {
			w.waiter = nil
		} else if err != nil {
			return w.noted(err)
		}
	}
	var room []byte
	if (w.waiter != nil || w.filled) && !w.standbyOnly {
		room = w.input.borrow()[:batchSize]
	} else {
		if w.standby == nil {
			w.standby = make([]byte, standbySize)
		}
		room = w.standby
	}
	n, err := w.Conn.Read(room)
	w.unread, w.filled = room[:n], n == len(room)
	if n > 0 {
		w.read.Add(int64(n))
		return nil // An error that came with data comes again.
	}
	return w.noted(err)
}

// noted returns err, having kept it if it says that the socket has failed.
func (w *wire) noted(err error) error {
	if err != nil && !isEOF(err) && !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = w.noteFailure(func() error { return err })
	}
	return err
}

// noteFailure returns the socket's failure, and calls find if none is known yet.
func (w *wire) noteFailure(find func() error) error {
	w.failureMu.Lock()
	defer w.failureMu.Unlock()
	if w.failure == nil {
		w.failure = find()
	}
	return w.failure
}

// take hands out everything unread. It is valid until the next fill.
func (w *wire) take() []byte {
	taken := w.unread
	w.unread = nil
	return taken
}

// Read serves crypto/tls, and never reads past the end of a record. So TLS
// holds no input that the relay does not know of, and its buffer, which never
// shrinks, grows no larger than one record.
func (w *wire) Read(p []byte) (int, error) {
	for len(w.unread) == 0 {
		if w.noFill {
			return 0, errDrained
		}
		if err := w.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, w.unread[:w.record.advance(w.unread[:min(len(p), len(w.unread))])])
	w.unread = w.unread[n:]
	return n, nil
}

func (w *wire) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.corked {
		w.output.add(p)
		return len(p), nil
	}
	return w.write(p)
}

func (w *wire) write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	w.writing.Store(true)
	defer w.writing.Store(false)
	n, err := w.Conn.Write(p)
	w.written.Add(int64(n))
	return n, w.noted(err)
}

// SetWriteDeadline keeps crypto/tls from putting a deadline of its own on its closing alert.
func (*wire) SetWriteDeadline(time.Time) error { return nil }

// cork holds back writes until uncork, which sends them as one.
func (w *wire) cork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corked = true
}

func (w *wire) uncork() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.output.release()
	w.corked = false
	_, err := w.write(w.output.bytes)
	return err
}

// recordCursor follows the boundaries of the TLS records in a stream.
type recordCursor struct {
	header     [recordHeaderSize]byte
	headerSeen int
	bodyLeft   int
}

// advance moves over as much of p as belongs to the current record.
func (c *recordCursor) advance(p []byte) (n int) {
	if c.headerSeen < recordHeaderSize {
		n = copy(c.header[c.headerSeen:], p)
		c.headerSeen += n
		if c.headerSeen < recordHeaderSize {
			return n
		}
		c.bodyLeft = int(binary.BigEndian.Uint16(c.header[3:]))
	}
	body := min(c.bodyLeft, len(p)-n)
	c.bodyLeft -= body
	if c.bodyLeft == 0 {
		c.headerSeen = 0
	}
	return n + body
}
