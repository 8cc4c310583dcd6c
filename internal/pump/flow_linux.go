package pump

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// moveSize is the most that one flow moves in one turn.
	moveSize = 1 << 20
	// Within messageWake of a small message another is likely, so moves are short.
	smallMessage = 4 << 10
	messageWake  = 300 * time.Microsecond
	// fullSpliceCredit is how many small splices in a row send a flow back to copying.
	fullSpliceCredit = 4
	// resetPoll is how often a reset checks whether the last bytes have left.
	resetPoll = 2 * time.Millisecond
)

// forward makes one move each way, and queues the pair if there is more.
func (p *pair) forward() {
	more := p.move(Peer)
	more = p.move(Backend) || more
	switch {
	case p.resetting():
		if p.resetIsDue() {
			p.end()
			return
		}
		p.loop.checkBy(p, p.loop.now+resetPoll)
	case p.finished[Peer] && p.finished[Backend]:
		p.end()
		return
	}
	if more || p.resetting() && (p.canMove(Peer) || p.canMove(Backend)) {
		p.loop.enqueue(p)
	}
}

// resetIsDue reports that all which a broken side sent before it broke is on
// its way. That is often the alert which says why.
func (p *pair) resetIsDue() bool {
	if p.broken[Peer] && p.broken[Backend] {
		return true
	}
	side := Peer
	if p.broken[Backend] {
		side = Backend
	}
	p.legs[side].readable, p.legs[side].hungUp = true, true
	return p.legs[side].drained && !hasUnsentBytes(p.legs[side.other()].fd)
}

func (l *leg) holding() bool { return l.backlog != nil || l.pipe != nil }

func (p *pair) canMove(from Side) bool {
	source := &p.legs[from]
	switch {
	case p.broken[from.other()]:
		return false
	case source.holding():
		return p.legs[from.other()].writable
	default:
		return source.readable && !source.drained
	}
}

// move delivers what the flow holds, or else reads once and delivers that.
// Nothing is read while anything is held, which is the back-pressure.
func (p *pair) move(from Side) (more bool) {
	if !p.canMove(from) {
		return false
	}
	switch source := &p.legs[from]; {
	case source.holding():
		p.flush(from)
	case source.spliceCredit > 0:
		p.spliceOnce(from)
	default:
		p.copyOnce(from)
	}
	return p.canMove(from)
}

// read fills the loop's buffer from one side.
func (p *pair) read(from Side) (int, unix.Errno) {
	leg := &p.legs[from]
	n, errno := receive(leg.fd, p.loop.buffer[:])
	// A short read emptied the socket, but a FIN behind it gets no new event.
	if errno == unix.EAGAIN || errno == 0 && n < copyBufferSize && !leg.hungUp {
		leg.readable = false
	}
	return n, errno
}

func (p *pair) copyOnce(from Side) {
	source := &p.legs[from]
	n, errno := p.read(from)
	switch {
	case errno == unix.EAGAIN:
	case errno != 0:
		source.drained = true
		p.noteBroken(from, errno, p.loop.now)
	case n == 0:
		p.passFIN(from)
	default:
		p.noteRead(from, n)
		if n == copyBufferSize {
			source.spliceCredit = fullSpliceCredit
		} else if n <= smallMessage {
			p.loop.lastMessage = p.loop.now
		}
		// Bytes that came with a FIN leave with it too, which saves a packet.
		var flags uintptr
		if source.hungUp && !p.resetting() {
			flags = unix.MSG_MORE
		}
		data := p.loop.buffer[:n]
		sent, errno := send(p.legs[from.other()].fd, data, flags)
		source.backlog = source.backlog.extended(data[p.noteWrite(from, sent, errno):])
	}
}

func (p *pair) passFIN(from Side) {
	p.legs[from].drained = true
	if !p.passesFIN(from) {
		return
	}
	p.noteFinished(from, p.loop.now)
	if !p.finished[from.other()] { // Otherwise the close that follows says it.
		shutdownWrite(p.legs[from.other()].fd)
		p.arm()
	}
}

func (l *loop) moveLimit() int {
	if l.now-l.lastMessage < messageWake {
		return copyBufferSize
	}
	return moveSize
}

func (p *pair) spliceOnce(from Side) {
	source := &p.legs[from]
	pipe := p.loop.pipes.borrow(p.loop.now)
	if pipe == nil {
		source.spliceCredit = 0
		p.copyOnce(from)
		return
	}
	n, errno := splice(source.fd, pipe.writeFD, p.loop.moveLimit())
	if errno == 0 && n > 0 {
		// A short splice may only mean a full pipe, so the socket stays readable.
		p.noteRead(from, n)
		if source.spliceCredit--; n >= copyBufferSize/2 {
			source.spliceCredit = fullSpliceCredit
		}
		p.loop.spliced += n
		pipe.held, source.pipe = n, pipe
		p.flush(from)
		return
	}
	p.loop.pipes.giveBack(pipe, p.loop.now)
	switch errno {
	case unix.EAGAIN:
		source.readable = false
	case unix.EINTR:
	case 0, unix.EINVAL, unix.ENOSYS, unix.ENOMEM, unix.EPERM:
		// The end of the stream, or no splicing to be had: a plain read settles both.
		source.spliceCredit = 0
	default:
		source.drained = true
		p.noteBroken(from, errno, p.loop.now)
	}
}

func (p *pair) flush(from Side) {
	source, target := &p.legs[from], p.legs[from.other()].fd
	if source.backlog != nil {
		n, errno := send(target, source.backlog.bytes(), 0)
		source.backlog = source.backlog.consumed(p.noteWrite(from, n, errno))
		return
	}
	n, errno := splice(source.pipe.readFD, target, source.pipe.held)
	if source.pipe.held -= p.noteWrite(from, n, errno); source.pipe.held == 0 {
		p.loop.pipes.giveBack(source.pipe, p.loop.now)
		source.pipe = nil
	}
}

// noteWrite accounts for a write of from's bytes, and returns how many went.
func (p *pair) noteWrite(from Side, n int, errno unix.Errno) int {
	switch errno {
	case 0:
		count(p.owner, from, n, &p.uncounted)
		p.lastActive = p.loop.now
		if from == Backend {
			p.deadline = 0
		}
		return n
	case unix.EAGAIN:
		p.legs[from.other()].writable = false
	case unix.EINTR:
	default:
		p.noteBroken(from.other(), errno, p.loop.now)
	}
	return 0
}
