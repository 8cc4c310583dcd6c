// Package process runs the programs that tests and benchmarks start, keeps
// their output, and sees to it that none outlives its starter.
package process

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
)

// MarkVariable is how a process's descendants are recognised. A command that
// clears the environment must be told to pass it on.
const MarkVariable = "TESTKIT_LINEAGE"

// Process is a running program, at the head of its own process group.
type Process struct {
	cmd     *exec.Cmd
	logFile string
	// mark is a setting in its environment, which only its descendants inherit.
	// Unlike the chain of parents, it survives their being orphaned.
	mark string
	done chan struct{}
}

// Command prepares argv to run with env added to this process's environment,
// less the settings that would steer meshgate or send traffic to a proxy.
func Command(argv, env []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	// A meshgate that is installed on this machine must not bear on a test.
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), steers), []string{"MESHGATE_NO_SERVICE=true"}, env)
	return cmd
}

func steers(setting string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(setting), "=")
	switch name {
	case "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NOTIFY_SOCKET":
		return true
	default:
		return strings.HasPrefix(name, "MESHGATE_") && !strings.HasPrefix(name, "MESHGATE_TEST_")
	}
}

// Start starts cmd and appends its output to logFile. Unlike a pipe, a file
// never blocks the program and goes on working for the program's successors.
func Start(cmd *exec.Cmd, logFile string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	isolate(cmd)

	p := &Process{cmd: cmd, logFile: logFile, mark: MarkVariable + "=" + rand.Text(), done: make(chan struct{})}
	cmd.Env = append(cmd.Environ(), p.mark)
	started := make(chan error)
	go func() {
		defer close(p.done)
		// Linux sends the parent-death signal when the starting thread ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode reports the outcome.
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return p, nil
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process alone.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// SignalDescendant sends a signal to the process or to one of its descendants,
// and refuses any other ID: one read from a pid file may be stale, or be from
// another PID namespace. Only on Linux can it recognise a descendant.
func (p *Process) SignalDescendant(pid int, signal os.Signal) error {
	if pid == p.PID() {
		return p.Signal(signal)
	}
	// Taken before the check, the handle cannot pass to the ID's next owner.
	found, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = found.Release() }()
	if !p.IsAncestorOf(pid) {
		return fmt.Errorf("process %d is not a live descendant of process %d", pid, p.PID())
	}
	return found.Signal(signal)
}

// Done is closed once the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// ExitCode waits for the process and returns its code, or -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process and the rest of its group, and waits for the process.
func (p *Process) Kill() {
	p.killGroup()
	<-p.done
}

// Log returns all that has been written to the log file.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// Tail returns the last lines of a log, enough to explain a failure.
func Tail(log string) string {
	const keep = 40
	lines := strings.SplitAfter(log, "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "")
}
