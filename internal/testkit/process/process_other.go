//go:build !linux

package process

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

func isolate(*exec.Cmd) {}

func killGroup(leader *os.Process) {
	_ = leader.Kill() // It may be gone already.
}

// Alive reports whether a process runs.
func Alive(pid int) bool {
	found, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = found.Release() }()
	return !errors.Is(found.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
