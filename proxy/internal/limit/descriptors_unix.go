//go:build unix

package limit

import (
	"errors"
	"syscall"
)

// Descriptors returns the process's limit on open descriptors.
func Descriptors() int {
	const usualDefault, asGoodAsNone = 1024, 1 << 24
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return usualDefault
	}
	return int(min(limit.Cur, asGoodAsNone))
}

// Exhausted reports whether err is this machine's lack of resources, which
// says nothing about the other end.
func Exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.EMFILE || errno == syscall.ENFILE || errno == syscall.ENOBUFS || errno == syscall.ENOMEM
}
