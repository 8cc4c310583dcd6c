package generator

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit/clienthello"
)

// ServerName is the name in the clients' hello.
const ServerName = "mesh.example.com"

const patience = 10 * time.Second

// Generator is a backend's listener, and the sockets of the workload that runs.
type Generator struct {
	// Backend is where the proxy must forward to.
	Backend netip.AddrPort

	listener, epoll int
	hello           []byte
	open            map[int]bool
	payload         [1 << 20]byte
	events          [256]unix.EpollEvent
}

// link is the two ends of one connection through the proxy.
type link struct{ client, backend int }

func (l link) ends(toHop bool) (from, to int) {
	if toHop {
		return l.client, l.backend
	}
	return l.backend, l.client
}

// New listens on a free loopback port.
func New() (*Generator, error) {
	g := &Generator{hello: clientHello(), open: map[int]bool{}}
	var err error
	if g.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, err
	}
	if g.listener, err = newSocket(); err == nil {
		err = errors.Join(unix.Bind(g.listener, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(g.listener, 4096))
	}
	bound, nameErr := unix.Getsockname(g.listener)
	if err = errors.Join(err, nameErr); err != nil {
		g.Close()
		return nil, err
	}
	g.Backend = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(bound.(*unix.SockaddrInet4).Port))
	return g, nil
}

// Close releases everything.
func (g *Generator) Close() {
	g.Reset()
	unix.Close(g.listener)
	unix.Close(g.epoll)
}

// Reset aborts every connection, so that nothing of one workload reaches the next.
func (g *Generator) Reset() {
	for fd := range g.open {
		_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		g.close(fd)
	}
}

// dropArrivals closes the connections that a proxy still makes for clients that have gone.
func (g *Generator) dropArrivals() {
	for await(g.listener, unix.POLLIN, 15*time.Millisecond) == nil {
		if fd, err := g.accept(); err == nil {
			g.close(fd)
		}
	}
}

func (g *Generator) links(proxy netip.AddrPort, n int) ([]link, error) {
	links := make([]link, n)
	for i := range links {
		var err error
		if links[i], err = g.link(proxy); err != nil {
			return nil, fmt.Errorf("connection %d of %d: %w", i+1, n, err)
		}
	}
	return links, nil
}

func (g *Generator) link(proxy netip.AddrPort) (l link, err error) {
	if l.client, err = g.connect(proxy); err != nil {
		return l, err
	}
	if err = await(l.client, unix.POLLOUT, patience); err == nil {
		_, err = send(l.client, g.nextHello())
	}
	if err == nil {
		err = await(g.listener, unix.POLLIN, patience)
	}
	if err == nil {
		l.backend, err = g.accept()
	}
	if err == nil {
		err = g.expect(l.backend, len(g.hello))
	}
	if err == nil {
		_, err = send(l.backend, g.payload[:1])
	}
	if err == nil {
		err = g.expect(l.client, 1)
	}
	return l, err
}

func (g *Generator) expect(fd, size int) error {
	for size > 0 {
		if err := await(fd, unix.POLLIN, patience); err != nil {
			return err
		}
		n, err := discard(fd)
		if err != nil {
			return err
		}
		size -= n
	}
	return nil
}

func (g *Generator) connect(to netip.AddrPort) (int, error) {
	fd, err := newSocket()
	if err != nil {
		return 0, err
	}
	g.open[fd] = true
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}); !errors.Is(err, unix.EINPROGRESS) {
		return fd, err
	}
	return fd, nil
}

func (g *Generator) accept() (int, error) {
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(g.listener), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	g.open[int(fd)] = true
	return int(fd), nil
}

func (g *Generator) close(fd int) {
	delete(g.open, fd)
	unix.Close(fd)
}

// watch is level-triggered.
func (g *Generator) watch(fd int, events uint32) error {
	return unix.EpollCtl(g.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (g *Generator) wait(timeout time.Duration) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(g.epoll), uintptr(unsafe.Pointer(&g.events)), uintptr(len(g.events)), uintptr(timeout.Milliseconds()), 0, 0)
	if errno != 0 {
		return nil
	}
	return g.events[:n]
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	return fd, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
}

func await(fd int, events int16, timeout time.Duration) error {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, int(timeout.Milliseconds()))
		switch {
		case errors.Is(err, unix.EINTR):
		case err == nil && n == 0:
			return errors.New("the proxy did not answer")
		default:
			return err
		}
	}
}

// send returns zero if the socket is full.
func send(fd int, data []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return result(n, errno)
}

// discard takes bytes without copying them, and returns zero if there are none.
// It takes them all: a queue left to grow would slow the run by a random amount.
func discard(fd int) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, 1<<30, unix.MSG_TRUNC, 0, 0)
	if errno == 0 && n == 0 {
		return 0, io.EOF
	}
	return result(n, errno)
}

func result(n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	default:
		return 0, errno
	}
}

// nextHello changes the hello's random bytes, since a proxy may take a repeat for a loop.
func (g *Generator) nextHello() []byte {
	random := g.hello[11:]
	binary.BigEndian.PutUint64(random, binary.BigEndian.Uint64(random)+1)
	return g.hello
}

// clientHello returns a hello like Receptor's: about 300 bytes, with no ALPN.
func clientHello() []byte {
	return clienthello.For(&tls.Config{ServerName: ServerName, CurvePreferences: []tls.CurveID{tls.X25519}})
}
