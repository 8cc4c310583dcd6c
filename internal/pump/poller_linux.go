package pump

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An event's Fd field holds a pair's slot and side, or one of these.
const (
	wakeToken = -1 - iota
	listenerToken
	timerToken
	gatherToken
)

// epoll is an epoll descriptor. Its calls never block, so they bypass Go's scheduler.
type epoll int

func newEpoll() (epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return epoll(fd), os.NewSyscallError("epoll_create1", err)
}

func (e epoll) add(fd int, events uint32, token, tag int32) error {
	event := unix.EpollEvent{Events: events, Fd: token, Pad: tag}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(int(e), unix.EPOLL_CTL_ADD, fd, &event))
}

// change needs no memory, so it cannot fail for a descriptor that was added.
func (e epoll) change(fd int, events uint32, token, tag int32) {
	_ = unix.EpollCtl(int(e), unix.EPOLL_CTL_MOD, fd, &unix.EpollEvent{Events: events, Fd: token, Pad: tag})
}

func (e epoll) remove(fd int) { _ = unix.EpollCtl(int(e), unix.EPOLL_CTL_DEL, fd, nil) }

// poll returns nil if it is interrupted. It keeps Go's processor while it waits.
func (e epoll) poll(events []unix.EpollEvent, wait time.Duration) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(wait.Milliseconds()), 0, 0)
	switch errno {
	case 0:
		return events[:n]
	case unix.EINTR:
		return nil
	default:
		panic(fmt.Sprintf("epoll_pwait: %v", errno)) // Only a closed epoll descriptor gets here.
	}
}

// A loop never waits in an ordinary system call, as each return from one wakes
// Go's monitor thread for dozens of naps, which cost more than the message did.
//
//	A loop that is  Waits                        Because
//	calm            parked in Go's own poller    The monitor then sleeps too
//	busy            in epoll, with its processor That spares a trip through the scheduler
const (
	// A loop is busy once it has not slept for calmGap in all of busyTime, and
	// calm again once it has had no event for that long.
	calmGap   = time.Millisecond
	busyTime  = 5 * time.Millisecond
	maxEvents = 256
)

// poller is an epoll instance with a timer, which other goroutines can wake.
type poller struct {
	epoll
	wakeFD, timerFD int
	timerAt         instant
	// outer holds only the epoll descriptor, and is what Go's poller watches. A busy
	// loop mutes it, or else each event would wake one of Go's threads as well.
	outer     epoll
	outerFile *os.File
	parking   syscall.RawConn
	tryPoll   func(uintptr) bool
	// mayHoldP says that Go has processors to spare for everything else.
	mayHoldP bool

	busy bool
	// wokeAt is the end of the last sleep of calmGap or more.
	wokeAt instant
	ready  []unix.EpollEvent
	events [maxEvents]unix.EpollEvent
}

// open leaves what it has made to close, even if it fails.
func (p *poller) open() error {
	var errs [4]error
	p.epoll, errs[0] = newEpoll()
	p.outer, errs[1] = newEpoll()
	p.wakeFD, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	p.timerFD, errs[3] = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	err := errors.Join(errs[:]...)
	if err == nil {
		// Each write or expiry is an edge, so neither counter ever needs reading.
		err = errors.Join(
			p.add(p.wakeFD, unix.EPOLLIN|unix.EPOLLET, wakeToken, 0), p.add(p.timerFD, unix.EPOLLIN|unix.EPOLLET, timerToken, 0),
			p.outer.add(int(p.epoll), unix.EPOLLIN, 0, 0), unix.SetNonblock(int(p.outer), true))
	}
	p.outerFile = os.NewFile(uintptr(p.outer), "epoll")
	if err != nil {
		return fmt.Errorf("making an event loop: %w", err)
	}
	p.tryPoll = func(uintptr) bool {
		p.ready = p.poll(p.events[:], 0)
		return len(p.ready) > 0
	}
	p.parking, err = p.outerFile.SyscallConn()
	return errors.Join(err, p.outerFile.SetReadDeadline(time.Time{})) // That fails unless Go's poller has it.
}

func (p *poller) close() {
	p.outerFile.Close()
	closeFD(int(p.epoll))
	closeFD(p.wakeFD)
	closeFD(p.timerFD)
}

func (p *poller) wake() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	// It fails only after 2^64 wake-ups.
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(p.wakeFD), uintptr(unsafe.Pointer(&one)), uintptr(len(one)))
}

// wait returns the events that come by until, which has no end if it is zero.
// It may return early, and returns nil if it was interrupted. The last round began at now.
func (p *poller) wait(until, now instant) []unix.EpollEvent {
	if !p.busy && now-p.wokeAt >= busyTime {
		p.becomeBusy(now)
	}
	if until != 0 && until <= now {
		return p.poll(p.events[:], 0)
	}
	// A timer is put back only when it is about to fire in vain, so that most rounds leave it alone.
	spent, late := p.timerAt <= now, until < p.timerAt
	inVain := p.timerAt <= now+flushInterval && until > p.timerAt+flushInterval/8
	if until != 0 && (spent || late || inVain) {
		p.timerAt = until
		in := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(until-clock(), 1)))}
		_, _, _ = unix.RawSyscall6(unix.SYS_TIMERFD_SETTIME, uintptr(p.timerFD), 0, uintptr(unsafe.Pointer(&in)), 0, 0, 0)
	}
	if p.busy {
		// The runtime can still take the processor, as its signal interrupts the call.
		if events := p.poll(p.events[:], busyTime); events == nil || len(events) > 0 {
			return events
		}
		p.outer.change(int(p.epoll), unix.EPOLLIN, 0, 0)
		p.busy, p.wokeAt = false, clock()
	}
	began := clock()
	_ = p.parking.Read(p.tryPoll) // It fails only after close.
	if woke := clock(); woke-began >= calmGap {
		p.wokeAt = woke
	}
	return p.ready
}

// becomeBusy finds someone else to poll for the other goroutines, as this may
// have been the thread that did.
func (p *poller) becomeBusy(now instant) {
	if !p.mayHoldP {
		p.wokeAt = now
		wakeMonitor()
		return
	}
	p.busy = true
	p.outer.change(int(p.epoll), 0, 0, 0)
	runtime.Gosched() // That starts another thread.
}

// wakeMonitor makes an ordinary system call. Only the monitor can preempt a
// goroutine that never waits, and poll the other sockets meanwhile.
func wakeMonitor() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
