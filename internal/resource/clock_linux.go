package resource

import (
	"context"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Every calls do once in each interval, until ctx ends. It skips the calls that it is too late for.
//
// A ticker of Go's wakes three threads, which was a sixth of an idle gateway's
// CPU. A timer descriptor wakes only the one that polls. It knows no fake time.
func Every(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	everyByDescriptor(ctx, interval, do)
	if ctx.Err() == nil {
		EveryByTicker(ctx, interval, do)
	}
}

// everyByDescriptor returns early if the system refuses it anything.
func everyByDescriptor(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err != nil {
		return
	}
	timer, period := os.NewFile(uintptr(fd), "timer"), unix.NsecToTimespec(int64(interval))
	defer timer.Close()
	raw, err := timer.SyscallConn()
	if err != nil || unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil) != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { timer.Close() })()
	var expiries uint64
	expired := func(fd uintptr) bool {
		// An ordinary system call would wake Go's monitor thread.
		_, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&expiries)), unsafe.Sizeof(expiries))
		return errno == 0
	}
	for raw.Read(expired) == nil {
		do(time.Now())
	}
}

// processTime returns what the process has used so far of the time that a quota counts.
func processTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every Linux has this clock.
	return time.Duration(used.Nano())
}
