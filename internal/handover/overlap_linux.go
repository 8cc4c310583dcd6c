package handover

import (
	"context"
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// ListenUDPOver binds an address that overlaps the one that running has, as
// :443 does 10.0.0.5:443. Running stays open, so the move can be called off.
// Any other holder of the port is still in the way.
func ListenUDPOver(running *net.UDPConn, address string) (*net.UDPConn, error) {
	old, err := running.SyscallConn()
	if err != nil {
		return nil, err
	}
	// Both sockets must consent, and do so only for the moment of the bind.
	if err := share(old, 1); err != nil {
		return nil, err
	}
	defer share(old, 0) //nolint:errcheck // The same call has just worked.
	config := net.ListenConfig{Control: func(_, _ string, next syscall.RawConn) error { return share(next, 1) }}
	bound, err := config.ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return nil, err
	}
	conn := bound.(*net.UDPConn)
	next, err := conn.SyscallConn()
	if err == nil {
		err = share(next, 0)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func share(socket syscall.RawConn, on int) (err error) {
	controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, on) })
	return errors.Join(controlErr, err)
}
