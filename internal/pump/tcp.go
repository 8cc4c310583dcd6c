package pump

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// keepAlive returns the settings that find a silent side dead after unresponsive.
// Receptor speaks every 10 s, so with the default a healthy link is never probed.
func keepAlive(unresponsive time.Duration) net.KeepAliveConfig {
	const mostProbes = 127 // that Linux accepts
	idle := min(max(unresponsive/3, time.Second), 15*time.Second)
	interval := min(max(unresponsive/9, time.Second), 5*time.Second)
	count := min(max((unresponsive-idle)/interval, 1), mostProbes)
	return net.KeepAliveConfig{Enable: true, Idle: idle, Interval: interval, Count: int(count)}
}

// ListenTCP binds a plain TCP socket. Go's default is Multipath TCP, which
// ignores some of the options that the engines set.
func ListenTCP(address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", address)
}

// DialTCP connects a plain TCP socket. [Portable.Wrap] gives it its keepalive.
func DialTCP(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	dialer.SetMultipathTCP(false)
	return dialer.DialContext(ctx, "tcp", addr.String())
}

// LoopbackPair returns the two ends of a TCP connection. Unlike a Unix socket
// pair it passes resets on, and every system has it.
func LoopbackPair(ctx context.Context) (a, b *net.TCPConn, err error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error { return socket.Control(shortenSegments) }}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		listener, err = config.Listen(ctx, "tcp", "[::1]:0")
	}
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	dialled, err := DialTCP(ctx, AddrPort(listener.Addr()))
	if err != nil {
		return nil, nil, err
	}
	for {
		accepted, err := listener.Accept()
		if err != nil {
			dialled.Close()
			return nil, nil, err
		}
		if AddrPort(accepted.RemoteAddr()) == AddrPort(dialled.LocalAddr()) {
			return dialled.(*net.TCPConn), accepted.(*net.TCPConn), nil
		}
		accepted.Close() // Another program found the port.
	}
}

// AddrPort returns a TCP or UDP address in the form that allow lists match.
func AddrPort(addr net.Addr) netip.AddrPort {
	withPort, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	given := withPort.AddrPort()
	return netip.AddrPortFrom(given.Addr().Unmap().WithZone(""), given.Port())
}

// AddrText is empty for an address that is not known.
func AddrText(addr netip.AddrPort) string {
	text, _ := addr.MarshalText() // It cannot fail.
	return string(text)
}

// Control calls use with a socket's descriptor. It fails if conn is closed.
func Control(conn syscall.Conn, use func(fd int)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}

// control does nothing if conn is closed, or is no socket.
func control(conn net.Conn, use func(fd int)) {
	if socket, ok := conn.(syscall.Conn); ok {
		_ = Control(socket, use)
	}
}
