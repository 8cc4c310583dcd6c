//go:build !linux

package process

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

func isolate(*exec.Cmd) {}

func (p *Process) killGroup() {
	_ = p.cmd.Process.Kill() // It may be gone already.
}

// IsAncestorOf reports whether a running process provably descends from this
// one, which only Linux can show.
func (*Process) IsAncestorOf(int) bool { return false }

// Alive reports whether a process runs.
func Alive(pid int) bool {
	found, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = found.Release() }()
	return !errors.Is(found.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
