package resource

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns what the process has used so far of the time that a quota counts.
func CPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // Every Linux has this clock.
	return time.Duration(used.Nano())
}
