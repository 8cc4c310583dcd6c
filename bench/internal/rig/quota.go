package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

// QuotaPeriod is the default of the kernel, and of Kubernetes.
const QuotaPeriod = 100 * time.Millisecond

// NewCPUGroup makes a control group inside this process's own, with a quota of
// so many cores. It returns the group's folder, which the caller removes.
func NewCPUGroup(cores float64) (string, error) {
	parent := OwnGroup("cpu")
	if parent == "" {
		return "", errors.New("this machine has no control groups for CPU")
	}
	dir, err := os.MkdirTemp(parent, "meshgate-bench")
	if err != nil {
		return "", err
	}
	file := filepath.Join(dir, "cpu.max")
	if _, err := os.Stat(file); err != nil {
		file = filepath.Join(dir, "cpu.cfs_quota_us") // version 1
	}
	quota := fmt.Append(nil, int(cores*float64(QuotaPeriod.Microseconds())))
	if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(file, quota, 0)); err != nil {
		return "", errors.Join(fmt.Errorf("no CPU quota can be set: %w", err), os.Remove(dir))
	}
	return dir, nil
}

// OwnGroup returns the folder of this process's control group under a controller, or "" if there is none.
func OwnGroup(controller string) string {
	if dirs := resource.ControlGroups(os.DirFS("/"), controller); len(dirs) > 0 {
		return "/" + dirs[0]
	}
	return ""
}
