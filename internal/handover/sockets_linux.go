package handover

import (
	"errors"
	"net/netip"
	"os"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"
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

func inspect(socket Socket) (held, error) {
	unix.CloseOnExec(socket.FD)
	h := held{Socket: socket, network: "tcp"}
	name, err := unix.Getsockname(socket.FD)
	if err != nil {
		return held{}, err
	}
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		h.bound = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		h.bound = netip.AddrPortFrom(netip.AddrFrom16(name.Addr).Unmap(), uint16(name.Port))
	default:
		if socket.Role == RoleActivated {
			return held{}, errors.New("only TCP and UDP sockets can be activated")
		}
		h.network = "unix"
		return h, nil
	}
	if kind, _ := unix.GetsockoptInt(socket.FD, unix.SOL_SOCKET, unix.SO_TYPE); kind == unix.SOCK_DGRAM {
		h.network = "udp"
	} else if listening, _ := unix.GetsockoptInt(socket.FD, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening == 0 {
		return held{}, errors.New("it is not listening; a socket unit must have Accept=no")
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

func closeDescriptor(fd int) { unix.Close(fd) }
