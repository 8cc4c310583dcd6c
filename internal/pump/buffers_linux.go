package pump

import (
	"math"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
)

// The kernel's own tuning of socket buffers is what makes a distant path fast,
// so it is left alone while the budget has room, and only followed. Past a
// socket's fair share its buffer is cut back, and TCP slows the sender.
//
//	Buffer   What is charged                           Why
//	receive  its size                                  The sender may fill it at any time
//	send     what is queued, and the flow's next move  It grows only by our writes
const (
	// Each socket has this much outside the budget, so a link stalled both ways
	// stays under half a MiB. A receive buffer must offer room for a whole segment,
	// which on loopback is 64 KiB, or its sender stalls.
	ownReceive, ownSend = 176 << 10, 48 << 10
	// A resumable link also has both ends of a [LoopbackPair], which must fit in
	// that half MiB too. Their segments are short, which is also how they are known.
	pairReceive, pairSend, pairSegment = 40 << 10, 32 << 10, 8000
	// smallMove is what a flow may take from the kernel at once without a
	// lease, and how much it moves before its buffers are first reviewed.
	smallMove = 16 << 10
	// A flow is busy if it moves smallMove within busyGap. Its leases go back
	// once it has not been for restTime, or for busyInspection if the budget is tight.
	busyGap  = 50 * time.Millisecond
	restTime = 10 * time.Second

	// Within nearPath, a receive buffer of nearReceive carries all that a core can move.
	// A larger one only holds bytes until they have left the processor's cache.
	nearPath, nearReceive = 250 * time.Microsecond, 768 << 10

	// sendPinned is the bit of SO_BUF_LOCK that turns the send buffer's tuning off.
	sendPinned = 1
)

// kernel says what may be done to a buffer. Setting its size pins it. Before
// Linux 5.14 it cannot be unpinned, and so keeps to the largest size that can be set.
var kernel = sync.OnceValue(func() (k struct {
	canUnpin bool
	settable int64
}) {
	if fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err == nil {
		defer closeFD(fd)
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, math.MaxInt32)
		k.settable = int64(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF))
		k.canUnpin = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0) == nil
	}
	return k
})

// buffers keeps one socket's kernel buffers within the budget.
type buffers struct {
	memory        *resource.Budget
	receive, send direction
	// move is how much a flow toward this socket may hold; zero means nothing.
	move int32
	// peak is the size from which the receive buffer was shrunk.
	peak   int32
	pinned uint8
	inPair bool
	near   bool
}

type direction struct {
	resource.Lease
	reviewedAt, busyAt instant
}

func newBuffers(fd int, memory *resource.Budget) buffers {
	const optionRoom = 40 // TCP's options come out of each segment.
	info := tcpInfo(fd)
	return buffers{
		memory: memory, receive: direction{Lease: memory.Lease()}, send: direction{Lease: memory.Lease()},
		// The process before this one may have shrunk it. The kernel still knows the flow's record.
		peak: 2 * int32(info.Rcv_space),
		near: isNear(&info),
		move: smallMove, pinned: uint8(option(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK) & sendPinned),
		inPair: info.Snd_mss <= pairSegment && info.Snd_mss >= pairSegment-optionRoom,
	}
}

// isNear looks at the mean round trips too, as the least may be that of a load balancer which answered the handshake.
func isNear(info *unix.TCPInfo) bool {
	least, mean := time.Duration(info.Min_rtt)*time.Microsecond, time.Duration(max(info.Rtt, info.Rcv_rtt))*time.Microsecond
	// A small buffer takes more wake-ups for the same bytes, and on part of a core those set the speed.
	cores := resource.OwnLimits().CPU
	return least < nearPath && mean < LongPath && (cores == 0 || cores >= 1)
}

// own returns what the socket may hold outside the budget.
func (b *buffers) own() (receive, send int64) {
	if b.inPair {
		return pairReceive, pairSend
	}
	return ownReceive, ownSend
}

// shortenSegments comes before a [LoopbackPair] is connected. Its listener sets the size for both directions.
func shortenSegments(fd uintptr) { setOption(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, pairSegment) }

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

// reviewReceive shrinks the receive buffer or lets it grow again, and charges for it.
func (b *buffers) reviewReceive(fd int, now instant) {
	info := socketMemory(fd)
	size, queued := int64(info[unix.SK_MEMINFO_RCVBUF]), int64(info[unix.SK_MEMINFO_RMEM_ALLOC])
	own, _ := b.own()
	room, resting := own+b.receive.Share(), b.resting(&b.receive, now)
	if resting && b.memory.Tight() {
		room = own
	}
	if b.near && !resting {
		room = min(room, nearReceive)
	}
	switch wanted := min(int64(b.peak), room/2); {
	case size > room+room/4:
		b.peak, size = max(b.peak, int32(size)), min(room, kernel().settable)
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, int(size/2)) // The kernel doubles it.
		// That pins it, and a pinned buffer drops what overflows it, even within a window
		// that it has offered. The sender would back off, and stay silent long after a
		// stall. An unpinned one makes room instead.
		setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, int(b.pinned))
	case resting:
		size = 0 // An idle link keeps its buffer, and is charged for it again when it uses it.
	case wanted > size+size/2:
		size = b.growReceive(fd, wanted)
	}
	b.receive.Force(max(max(size, queued)-own, 0))
}

// growReceive is needed as the kernel grows a buffer only when a flow beats its
// own record, which it cannot do with a smaller window than it had then.
func (b *buffers) growReceive(fd int, size int64) int64 {
	if kernel().canUnpin {
		// The low-water mark makes room for itself, and unlike SO_RCVBUF it may pass rmem_max.
		mark := option(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT)
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, int(size/2))
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark)
	} else {
		setOption(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, int(size/2))
	}
	if size == int64(b.peak) {
		b.peak = 0
	}
	return int64(option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF))
}

// reviewSend charges for the send queue, for the bytes held for it, and for as
// much of a next move of the wanted size as the budget allows.
func (b *buffers) reviewSend(fd, held, wanted int, now instant) {
	info, resting := socketMemory(fd), b.resting(&b.send, now)
	if resting {
		wanted = smallMove
	}
	_, own := b.own()
	used, room := int64(info[unix.SK_MEMINFO_WMEM_QUEUED])+int64(held), own+b.send.Share()
	// Up to half a move more passes before the next review.
	need := used + int64(wanted+wanted/2)
	if need <= room {
		b.move = int32(wanted)
		b.unpinSend(fd)
		if lease := own + b.send.Size(); resting || need > lease || lease > room {
			b.send.Force(max(need-own, 0))
		}
		return
	}
	b.move = int32(min(int64(wanted), room/4))
	if b.move < copyBufferSize {
		b.move = 0
	}
	size, current := room-int64(b.move), int64(info[unix.SK_MEMINFO_SNDBUF])
	if b.pinned&sendPinned == 0 || current > size || current < size/2 {
		b.pinned |= sendPinned
		setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, int(size/2))
	}
	// A flow with no lease may pass its own part by a packet, which is not charged.
	if used <= own+copyBufferSize {
		used = 0
	}
	b.send.Force(max(room, used) - own)
}

func (b *buffers) unpinSend(fd int) {
	if b.pinned&sendPinned == 0 {
		return
	}
	b.pinned &^= sendPinned
	if kernel().canUnpin {
		setOption(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK, int(b.pinned))
	} else {
		setOption(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, math.MaxInt32)
	}
}
