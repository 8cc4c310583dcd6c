package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

// cgroup is a memory control group for the gateway and its successors alone.
type cgroup struct {
	dir  string
	isV2 bool
	// stop ends the sampling, which owns use until then.
	stop func()
	use  memoryUse
}

// memoryUse is how the gateway fared in its control group.
type memoryUse struct {
	LimitBytes int64 `json:"limit_bytes"`
	// PeakBytes is the largest sample of all that the group is charged for, socket buffers included.
	PeakBytes int64 `json:"peak_bytes"`
	OOMKills  int64 `json:"oom_kills"`
}

// newCgroup makes the group inside parent, or else inside this process's own.
func newCgroup(parent string, limit int64) (*cgroup, error) {
	if parent == "" {
		if parent = resource.ControlGroup(os.DirFS("/"), "memory"); parent == "" {
			return nil, errors.New("--memory-limit: this machine has no memory control groups")
		}
	}
	c := &cgroup{dir: parent, use: memoryUse{LimitBytes: limit}}
	if c.isV2 = c.has("cgroup.controllers"); c.isV2 {
		if err := c.write("cgroup.subtree_control", "+memory"); err != nil {
			return nil, fmt.Errorf("--memory-limit: %w; a v2 group with processes cannot limit its children, so name an empty one with --cgroup-parent", err)
		}
	}
	c.dir = filepath.Join(parent, fmt.Sprint("meshgate-soak-", os.Getpid()))
	if err := os.Mkdir(c.dir, 0o755); err != nil {
		return nil, fmt.Errorf("--memory-limit: %w", err)
	}
	if err := c.setLimit(limit); err != nil {
		return nil, errors.Join(fmt.Errorf("--memory-limit: %w", err), os.Remove(c.dir))
	}
	var sampling sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	c.stop = func() { cancel(); sampling.Wait() }
	sampling.Go(func() {
		for sleep(ctx, 20*time.Millisecond) == nil {
			c.use.PeakBytes = max(c.use.PeakBytes, c.charged())
		}
	})
	return c, nil
}

func (c *cgroup) setLimit(limit int64) error {
	size := strconv.FormatInt(limit, 10)
	hard, optional := "memory.max", map[string]string{"memory.swap.max": "0"}
	if !c.isV2 {
		// v1 counts socket buffers apart, and only once they have a limit. This one is never reached.
		hard, optional = "memory.limit_in_bytes", map[string]string{"memory.swappiness": "0", "memory.kmem.tcp.limit_in_bytes": "1T"}
	}
	err := c.write(hard, size)
	for file, value := range optional {
		if c.has(file) {
			err = errors.Join(err, c.write(file, value))
		}
	}
	return err
}

// enter returns a command line that joins the group and then becomes argv.
func (c *cgroup) enter(argv []string) []string {
	return append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(c.dir, "cgroup.procs")}, argv...)
}

// charged leaves out cached files, such as the log, which the kernel drops when it needs the room.
func (c *cgroup) charged() int64 {
	cached := c.number("memory.stat", "\ninactive_file ") + c.number("memory.stat", "\nactive_file ")
	if c.isV2 {
		return c.number("memory.current", "") - cached
	}
	return c.number("memory.usage_in_bytes", "") + c.number("memory.kmem.tcp.usage_in_bytes", "") - cached
}

// close removes the group, which the gateway must have been told to leave.
func (c *cgroup) close() (memoryUse, error) {
	c.stop()
	events := "memory.oom_control"
	if c.isV2 {
		events = "memory.events"
	}
	c.use.OOMKills = c.number(events, "\noom_kill ")
	return c.use, await(context.Background(), "the removal of "+c.dir, func() bool { return os.Remove(c.dir) == nil })
}

func (c *cgroup) has(file string) bool {
	_, err := os.Stat(filepath.Join(c.dir, file))
	return err == nil
}

func (c *cgroup) write(file, value string) error {
	return os.WriteFile(filepath.Join(c.dir, file), []byte(value), 0)
}

// number returns what follows label in a file, or 0.
func (c *cgroup) number(file, label string) (n int64) {
	text, _ := os.ReadFile(filepath.Join(c.dir, file))
	_, after, _ := strings.Cut(string(text), label)
	_, _ = fmt.Sscan(after, &n)
	return n
}
