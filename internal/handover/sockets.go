package handover

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/meshgate/meshgate/internal/pump"
)

// Role is what a socket is for.
type Role string

// The roles. They are part of the upgrade protocol, so their values are fixed.
const (
	RoleProxy   Role = "proxy"
	RoleMetrics Role = "metrics"
	RoleControl Role = "control"
	RoleTunnel  Role = "tunnel"
	// RoleActivated sockets belong to systemd. They serve any role, by the address
	// that they are bound to, and are kept even while nothing uses them.
	RoleActivated Role = "activated"
)

// StoreName is the name, in systemd's descriptor store, of what a restart keeps. The units use it too.
const StoreName = "meshgate-state"

// Socket is one open descriptor.
type Socket struct {
	Role Role `json:"role"`
	// Address is as it was configured, which is not always as it is bound.
	Address string `json:"address"`
	FD      int    `json:"fd"`
}

type owned struct {
	Socket
	network string // tcp, udp or unix
	bound   netip.AddrPort
}

// Sockets is the registry of the process's listening sockets, each named by its role
// and its configured address. It owns those that the process was started with, and
// hands out duplicates, so that a configuration that fails to apply loses none of
// them. It keeps bare descriptors, as Go's poller would wake for every connection
// to a listener that it knew as a file.
type Sockets struct {
	owned []owned
	inUse []inUse
}

type inUse struct {
	role    Role
	address string
	conn    syscall.Conn
}

// Add registers a socket that the caller serves, until the caller closes it.
func (s *Sockets) Add(role Role, address string, conn syscall.Conn) {
	s.inUse = append(s.inUse, inUse{role, address, conn})
}

// All returns what the next process must be given: systemd's sockets, and those
// added that are still open. The descriptors are not duplicates.
func (s *Sockets) All() (all []Socket) {
	for _, h := range s.activated("") {
		all = append(all, h.Socket)
	}
	s.inUse = slices.DeleteFunc(s.inUse, func(u inUse) bool {
		err := pump.Control(u.conn, func(fd int) { all = append(all, Socket{u.role, u.address, fd}) })
		return err != nil // It has been closed.
	})
	return all
}

// adopt takes ownership of the descriptors.
func (s *Sockets) adopt(passed []Socket) error {
	for _, socket := range passed {
		h, err := inspect(socket)
		if err != nil {
			return fmt.Errorf("%s socket at descriptor %d: %w", socket.Role, socket.FD, err)
		}
		if h.Role == RoleActivated {
			h.Address = h.bound.String()
		}
		s.owned = append(s.owned, h)
	}
	return nil
}

// Listener returns the stream socket for address, or nil if there is none.
func (s *Sockets) Listener(role Role, address string) (net.Listener, error) {
	network := "tcp"
	if role == RoleControl {
		network = "unix"
	}
	file, err := s.open(role, network, address)
	if file == nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}

// UDP returns the tunnel's socket for address, or nil if there is none.
func (s *Sockets) UDP(address string) (*net.UDPConn, error) {
	file, err := s.open(RoleTunnel, "udp", address)
	if file == nil {
		return nil, err
	}
	defer file.Close()
	conn, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

func (s *Sockets) open(role Role, network, address string) (*os.File, error) {
	for _, h := range s.owned {
		if h.Role == role && h.network == network && h.Address == address {
			return duplicate(h.Socket)
		}
	}
	if matches := s.activatedAt(network, address); len(matches) > 0 {
		return duplicate(matches[0].Socket)
	}
	return nil, nil
}

// Matching returns the addresses of the activated sockets that stand for a
// configured address. The network is tcp or udp.
func (s *Sockets) Matching(network, address string) []string {
	return addresses(s.activatedAt(network, address))
}

// Activated returns the addresses of systemd's sockets on a network.
func (s *Sockets) Activated(network string) []string { return addresses(s.activated(network)) }

func addresses(sockets []owned) (addresses []string) {
	for _, h := range sockets {
		addresses = append(addresses, h.Address)
	}
	return addresses
}

// activated returns systemd's sockets on a network, or on all with "".
func (s *Sockets) activated(network string) []owned {
	return slices.DeleteFunc(slices.Clone(s.owned), func(h owned) bool {
		return h.Role != RoleActivated || network != "" && h.network != network
	})
}

// activatedAt prefers the socket that is bound to exactly that address. One
// without a particular host takes every socket on its port. A particular host
// never takes a wildcard socket, which would expose more than was asked for.
func (s *Sockets) activatedAt(network, address string) []owned {
	candidates := s.activated(network)
	if len(candidates) == 0 {
		return nil
	}
	if i := slices.IndexFunc(candidates, func(h owned) bool { return h.Address == address }); i >= 0 {
		return candidates[i : i+1]
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil // Binding it will say what is wrong.
	}
	anyHost := resolved.IP == nil || resolved.IP.IsUnspecified()
	return slices.DeleteFunc(candidates, func(h owned) bool {
		return int(h.bound.Port()) != resolved.Port || !anyHost && !resolved.IP.Equal(h.bound.Addr().AsSlice())
	})
}

// CloseInherited lets go of the previous process's sockets, so that a port is
// free as soon as its listener is removed.
func (s *Sockets) CloseInherited() { s.closeIf(func(h owned) bool { return h.Role != RoleActivated }) }

// Close lets go of every socket that the process was started with.
func (s *Sockets) Close() { s.closeIf(func(owned) bool { return true }) }

func (s *Sockets) closeIf(unwanted func(owned) bool) {
	for _, h := range s.owned {
		if unwanted(h) {
			closeAll(h.FD)
		}
	}
	s.owned = slices.DeleteFunc(s.owned, unwanted)
}
