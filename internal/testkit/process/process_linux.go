package process

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
)

func isolate(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

func (p *Process) killGroup() {
	// Once the whole group is gone, its number may have gone to a stranger.
	if !p.Exited() || p.groupHasDescendant() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // The group may be gone already.
	}
}

func (p *Process) groupHasDescendant() bool {
	entries, _ := os.ReadDir("/proc")
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			return false
		}
		group, err := syscall.Getpgid(pid)
		return err == nil && group == p.PID() && p.IsAncestorOf(pid)
	})
}

// IsAncestorOf reports whether a running process provably descends from this one.
func (p *Process) IsAncestorOf(pid int) bool {
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return err == nil && bytes.Contains(environment, []byte(p.mark))
}

// Alive reports whether a process runs. An orphan that has exited does not,
// even where a container's first process never reaps it.
func Alive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !bytes.Contains(status, []byte("\nState:\tZ"))
}
