//go:build unix

package pump

import "golang.org/x/sys/unix"

// socketError collects, and so clears, a socket's pending error.
func socketError(fd uintptr) error {
	code, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
	if err != nil || code == 0 {
		return err
	}
	return unix.Errno(code)
}
