package pump

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// Receptor speaks every 10 s and gives a link up after 21 s of silence. So a
// healthy link is never probed, and one that is cut here was dead already.
const (
	keepAliveIdle     = 15 * time.Second
	keepAliveInterval = 5 * time.Second
	userTimeout       = 45 * time.Second
)

// ListenTCP binds a plain TCP socket. Go's default is Multipath TCP, which
// ignores some of the options that the engines set.
func ListenTCP(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

// DialTCP connects a socket with keepalive and a user timeout.
func DialTCP(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	dialer.SetMultipathTCP(false)
	conn, err := dialer.DialContext(ctx, "tcp", addr.String())
	if err == nil {
		tuneConn(conn)
	}
	return conn, err
}

// tuneConn fails only on a socket that is already dead, which the next read reports.
func tuneConn(conn net.Conn) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{
		Enable:   true,
		Idle:     keepAliveIdle,
		Interval: keepAliveInterval,
		Count:    int((userTimeout - keepAliveIdle) / keepAliveInterval),
	})
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(setUserTimeout)
	}
}

// AddrPort returns a TCP or UDP address in the form that allow lists match.
func AddrPort(addr net.Addr) netip.AddrPort {
	withPort, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return unmapped(withPort.AddrPort())
}

func unmapped(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap().WithZone(""), addr.Port())
}

// pendingError returns a connection's failure without reading from it.
func pendingError(conn net.Conn) (err error) {
	switch conn := conn.(type) {
	case interface{ Err() error }:
		return conn.Err()
	case *net.TCPConn:
		if raw, rawErr := conn.SyscallConn(); rawErr == nil {
			_ = raw.Control(func(fd uintptr) { err = socketError(fd) })
		}
	}
	return err
}
