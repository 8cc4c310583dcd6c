//go:build linux

// Package systemd tests the packages under a real systemd. .ci/systemd runs it.
package systemd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

var refusal = regexp.MustCompile(`(?i)mount: |Failed to |not permitted|permission denied|not supported|read-only|resource busy`)

// box is a Debian machine with systemd as PID 1.
type box struct {
	t     *testing.T
	init  string
	share string
}

// boot returns nil in the outer test, which has by then run again in a network namespace.
// The box shares that namespace, so the test's peers and hops reach it on loopback.
func boot(t *testing.T) *box {
	t.Helper()
	if os.Getenv("MESHGATE_TEST_BOX_ROOT") == "" {
		t.Skip("skipped: run .ci/systemd, which makes a root for systemd to boot")
	}
	t.Parallel()
	if !testkit.InNamespace(t) {
		return nil
	}
	return bootIn(t, testkit.OwnNamespace(t))
}

// bootIn starts one more box, on the network given.
func bootIn(t *testing.T, network testkit.Namespace) *box {
	t.Helper()
	root, folder := os.Getenv("MESHGATE_TEST_BOX_ROOT"), testkit.ShortDir(t)
	b := &box{t: t, share: filepath.Join(folder, "share")}
	must.Succeed(t, os.CopyFS(b.share, os.DirFS(os.Getenv("MESHGATE_TEST_PACKAGES"))))
	nspawn := testkit.Start(t, slices.Concat(network.Prefix, []string{"unshare", "--mount", "--propagation", "private", "bash", "testdata/boot", root, folder}, newCgroups(t))...)
	testkit.Eventually(t, "systemd to boot", func() bool {
		if exited, log := nspawn.Exited(), process.Tail(nspawn.Log()); exited && refusal.MatchString(log) {
			t.Skipf("skipped: the kernel refuses to boot systemd here:\n%s", log)
		} else if exited {
			t.Fatal("the box did not boot")
		}
		b.init = childCalled("systemd", nspawn.PID())
		if b.init == "" {
			return false
		}
		state := strings.TrimSpace(b.try("systemctl is-system-running").Stdout)
		return state == "running" || state == "degraded"
	})
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(b.try("journalctl --no-pager --unit 'meshgate*' --unit receptor --lines 60").Stdout)
		}
		// The end of a PID namespace's first process is the end of all in it.
		must.Succeed(t, must.Get(os.FindProcess(must.Get(strconv.Atoi(b.init)))).Kill())
		<-nspawn.Done()
	})
	return b
}

func childCalled(name string, parent int) string {
	for _, path := range must.Get(filepath.Glob("/proc/[0-9]*/status")) {
		status, _ := os.ReadFile(path) // The process may have ended.
		if text := string(status); strings.HasPrefix(text, "Name:\t"+name+"\n") && strings.Contains(text, fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			return filepath.Base(filepath.Dir(path))
		}
	}
	return ""
}

// newCgroups makes a cgroup below the test's own in each hierarchy that systemd uses.
func newCgroups(t *testing.T) (made []string) {
	name := "meshgate-test-" + rand.Text()[:8] // The same in each, as nspawn copies it from one to the other.
	for line := range strings.Lines(string(must.Get(os.ReadFile("/proc/self/cgroup")))) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		for _, mount := range map[string][]string{"": {"unified", ""}, "name=systemd": {"systemd"}}[fields[1]] {
			own := filepath.Join("/sys/fs/cgroup", mount, fields[2])
			if _, err := os.Stat(filepath.Join(own, "cgroup.procs")); err != nil {
				continue
			}
			cgroup := filepath.Join(own, name)
			if err := os.Mkdir(cgroup, 0o755); err != nil {
				t.Skipf("skipped: systemd needs a cgroup to boot in: %v", err)
			}
			t.Cleanup(func() { testkit.Eventually(t, "the cgroup to empty", func() bool { return removeCgroup(cgroup) }) })
			made = append(made, cgroup)
		}
	}
	return made
}

func removeCgroup(path string) bool {
	entries, _ := os.ReadDir(path) // Removing it reports what is wrong.
	for _, entry := range entries {
		if entry.IsDir() {
			removeCgroup(filepath.Join(path, entry.Name()))
		}
	}
	err := os.Remove(path)
	return err == nil || errors.Is(err, fs.ErrNotExist)
}

// command prepares a shell command as the box's root.
func (b *box) command(script string) *exec.Cmd {
	return process.Command([]string{"nsenter", "--target", b.init, "--mount", "--net", "--uts", "--ipc", "--pid", "--cgroup", "--root", "--wd",
		"env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "sh", "-ec", script}, nil)
}

// try runs a shell command as the box's root.
func (b *box) try(script string) testkit.Result {
	b.t.Helper()
	return testkit.RunCommand(b.t, b.command(script))
}

// run is try for a command that must succeed. It returns all that was printed.
func (b *box) run(script string) string {
	b.t.Helper()
	result := b.try(script)
	if result.Code != 0 {
		b.t.Fatalf("%s: %v", script, result)
	}
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

// write puts a file in the box in one step, readable by all.
func (b *box) write(path, content string) {
	b.t.Helper()
	testkit.WriteFile(b.t, b.share, "draft", content)
	b.run(fmt.Sprintf("install -D -m 644 /share/draft %[1]s.new; mv %[1]s.new %[1]s", path))
}

// override replaces the unit's drop-in with these lines.
func (b *box) override(lines string) {
	b.t.Helper()
	b.write("/etc/systemd/system/meshgate.service.d/test.conf", "[Service]\n"+lines+"\n")
	b.run("systemctl daemon-reload")
}

func (b *box) show(property string) string {
	b.t.Helper()
	return b.run("systemctl show meshgate --value --property " + property)
}

func (b *box) want(property, value string) {
	b.t.Helper()
	if got := b.show(property); got != value {
		b.t.Fatalf("%s is %q, want %q", property, got, value)
	}
}

func (b *box) await(property, value string) {
	b.t.Helper()
	testkit.Eventually(b.t, property+" to be "+value, func() bool { return b.show(property) == value })
}

func (b *box) awaitJournal(options, text string) {
	b.t.Helper()
	testkit.Eventually(b.t, "the journal to have "+text, func() bool {
		return strings.Contains(b.run("journalctl --unit meshgate --output cat "+options), text)
	})
}

// timed logs how long a step takes. No test asserts it, as the machine may be busy.
func (b *box) timed(what string, step func()) {
	b.t.Helper()
	began := time.Now()
	step()
	b.t.Logf("%s took %v", what, time.Since(began).Round(time.Millisecond))
}
