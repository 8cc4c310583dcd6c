package site

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	copyBufferSize = 32 << 10
	// pipePoll is how often a pipe looks for an end that failed while nothing
	// was reading or writing it.
	pipePoll = time.Second
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

// duplex is a TCP connection or a stream.
type duplex interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// end is one side of a pipe.
type end struct {
	conn duplex
	// early is sent on before anything that is read.
	early []byte
	// onFirstRead, if set, sees the first bytes that are read.
	onFirstRead func([]byte)
	counter     prometheus.Counter
	// forwarded counts the bytes that went from this end to the other.
	forwarded int64

	// drained is set once everything from this end has been passed on.
	drained atomic.Bool
	// failure is why this end can no longer be written to.
	failure atomic.Pointer[error]
}

func (e *end) fail(err error) {
	e.failure.CompareAndSwap(nil, &err)
}

// reset returns the failure, unless there is none or the end merely closed.
func (e *end) reset() error {
	if failure := e.failure.Load(); failure != nil && !errors.Is(*failure, syscall.EPIPE) {
		return *failure
	}
	return nil
}

// isOver reports that the end has failed, and is not worth waiting for.
func (e *end) isOver() bool {
	var err error
	switch conn := e.conn.(type) {
	case *carrier.Stream:
		err = conn.WriteErr()
	case syscall.Conn:
		err = carrier.PendingError(conn)
	}
	if err != nil {
		e.fail(err)
	}
	return e.reset() != nil || e.failure.Load() != nil && e.drained.Load()
}

// join copies both ways until both have finished, one is reset or ctx ends. It
// closes both ends, and passes on the reset that it returns.
func join(ctx context.Context, a, b *end) error {
	finished := make(chan error, 2)
	var copying sync.WaitGroup
	copying.Go(func() { finished <- forward(a, b) })
	copying.Go(func() { finished <- forward(b, a) })
	err := awaitEnd(ctx, finished, a, b)
	if ctx.Err() != nil {
		err = nil
	}
	for _, e := range []*end{a, b} {
		if err != nil {
			_ = e.conn.SetLinger(0) // Fails only on a socket that is gone.
		}
		e.conn.Close()
	}
	copying.Wait()
	return err
}

func awaitEnd(ctx context.Context, finished <-chan error, a, b *end) error {
	ticker := time.NewTicker(pipePoll)
	defer ticker.Stop()
	over := false
	for copying := 2; copying > 0; {
		select {
		case err := <-finished:
			if err != nil {
				return err
			}
			copying--
		case <-ticker.C:
			// One more interval lets the bytes from before the failure through.
			if over {
				return errors.Join(a.reset(), b.reset())
			}
			over = a.isOver() || b.isOver()
		case <-ctx.Done():
			return nil
		}
	}
	return errors.Join(a.reset(), b.reset())
}

// forward copies one direction to its end, and returns an error for a reset.
// Once dst stops taking bytes it discards them, so that src stays free to read
// what dst said last, such as a TLS alert.
func forward(dst, src *end) error {
	buffer := copyBuffers.Get().(*[copyBufferSize]byte)
	defer copyBuffers.Put(buffer)
	chunk, readErr := src.early, error(nil)
	for {
		if len(chunk) > 0 && dst.failure.Load() == nil {
			n, err := dst.conn.Write(chunk)
			src.forwarded += int64(n)
			src.counter.Add(float64(n))
			if err != nil {
				dst.fail(err)
			}
		}
		switch {
		case dst.reset() != nil && dst.drained.Load():
			return dst.reset()
		case errors.Is(readErr, io.EOF):
			// A socket reports its reset once, and a write may have taken it.
			if err := src.reset(); err != nil {
				return err
			}
			_ = dst.conn.CloseWrite() // The other direction hears of a failure.
			src.drained.Store(true)
			if src.isOver() {
				src.conn.Close() // A tunnel that is closing waits for this.
			}
			return nil
		case readErr != nil:
			return readErr
		}
		var n int
		n, readErr = src.conn.Read(buffer[:])
		chunk = buffer[:n]
		if n > 0 && src.onFirstRead != nil {
			src.onFirstRead(chunk)
			src.onFirstRead = nil
		}
	}
}
