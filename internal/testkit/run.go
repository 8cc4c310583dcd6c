package testkit

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// Result is the outcome of a command that ran to its end.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit %d\nstdout:\n%s\nstderr:\n%s", r.Code, r.Stdout, r.Stderr)
}

// Run runs meshgate to its end. The exit code is the caller's to judge.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return RunEnv(t, nil, args...)
}

// RunEnv is [Run] with NAME=value settings added to the environment.
func RunEnv(t testing.TB, env []string, args ...string) Result {
	t.Helper()
	return RunCommand(t, process.Command(append([]string{Binary(t)}, args...), env))
}

// RunCommand runs any command to its end, and fails the test if it hangs.
func RunCommand(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.WaitDelay = Patience
	must.Succeed(t, cmd.Start())
	watchdog := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
	if !watchdog.Stop() {
		t.Fatalf("%v did not end within %v: %v", cmd.Args, Patience, result)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must.Succeed(t, err)
	}
	return result
}

// Start runs a program until the test ends, and shows the end of its output
// if the test failed.
func Start(t testing.TB, argv ...string) *process.Process {
	t.Helper()
	return StartCommand(t, process.Command(argv, nil))
}

// StartCommand is [Start] for a prepared command; see [process.Command].
func StartCommand(t testing.TB, cmd *exec.Cmd) *process.Process {
	t.Helper()
	return startLogged(t, cmd, filepath.Join(ShortDir(t), "output"))
}

func startLogged(t testing.TB, cmd *exec.Cmd, logFile string) *process.Process {
	t.Helper()
	started, err := process.Start(cmd, logFile)
	must.Succeed(t, err)
	t.Cleanup(func() {
		started.Kill()
		if t.Failed() {
			t.Logf("the output of %v ended with:\n%s", cmd.Args, process.Tail(started.Log()))
		}
	})
	return started
}
