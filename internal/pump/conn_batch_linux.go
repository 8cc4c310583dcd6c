package pump

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
)

// connBatch batches two sockets that each have a goroutine to read them, by
// the rules of batch_linux.go. Only a socket's reader raises its mark. Anyone
// else wakes that reader by lowering it, so no wake-up can be taken back.
type connBatch struct {
	sockets [2]*tcpConn

	// mu comes after a tcpConn's in, and before its mu and the flusher's.
	mu     sync.Mutex
	meters [2]streamMeter
	batch
}

// Batch lets a stream of small records between two TCP sockets gather, so that
// their readers wake less. It leaves any other kind of connection alone.
func Batch(peer, backend Conn) {
	b := &connBatch{}
	b.sockets[Peer], _ = peer.(*tcpConn)
	b.sockets[Backend], _ = backend.(*tcpConn)
	if b.sockets[Peer] != nil && b.sockets[Backend] != nil {
		b.sockets[Peer].batch.Store(b)
		b.sockets[Backend].batch.Store(b)
	}
}

// observe follows a read of n bytes from a socket.
func (b *connBatch) observe(socket *tcpConn, n int) {
	from, now := Peer, clock()
	if socket == b.sockets[Backend] {
		from = Backend
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.due == 0 {
		b.meters[from.other()].answers++
		if !b.meters[from].observe(n, now) {
			return
		}
		b.begin(now)
		batchFlusher.add(b)
	}
	if b.noteRead(from, n, now) {
		b.wake(from.other())
	}
	// The kernel enlarges a buffer to twice its mark, which must not take it past the socket's own part.
	if mark, changed := b.newMark(from, ownReceive/3); changed {
		socket.setMark(mark)
	}
}

// wake has a side's reader take the bytes that wait below its mark, and returns their number.
func (b *connBatch) wake(side Side) (waiting int) {
	if b.flows[side].mark <= 1 {
		return 0 // Any bytes there wait for a stalled reader, and must not keep the timer running.
	}
	b.sockets[side].control(func(fd uintptr) { waiting = queueLength(int(fd), unix.SIOCINQ) })
	if waiting > 0 {
		b.clearMark(side)
	}
	return waiting
}

func (b *connBatch) clearMark(side Side) {
	if b.flows[side].mark > 1 {
		b.flows[side].mark = 1
		b.sockets[side].setMark(1)
	}
}

// setMark takes mu, or else a review of the buffer could put an old mark back.
func (s *tcpConn) setMark(mark int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control(func(fd uintptr) { setOption(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark) })
}

// flush passes on a batch that is due before the next tick's middle, and reports whether the stream is over.
func (b *connBatch) flush() (over bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := clock()
	if b.due > now+flushInterval/2 {
		return false
	}
	b.beginFlush(now)
	b.flushed = b.wake(Peer) + b.wake(Backend)
	b.endFlush(now)
	if b.due != 0 {
		return false
	}
	b.clearMark(Peer)
	b.clearMark(Backend)
	return true
}

// flusher gives all batches one timer, which runs only while there are any.
type flusher struct {
	mu      sync.Mutex
	running bool
	added   []*connBatch
}

var batchFlusher flusher

func (f *flusher) add(b *connBatch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.added = append(f.added, b)
	if !f.running {
		f.running = true
		go f.run()
	}
}

func (f *flusher) run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var batches []*connBatch
	resource.Every(ctx, flushInterval, func(time.Time) {
		if ctx.Err() != nil {
			return // The next flusher may be running.
		}
		f.mu.Lock()
		batches, f.added = append(batches, f.added...), nil
		f.running = len(batches) > 0
		f.mu.Unlock()
		if len(batches) == 0 {
			stop()
		}
		batches = slices.DeleteFunc(batches, (*connBatch).flush)
	})
}
