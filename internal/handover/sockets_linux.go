package handover

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/pump"
)

// fromSystemd returns the sockets of socket activation and the descriptors called
// [StoreName], and removes systemd's variables from the environment.
func fromSystemd() (activated []Socket, stored []int, err error) {
	for _, file := range activation.Files(true) {
		fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		file.Close()
		if err != nil {
			return nil, nil, os.NewSyscallError("socket activation: dup", err)
		}
		if file.Name() == StoreName {
			stored = append(stored, fd)
		} else {
			activated = append(activated, Socket{Role: RoleActivated, FD: fd})
		}
	}
	return activated, stored, nil
}

func inspect(socket Socket) (owned, error) {
	unix.CloseOnExec(socket.FD)
	h := owned{Socket: socket, network: "tcp"}
	name, err := unix.Getsockname(socket.FD)
	if err != nil {
		return owned{}, err
	}
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		h.bound = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		h.bound = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	default:
		if socket.Role == RoleActivated {
			return owned{}, errors.New("only TCP and UDP sockets can be activated")
		}
		h.network = "unix"
		return h, nil
	}
	if kind, _ := unix.GetsockoptInt(socket.FD, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_DGRAM {
		h.network = "udp"
	} else if listening, _ := unix.GetsockoptInt(socket.FD, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening == 0 {
		return owned{}, errors.New("it is not listening; a socket unit must have Accept=no")
	}
	return h, nil
}

func duplicate(socket Socket) (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(socket.FD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return os.NewFile(uintptr(fd), socket.Address), nil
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
