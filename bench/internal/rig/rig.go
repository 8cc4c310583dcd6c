// Package rig is what measuring a process takes: a binary, a network of its
// own, cores, and readings of what the process uses.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Usage is what a process has used and holds.
type Usage struct {
	// CPU is user and kernel time over all threads, from the process's clock.
	CPU time.Duration
	// Resident is in bytes. Anonymous is the part that the kernel cannot drop
	// and read again from a file, as it does with code.
	Resident, Anonymous int64
	Descriptors         int
}

// Build compiles meshgate into dir and returns its path. The working directory
// must be inside the module.
func Build(dir string) (string, error) {
	binary := filepath.Join(dir, "meshgate")
	build := exec.Command("go", "build", "-o", binary, "github.com/meshgate/meshgate/cmd/meshgate")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building meshgate (run this inside its source tree, or give --binary): %w\n%s", err, output)
	}
	return binary, nil
}
