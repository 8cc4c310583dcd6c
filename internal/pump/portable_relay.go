package pump

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

const (
	// smallBufferSize serves a flow until a read fills it.
	smallBufferSize = 4 << 10
	// stallCheck is how often a blocked write looks for a reset of its source.
	stallCheck = 250 * time.Millisecond
	// resetDelay lets the last bytes leave before a reset overtakes them, as
	// there is no portable way to ask whether they have.
	resetDelay = 50 * time.Millisecond
)

// relay copies one direction to its end, starting with a read already made.
func (p *streamPair) relay(from Side, buf []byte, n int, err error) {
	writer := streamWriter{pair: p, from: from}
	for writer.write(buf[:n]) {
		if err != nil {
			p.onTurn(func() { p.sourceEnded(from, err) })
			return
		}
		if n == len(buf) && n < copyBufferSize {
			buf = make([]byte, copyBufferSize)
		}
		n, err = p.conns[from].Read(buf)
	}
}

func (p *streamPair) sourceEnded(from Side, err error) {
	// A socket reports a reset once. If a write took that report, the read saw
	// a plain EOF, so the write is hurried to say how it went.
	if p.endInDoubt[from] = errors.Is(err, io.EOF) && p.writingTo[from].Load(); p.endInDoubt[from] {
		_ = p.conns[from].SetWriteDeadline(time.Now())
		return
	}
	p.drained[from] = true
	if !errors.Is(err, io.EOF) {
		if errors.Is(err, syscall.ECONNRESET) && p.ending == PeerClosed+Ending(from) {
			// This read took the report, so a write got the EPIPE of an orderly close.
			p.ending, p.detail = PeerReset+Ending(from), err
		}
		p.breakSide(from, err)
		return
	}
	if p.passesFIN(from) {
		p.noteFinished(from, clock())
		closeWrite(p.conns[from.other()])
	}
	if p.finished[Peer] && p.finished[Backend] && !p.resetting() {
		p.end()
		return
	}
	p.hastenReset()
}

func (p *streamPair) breakSide(side Side, err error) {
	p.noteBroken(side, err, clock())
	p.hastenReset()
}

// hastenReset brings the end forward once a broken side has given its all.
func (p *streamPair) hastenReset() {
	if p.broken[Peer] && p.drained[Peer] || p.broken[Backend] && p.drained[Backend] {
		p.lastActive = min(p.lastActive, clock()-resetGrace+resetDelay)
	}
	p.arm()
}

// streamWriter delivers one direction's bytes.
type streamWriter struct {
	pair       *streamPair
	from       Side
	deadlineAt instant
}

// write reports whether all of data was delivered and the pair lives on.
func (w *streamWriter) write(data []byte) bool {
	p, alive := w.pair, true
	to := w.from.other()
	source, target := p.conns[w.from], p.conns[to]
	for alive && len(data) > 0 {
		if now := clock(); w.deadlineAt-now < stallCheck/2 {
			w.deadlineAt = now + stallCheck
			_ = target.SetWriteDeadline(time.Now().Add(stallCheck))
		}
		p.writingTo[to].Store(true)
		n, err := target.Write(data)
		data = data[n:]
		stalled := errors.Is(err, os.ErrDeadlineExceeded)

		alive = false
		p.onTurn(func() {
			p.writingTo[to].Store(false)
			if n > 0 {
				p.delivered(w.from, n)
			}
			if stalled {
				w.deadlineAt = 0 // It may have been brought forward.
				p.noteStall(clock())
				if err := pendingError(source); err != nil {
					p.breakSide(w.from, err)
				}
			} else if err != nil {
				p.breakSide(to, err)
			}
			if p.endInDoubt[to] {
				p.sourceEnded(to, io.EOF)
			}
			alive = err == nil || stalled
		})
	}
	return alive
}

func (p *streamPair) delivered(from Side, n int) {
	count(p.owner, from, n, &p.uncounted)
	p.lastActive = clock()
	if from == Backend {
		p.deadline = 0
	}
}
