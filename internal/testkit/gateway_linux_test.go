package testkit

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func TestKillSparesAStrangerThatThePIDFileNames(t *testing.T) {
	t.Parallel()
	sleep := Program(t, "sleep")
	stranger := Start(t, sleep, "600")
	g := &Gateway{t: t, Process: Start(t, sleep, "600"), PIDFile: WriteFile(t, t.TempDir(), "pid", strconv.Itoa(stranger.PID()))}
	if err := g.Process.SignalDescendant(g.PID(), os.Kill); err == nil {
		t.Error("a stranger was taken for a descendant")
	}
	g.Kill()
	if !process.Alive(stranger.PID()) {
		t.Error("the stranger was killed")
	}
}

func TestKillEndsAnOrphanedSuccessor(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		program   string
		inPIDFile bool
	}{
		"in the group": {"env", false},
		"outside it":   {"setsid", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The successor is a shell that waits, so it is never caught in the middle of an exec.
			first := Start(t, Program(t, "sh"), "-c", `"$0" sh -c 'echo $$; while sleep 1; do :; done' & wait`, Program(t, test.program))
			Eventually(t, "the successor's ID", func() bool { return strings.HasSuffix(first.Log(), "\n") })
			successor, err := strconv.Atoi(strings.TrimSpace(first.Log()))
			must.Succeed(t, err)
			must.Succeed(t, first.Signal(syscall.SIGKILL))
			<-first.Done()

			g := &Gateway{t: t, Process: first}
			if test.inPIDFile {
				g.PIDFile = WriteFile(t, t.TempDir(), "pid", first.Log())
			}
			g.Kill()
			Eventually(t, "the successor to end", func() bool { return !process.Alive(successor) })
		})
	}
}
