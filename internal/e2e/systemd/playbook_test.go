//go:build linux

package systemd

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// variables are Ansible's, and so of any type.
type variables map[string]any

// controlNode has the collection installed, and an inventory of boxes.
type controlNode struct {
	t   *testing.T
	dir string
	// groups holds each group's hosts by name.
	groups map[string]map[string]variables
}

func newControlNode(t *testing.T) *controlNode {
	c := &controlNode{t: t, dir: t.TempDir(), groups: map[string]map[string]variables{"meshgate_gateways": {}, "meshgate_sites": {}}}
	must.Succeed(t, os.CopyFS(filepath.Join(c.dir, "ansible_collections/meshgate/meshgate"), os.DirFS("../../../deploy/ansible")))
	return c
}

func packageFile(name string) string { return filepath.Join(os.Getenv("MESHGATE_TEST_PACKAGES"), name) }

// add returns the host's variables, which the test may go on changing.
func (c *controlNode) add(group, name string, b *box) variables {
	host := variables{"ansible_connection": "box", "box_init": b.init, "ansible_user": "root", "ansible_python_interpreter": "/usr/bin/python3"}
	c.groups[group][name] = host
	return host
}

// start begins the collection's playbook.
func (c *controlNode) start(args ...string) playbook {
	inventory := map[string]map[string]map[string]variables{}
	for group, hosts := range c.groups {
		inventory[group] = map[string]map[string]variables{"hosts": hosts}
	}
	file := testkit.WriteFile(c.t, c.dir, "inventory.json", string(must.Get(json.Marshal(inventory))))
	run := must.Get(process.Start(process.Command(append([]string{testkit.Program(c.t, "ansible-playbook"), "-i", file, "meshgate.meshgate.mesh"}, args...), []string{
		"ANSIBLE_HOME=" + c.dir, "ANSIBLE_COLLECTIONS_PATH=" + c.dir, "ANSIBLE_CONNECTION_PLUGINS=testdata/connection", "ANSIBLE_PIPELINING=1",
		"ANSIBLE_DISPLAY_SKIPPED_HOSTS=0", "ANSIBLE_NOCOLOR=1", "PYTHONDONTWRITEBYTECODE=1", "LC_ALL=C.UTF-8",
	}), filepath.Join(c.t.TempDir(), "output")))
	c.t.Cleanup(run.Kill)
	return playbook{run}
}

type playbook struct{ *process.Process }

func (p playbook) wait() (output string, ok bool) {
	<-p.Done()
	return p.Log(), p.ExitCode() == 0
}

var changedSomething = regexp.MustCompile(`changed=[1-9]`)

// play runs the playbook, which must succeed, and change something or nothing.
func (c *controlNode) play(changes bool, args ...string) {
	c.t.Helper()
	if output, ok := c.start(args...).wait(); !ok || changedSomething.MatchString(output) != changes {
		c.t.Fatalf("with %v, want changes to be %t:\n%s", args, changes, output)
	}
}

func (c *controlNode) fail(message string, args ...string) {
	c.t.Helper()
	if output, ok := c.start(args...).wait(); ok || !strings.Contains(output, message) {
		c.t.Fatalf("want a failure with %q:\n%s", message, output)
	}
}

// state sums up what the roles may change.
func (b *box) state() string {
	return b.run(`find /etc/meshgate /etc/default /etc/hosts /etc/receptor /etc/systemd/system /usr/bin/meshgate /tmp/meshgate.* -type f 2>/dev/null | sort | xargs cksum
		systemctl show --property MainPID meshgate meshgate-connect`)
}

func (b *box) wantState(want string) {
	b.t.Helper()
	if got := b.state(); got != want {
		b.t.Fatalf("the host has changed from\n%s\nto\n%s", want, got)
	}
}
