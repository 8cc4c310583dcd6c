package pump

import (
	"time"

	"golang.org/x/sys/windows"
)

// Winsock option numbers that package windows lacks.
const (
	soError  = 0x1007
	tcpMaxRT = 5
)

func socketError(fd uintptr) error {
	code, err := windows.GetsockoptInt(windows.Handle(fd), windows.SOL_SOCKET, soError)
	if err != nil || code == 0 {
		return err
	}
	return windows.Errno(code)
}

func setUserTimeout(fd uintptr, timeout time.Duration) {
	_ = windows.SetsockoptInt(windows.Handle(fd), windows.IPPROTO_TCP, tcpMaxRT, int(timeout.Seconds()))
}

func socketQueues(uintptr) Queues { return Queues{} }
