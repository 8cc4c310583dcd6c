package pump

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// smallBufferSize serves a flow until a read fills it, and whenever the
	// budget has no room for a larger one.
	smallBufferSize = 4 << 10
	// stallCheck is how often a blocked write reports its progress, and looks
	// for a reset of its source.
	stallCheck = 250 * time.Millisecond
	// resetDelay lets the last bytes leave before a reset overtakes them, as not
	// every connection can say whether they have.
	resetDelay = 50 * time.Millisecond
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

// copyFlow copies one direction to its end, starting with a read already made into small.
func (p *portablePair) copyFlow(from Side, small []byte, n int, err error) {
	writer, lease, buf := flowWriter{pair: p, from: from}, p.engine.memory.Lease(), small
	shrink := func() {
		if len(buf) == copyBufferSize {
			copyBuffers.Put((*[copyBufferSize]byte)(buf))
		}
		buf = small
		lease.Release()
	}
	defer shrink()
	for writer.write(buf[:n]) {
		switch {
		case err != nil:
			p.onTurn(func() { p.sourceEnded(from, err) })
			return
		case n < smallBufferSize:
			shrink()
		case len(buf) == copyBufferSize:
		case lease.Share() >= copyBufferSize:
			lease.Force(copyBufferSize)
			buf = copyBuffers.Get().(*[copyBufferSize]byte)[:]
		}
		n, err = p.read(from, buf)
	}
}

func (p *portablePair) read(from Side, buf []byte) (int, error) {
	n, err := p.conns[from].Read(buf)
	p.held[from].Store(int32(n))
	p.taken[from].Add(int64(n))
	return n, err
}

func (p *portablePair) sourceEnded(from Side, err error) {
	eof := errors.Is(err, io.EOF)
	// A socket reports a reset once. If a write took that report, the read saw
	// a plain EOF, so the write is hurried to say how it went.
	p.eofPending[from] = eof && p.writingTo[from].Load()
	if p.eofPending[from] {
		_ = p.conns[from].SetWriteDeadline(time.Now())
		return
	}
	if !eof {
		if errors.Is(err, syscall.ECONNRESET) {
			p.orderly[from] = false
		}
		if !p.orderly[from] && p.ending == PeerClosed+Ending(from) {
			// This read took the report, so a write got the EPIPE of an orderly close.
			p.ending, p.detail = PeerReset+Ending(from), err
		}
		p.drained[from] = true
		p.noteBroken(from, err, clock())
	} else if p.noteEOF(from, clock()) {
		_ = p.conns[from.other()].CloseWrite() // A failure shows in the other direction's read.
	}
	p.check()
}

// flowWriter delivers one direction's bytes.
type flowWriter struct {
	pair       *portablePair
	from       Side
	deadlineAt instant
	// failed says that the other side takes no more bytes.
	failed bool
}

// write reports whether the pair lives on. Once the other side has broken it
// discards data, or else a sender that reads only between its writes would
// never take its own last bytes.
func (w *flowWriter) write(data []byte) (alive bool) {
	p, to := w.pair, w.from.other()
	for alive = true; alive && len(data) > 0; {
		var n int
		var err error
		if !w.failed {
			if now := clock(); w.deadlineAt-now < stallCheck/2 {
				w.deadlineAt = now + stallCheck
				_ = p.conns[to].SetWriteDeadline(time.Now().Add(stallCheck))
			}
			p.writingTo[to].Store(true)
			p.held[w.from].Store(int32(len(data)))
			n, err = p.conns[to].Write(data)
		}
		alive = false
		p.onTurn(func() { data, alive = w.noteWrite(data, n, err), true })
	}
	return alive
}

// noteWrite accounts for a write of data, and returns what is still to be written.
func (w *flowWriter) noteWrite(data []byte, n int, err error) (rest []byte) {
	p, to, now := w.pair, w.from.other(), clock()
	p.writingTo[to].Store(false)
	rest = data[n:]
	if n > 0 {
		p.noteDelivered(w.from, n, now)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		w.deadlineAt = 0 // It may have been brought forward.
		if err := p.conns[w.from].Err(); err != nil {
			p.noteBroken(w.from, err, now)
			p.arm()
		}
	} else if err != nil {
		p.noteBroken(to, err, now)
		p.arm()
	}
	w.failed = p.broken[to]
	if w.failed {
		p.discarded, rest = p.discarded+uint64(len(rest)), nil
	}
	p.held[w.from].Store(int32(len(rest)))
	if p.eofPending[to] {
		p.sourceEnded(to, io.EOF)
	}
	return rest
}
