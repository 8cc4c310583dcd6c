package pump

import (
	"math"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/budget"
)

// The kernel's own tuning of socket buffers is what makes a distant path fast,
// so it is left alone while the budget has room, and only followed. Past a
// socket's fair share its buffer is pinned, and TCP slows the sender.
//
//	Buffer   What is charged                           Why
//	receive  its size                                  The sender may fill it at any time
//	send     what is queued, and the flow's next move  It grows only by our writes
const (
	// Each socket has this much outside the budget. The kernel can pass either
	// by a packet, and a link stalled both ways stays under half a MiB.
	ownReceive, ownSend = 128 << 10, 48 << 10
	// smallMove is what a flow may take from the kernel at once without a
	// lease, and how much it moves before its buffers are first reviewed.
	smallMove = 16 << 10
	// growth is about the most by which the kernel multiplies a receive buffer in one step.
	growth = 4
	// A flow is busy if it moves smallMove within busyGap. Its leases go back
	// once it has not been for restTime, or for busyInspection if the budget is tight.
	busyGap  = 50 * time.Millisecond
	restTime = 10 * time.Second

	// The bits of SO_BUF_LOCK.
	sendPinned, receivePinned = 1, 2
)

// canUnpin is false before Linux 5.14. A buffer that has been pinned then keeps
// to the size that net.core.rmem_max or wmem_max allows.
var canUnpin = sync.OnceValue(func() bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) == nil
})

// buffers keeps one socket's kernel buffers within the budget.
type buffers struct {
	memory        *budget.Budget
	receive, send direction
	// move is how much a flow toward this socket may hold; zero means nothing.
	move int32
	// peak is the largest that the receive buffer has been.
	peak   int32
	pinned uint8
}

type direction struct {
	budget.Lease
	reviewedAt, busyAt instant
}

func newBuffers(fd int, memory *budget.Budget) buffers {
	return buffers{
		memory: memory, receive: direction{Lease: memory.Lease()}, send: direction{Lease: memory.Lease()},
		move: smallMove, pinned: uint8(option(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK)),
	}
}

func (b *buffers) leased() bool { return b.receive.Size()+b.send.Size() > 0 }

func (b *buffers) release() {
	b.receive.Release()
	b.send.Release()
}

// noteTraffic records that smallMove or more has passed, the last n bytes of it at once.
func (d *direction) noteTraffic(n int, now instant) {
	if n >= smallMove || now-d.reviewedAt < busyGap {
		d.busyAt = now
	}
	d.reviewedAt = now
}

func (b *buffers) resting(d *direction, now instant) bool {
	return d.busyAt == 0 || now-d.busyAt >= restTime || now-d.busyAt >= busyInspection && b.memory.Tight()
}

func socketMemory(fd int) (info [unix.SK_MEMINFO_VARS]int32) {
	readOption(fd, unix.SOL_SOCKET, unix.SO_MEMINFO, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info)))
	return info
}

// reviewReceive lets the receive buffer grow, pins it or shrinks it, and charges for it.
func (b *buffers) reviewReceive(fd int, now instant) {
	info := socketMemory(fd)
	size, room := int64(info[unix.SK_MEMINFO_RCVBUF]), ownReceive+b.receive.Share()
	b.peak = max(b.peak, int32(size))
	resting := b.resting(&b.receive, now)
	if resting && size > ownReceive && (canUnpin() || b.memory.Tight()) {
		room = ownReceive
	}
	switch {
	case size > room+room/4:
		size = b.pinReceive(fd, room)
	case size*growth > room && b.pinned&receivePinned == 0:
		size = b.pinReceive(fd, size)
	case size*growth <= room && b.pinned&receivePinned != 0 && !resting:
		size = b.unpinReceive(fd, min(max(2*size, int64(b.peak)), room/2))
	}
	b.receive.Force(max(max(size, int64(info[unix.SK_MEMINFO_RMEM_ALLOC]))-ownReceive, 0))
}

// pinReceive returns the size that the kernel has allowed.
func (b *buffers) pinReceive(fd int, size int64) int64 {
	b.pinned |= receivePinned
	if canUnpin() && size == int64(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)) {
		setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, int(b.pinned))
		return size
	}
	setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, int(size/2)) // The kernel doubles it.
	return int64(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF))
}

// unpinReceive also enlarges the buffer. The kernel grows it only when a flow
// beats its own record, which it cannot do with a smaller window than it had then.
func (b *buffers) unpinReceive(fd int, size int64) int64 {
	if !canUnpin() {
		return b.pinReceive(fd, size)
	}
	b.pinned &^= receivePinned
	setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, int(b.pinned))
	// The low-water mark makes room for itself, and unlike SO_RCVBUF it may pass rmem_max.
	mark := option(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
	setOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, int(size/2))
	setOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark)
	return int64(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF))
}

// reviewSend charges for the send queue, for the bytes held for it, and for as
// much of a next move of the wanted size as the budget allows.
func (b *buffers) reviewSend(fd, held, wanted int, now instant) {
	info, resting := socketMemory(fd), b.resting(&b.send, now)
	if resting {
		wanted = smallMove
	}
	used, room := int64(info[unix.SK_MEMINFO_WMEM_QUEUED])+int64(held), ownSend+b.send.Share()
	// Up to half a move more passes before the next review.
	need := used + int64(wanted+wanted/2)
	if need <= room {
		b.move = int32(wanted)
		b.unpinSend(fd)
		if lease := ownSend + b.send.Size(); resting || need > lease || lease > room {
			b.send.Force(max(need-ownSend, 0))
		}
		return
	}
	if b.move = int32(min(int64(wanted), room/4)); b.move < copyBufferSize {
		b.move = 0
	}
	size, current := room-int64(b.move), int64(info[unix.SK_MEMINFO_SNDBUF])
	if b.pinned&sendPinned == 0 || current > size || current < size/2 {
		b.pinned |= sendPinned
		setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, int(size/2))
	}
	// A flow with no lease may pass its own part by a packet, which is not charged.
	if used <= ownSend+copyBufferSize {
		used = 0
	}
	b.send.Force(max(room, used) - ownSend)
}

func (b *buffers) unpinSend(fd int) {
	if b.pinned&sendPinned == 0 {
		return
	}
	if b.pinned &^= sendPinned; canUnpin() {
		setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, int(b.pinned))
	} else {
		setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, math.MaxInt32)
	}
}
