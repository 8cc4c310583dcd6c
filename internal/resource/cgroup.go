package resource

import (
	"io/fs"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// unlimited is below the huge number by which cgroup v1 means no limit, whatever the page size.
const unlimited = 1 << 62

// read finds the limits in the files under root. What is missing or unreadable is no limit.
func read(root fs.FS) (l Limits) {
	for _, dir := range ControlGroups(root, "memory") {
		// Past memory.high the kernel stalls the process, which is as bad as a limit.
		for _, file := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
			l.Memory = tighter(l.Memory, number(text(root, dir, file)))
		}
		// This line of v1 covers the ancestors that a container cannot see.
		_, inherited, _ := strings.Cut(text(root, dir, "memory.stat"), "hierarchical_memory_limit ")
		inherited, _, _ = strings.Cut(inherited, "\n")
		l.Memory = tighter(l.Memory, number(inherited))
	}
	for _, dir := range ControlGroups(root, "cpu") {
		quota, period, isV2 := strings.Cut(text(root, dir, "cpu.max"), " ")
		if !isV2 {
			quota, period = text(root, dir, "cpu.cfs_quota_us"), text(root, dir, "cpu.cfs_period_us")
		}
		if number(period) > 0 {
			l.CPU = tighter(l.CPU, float64(number(quota))/float64(number(period)))
		}
	}
	return l
}

// ControlGroups lists the folders, under root, of the process's group and of its visible ancestors, nearest first.
func ControlGroups(root fs.FS, controller string) (dirs []string) {
	group, isV1 := membership(root, controller)
	if group == "" {
		return nil
	}
	for line := range strings.Lines(text(root, "proc/self", "mountinfo")) {
		// ID, parent, device, root, mount point, ... - type, source, options.
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		serves := system[0] == "cgroup2"
		if isV1 {
			serves = system[0] == "cgroup" && slices.Contains(strings.Split(system[2], ","), controller)
		}
		// A container's mount often starts at its own group, not at the hierarchy's root.
		below, inside := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if !serves || !inside || strings.HasPrefix(below, "../") {
			continue
		}
		dirs = nil // A later mount may cover an earlier one.
		for below = path.Clean("/" + below); ; below = path.Dir(below) {
			dirs = append(dirs, strings.TrimPrefix(path.Join(unescape(mount[4]), below), "/"))
			if below == "/" {
				break
			}
		}
	}
	return dirs
}

// membership returns the process's group. A host may run both versions, and
// then a controller that v1 has is not in v2.
func membership(root fs.FS, controller string) (group string, isV1 bool) {
	for line := range strings.SplitSeq(text(root, "proc/self", "cgroup"), "\n") {
		switch fields := strings.SplitN(line, ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return fields[2], true
		case fields[1] == "":
			group = fields[2]
		}
	}
	return group, false
}

// unescape undoes the octal escapes of mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func text(root fs.FS, dir, file string) string {
	data, _ := fs.ReadFile(root, path.Join(dir, file))
	return strings.TrimSpace(string(data))
}

// number returns 0 for each way of writing no limit: "max", -1 and a huge value.
func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 || n >= unlimited {
		return 0
	}
	return n
}

func tighter[T int64 | float64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Limits are the tightest of those on the process's group and its ancestors.
// A zero field means no limit.
type Limits struct {
	// Memory is in bytes. The group is charged for socket buffers and pipes too.
	Memory int64
	// CPU is the quota, in cores.
	CPU float64
}

// OwnLimits returns the limits that the process had when it first asked.
var OwnLimits = sync.OnceValue(func() Limits { return read(os.DirFS("/")) })

// LimitHeap makes Go's collector work harder before the memory limit is
// reached, unless the operator has set GOMEMLIMIT.
func LimitHeap() {
	if limit := OwnLimits().heap(); limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}

// heap leaves a quarter of the memory for the kernel's buffers, which is their
// default budget, and an eighth for its other structures and the program's text.
func (l Limits) heap() int64 { return l.Memory / 8 * 5 }
