//go:build unix

package admin

import (
	"math"
	"syscall"
)

func descriptorLimit() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32))
}
