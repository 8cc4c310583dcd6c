package pump

import (
	"encoding/binary"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An event's Fd field holds a pair's slot and side, or one of these.
const (
	wakeToken     = -1
	listenerToken = -2
)

const (
	maxEvents = 256
	// busyWait is how long a loop that has just had work waits for more
	// without telling Go's scheduler.
	busyWait = 10 * time.Millisecond

	socketEvents = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET
)

// poller is an epoll instance that other goroutines can wake.
type poller struct {
	fd, wakeFD int
	// mayHoldP says that Go has processors to spare for everything else.
	mayHoldP bool
	events   [maxEvents]unix.EpollEvent
}

func (p *poller) open() (err error) {
	if p.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if p.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		closeFD(p.fd)
		return os.NewSyscallError("eventfd", err)
	}
	// Each write is an edge, so the counter never needs reading.
	if err := p.add(p.wakeFD, unix.EPOLLIN|unix.EPOLLET, wakeToken, 0); err != nil {
		p.close()
		return err
	}
	return nil
}

func (p *poller) close() {
	closeFD(p.fd)
	closeFD(p.wakeFD)
}

func (p *poller) add(fd int, events uint32, token, tag int32) error {
	event := unix.EpollEvent{Events: events, Fd: token, Pad: tag}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event))
}

// remove is needed only for a socket that lives on under another descriptor.
func (p *poller) remove(fd int) {
	_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil)
}

func (p *poller) wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(p.wakeFD, one[:]) // Fails only after 2^64 wake-ups.
}

// wait returns the events that come within timeout, or nil if it is
// interrupted. A negative timeout has no end.
//
// An ordinary blocking system call hands the processor back to the scheduler
// and wakes its monitor, which costs a third as much again as forwarding a
// small message. So a busy loop keeps its processor. The runtime can still
// take it, as its preemption signal interrupts the call.
func (p *poller) wait(timeout time.Duration, busy bool) []unix.EpollEvent {
	keep := timeout == 0 || busy && p.mayHoldP
	if keep && (timeout < 0 || timeout > busyWait) {
		timeout = busyWait
	}
	millis := -1
	if timeout >= 0 {
		millis = int((min(timeout, time.Hour) + time.Millisecond - 1) / time.Millisecond)
	}
	var n uintptr
	var errno unix.Errno
	if keep {
		n, _, errno = unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events)), maxEvents, uintptr(millis), 0, 0)
	} else {
		n, _, errno = unix.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.events)), maxEvents, uintptr(millis), 0, 0)
	}
	switch errno {
	case 0:
		return p.events[:n]
	case unix.EINTR:
		return nil
	default:
		panic(fmt.Sprintf("epoll_pwait: %v", errno)) // Only a closed epoll descriptor gets here.
	}
}
