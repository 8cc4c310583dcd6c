package pump

import (
	"time"

	"golang.org/x/sys/unix"
)

func setUserTimeout(fd uintptr, timeout time.Duration) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_RXT_CONNDROPTIME, int(timeout.Seconds()))
}

// socketQueues cannot tell what is unsent from what is in flight, so it counts both as unsent.
func socketQueues(fd uintptr) Queues {
	unread, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NREAD)
	unacked, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE)
	return Queues{Unread: unread, Unacked: unacked, Unsent: unacked}
}
