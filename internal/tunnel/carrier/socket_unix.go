//go:build unix

package carrier

import (
	"errors"
	"net"
	"runtime"
	"syscall"
)

func socketOption(conn syscall.Conn, option int) (value int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		value, err = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, option)
	})
	return value, errors.Join(controlErr, err)
}

func bufferSizes(conn *net.UDPConn) (receive, send int, err error) {
	receive, receiveErr := socketOption(conn, syscall.SO_RCVBUF)
	send, sendErr := socketOption(conn, syscall.SO_SNDBUF)
	return receive, send, errors.Join(receiveErr, sendErr)
}

func bufferFix() string {
	if runtime.GOOS == "linux" {
		return "on the host (for a pod, its node): sysctl -w net.core.rmem_max=7500000 net.core.wmem_max=7500000"
	}
	return "sysctl -w kern.ipc.maxsockbuf=8441037"
}
