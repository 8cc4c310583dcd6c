package rig

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime reads a process's CPU clock, which unlike /proc counts nanoseconds.
func CPUTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var reading unix.Timespec
	if err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &reading); err != nil {
		return 0, fmt.Errorf("reading the CPU clock of process %d: %w", pid, err)
	}
	return time.Duration(reading.Nano()), nil
}

// ReadUsage reads all of a process's usage.
func ReadUsage(pid int) (Usage, error) {
	cpu, err := CPUTime(pid)
	if err != nil {
		return Usage{}, err
	}
	dir := "/proc/" + strconv.Itoa(pid)
	// The figure in statm lags by a batch of pages for each core.
	rollup, err := os.ReadFile(dir + "/smaps_rollup")
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{CPU: cpu}
	for label, size := range map[string]*int64{"\nRss:": &usage.Resident, "\nAnonymous:": &usage.Anonymous} {
		_, kibibytes, _ := strings.Cut(string(rollup), label)
		if _, err := fmt.Sscan(kibibytes, size); err != nil {
			return Usage{}, fmt.Errorf("reading the memory of process %d: %w", pid, err)
		}
		*size <<= 10
	}
	descriptors, err := os.ReadDir(dir + "/fd")
	usage.Descriptors = len(descriptors)
	return usage, err
}

// Cores returns the cores that this process may run on.
func Cores() ([]int, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// Pin confines every thread of this process, and so its future children, to the cores.
func Pin(cores ...int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, _ := strconv.Atoi(thread.Name()); err == nil {
			if err = unix.SchedSetaffinity(id, &set); errors.Is(err, unix.ESRCH) {
				err = nil
			}
		}
	}
	return err
}
