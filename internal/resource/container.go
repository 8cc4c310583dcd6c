package resource

import (
	"os"
	"runtime/debug"
	"sync"
)

// Limits are the tightest of those on the process's group and its ancestors.
// A zero field means no limit.
type Limits struct {
	// Memory is in bytes. The group is charged for socket buffers and pipes too.
	Memory int64
	// CPU is the quota, in cores.
	CPU float64
}

// OwnLimits returns the limits that the process had when it first asked.
func OwnLimits() Limits { return own() }

var own = sync.OnceValue(func() Limits { return read(os.DirFS("/")) })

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
