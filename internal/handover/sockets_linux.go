package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/pump"
)

// fromSystemd takes the sockets of socket activation and what was stored as
// [StoreName], and removes systemd's variables from the environment.
func (in *Inheritance) fromSystemd() error {
	var passed []Socket
	for _, file := range activation.Files(true) {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		file.Close()
		if err != nil {
			return os.NewSyscallError("socket activation: dup", err)
		}
		if file.Name() != StoreName {
			passed = append(passed, Socket{Role: RoleActivated, FD: fd})
			continue
		}
		listening, err := in.unpack(fd)
		if err != nil && !errors.Is(err, errEmpty) { // All but one at most are empty.
			in.reportLoss(err)
		}
		passed = append(passed, listening...)
	}
	return in.Sockets.adopt(passed)
}

// adopt takes ownership of the descriptors.
func (s *Sockets) adopt(passed []Socket) error {
	for _, socket := range passed {
		unix.CloseOnExec(socket.FD)
		if err := socket.inspect(); err != nil {
			return fmt.Errorf("%s socket at descriptor %d: %w", socket.Role, socket.FD, err)
		}
		s.owned = append(s.owned, socket)
	}
	return nil
}

// inspect finds the socket's network, and the address of one of systemd's.
func (s *Socket) inspect() error {
	name, err := unix.Getsockname(s.FD)
	var bound netip.AddrPort
	switch name := name.(type) {
	case nil:
		return err
	case *unix.SockaddrInet4:
		bound = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		bound = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	}
	kind, _ := unix.GetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_TYPE)
	switch {
	case !bound.IsValid() && s.Role == RoleActivated:
		return errors.New("only TCP and UDP sockets can be activated")
	case !bound.IsValid():
		s.network = "unix"
	case kind == unix.SOCK_DGRAM:
		s.network = "udp"
	case isListening(s.FD):
		s.network = "tcp"
	default:
		return errors.New("it is not listening; a socket unit must have Accept=no")
	}
	if s.Role == RoleActivated {
		s.Address = bound.String()
	}
	return nil
}

func isListening(fd int) bool {
	listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	return listening != 0
}

// duplicate opens a copy of the socket, if there is one.
func duplicate[T io.Closer](socket *Socket, open func(*os.File) (T, error)) (none T, err error) {
	if socket == nil {
		return none, nil
	}
	fd, err := unix.FcntlInt(uintptr(socket.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return none, os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(fd), socket.Address)
	defer file.Close()
	return open(file)
}

// ListenUDPOver binds an address that overlaps the one that running has, as
// :443 does 10.0.0.5:443. Running stays open, so the move can be called off.
// Any other holder of the port is still in the way.
func ListenUDPOver(running *net.UDPConn, address string) (*net.UDPConn, error) {
	// Both sockets must consent, and do so only for the moment of the bind. If one cannot, the bind fails.
	share := func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) }
	unshare := func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0) }
	if err := pump.Control(running, share); err != nil {
		return nil, err
	}
	defer pump.Control(running, unshare) //nolint:errcheck // The same call has just worked.
	config := net.ListenConfig{Control: func(_, _ string, next syscall.RawConn) error {
		return next.Control(func(fd uintptr) { share(int(fd)) })
	}}
	bound, err := config.ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return nil, err
	}
	conn := bound.(*net.UDPConn)
	return conn, pump.Control(conn, unshare) // It fails only for a socket that is closed.
}
