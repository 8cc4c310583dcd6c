package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/bench/internal/rig"
)

// cgroup is a control group for a gateway and its successors alone.
type cgroup struct {
	dir  string
	isV2 bool
}

// memoryGroup is one with a memory limit.
type memoryGroup struct {
	*cgroup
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

// newCgroup makes a group for one controller inside parent, or else inside this process's own.
func newCgroup(parent, controller string) (*cgroup, error) {
	c := &cgroup{dir: cmp.Or(parent, rig.OwnGroup(controller))}
	if c.dir == "" {
		return nil, fmt.Errorf("this machine has no %s control groups", controller)
	}
	c.isV2 = c.has("cgroup.controllers")
	if c.isV2 {
		if err := c.write("cgroup.subtree_control", "+"+controller); err != nil {
			return nil, fmt.Errorf("%w; a v2 group with processes cannot limit its children, so name an empty one with --cgroup-parent", err)
		}
	}
	c.dir = filepath.Join(c.dir, fmt.Sprint("meshgate-soak-", os.Getpid()))
	return c, os.Mkdir(c.dir, 0o755)
}

func newCPUGroup(parent string, cores float64) (*cgroup, error) {
	const period = 100_000 // in microseconds, which is the kernel's default
	if !(&cgroup{dir: parent}).has("cgroup.controllers") {
		parent = "" // Under v1 it is in the memory controller's tree.
	}
	c, err := newCgroup(parent, "cpu")
	if err != nil {
		return nil, fmt.Errorf("--cpu-limit: %w", err)
	}
	file := "cpu.cfs_quota_us"
	if c.isV2 {
		file = "cpu.max"
	}
	if err := c.write(file, strconv.Itoa(int(cores*period))); err != nil {
		return nil, errors.Join(fmt.Errorf("--cpu-limit: %w", err), c.remove())
	}
	return c, nil
}

func newMemoryGroup(parent string, limit int64) (*memoryGroup, error) {
	group, err := newCgroup(parent, "memory")
	if err != nil {
		return nil, fmt.Errorf("--memory-limit: %w", err)
	}
	c := &memoryGroup{cgroup: group, use: memoryUse{LimitBytes: limit}}
	if err := c.setLimit(limit); err != nil {
		return nil, errors.Join(fmt.Errorf("--memory-limit: %w", err), c.remove())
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

func (c *memoryGroup) setLimit(limit int64) error {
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
func (c *memoryGroup) charged() int64 {
	cached := c.number("memory.stat", "\ninactive_file ") + c.number("memory.stat", "\nactive_file ")
	if c.isV2 {
		return c.number("memory.current", "") - cached
	}
	return c.number("memory.usage_in_bytes", "") + c.number("memory.kmem.tcp.usage_in_bytes", "") - cached
}

// close removes the group, and says how the gateway fared.
func (c *memoryGroup) close() (memoryUse, error) {
	c.stop()
	events := "memory.oom_control"
	if c.isV2 {
		events = "memory.events"
	}
	c.use.OOMKills = c.number(events, "\noom_kill ")
	return c.use, c.remove()
}

// remove waits for the gateway, which must have been told to leave.
func (c *cgroup) remove() error {
	return await(context.Background(), "the removal of "+c.dir, func() bool { return os.Remove(c.dir) == nil })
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
