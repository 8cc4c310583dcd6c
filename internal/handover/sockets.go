package handover

import (
	"net"
	"net/netip"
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

	// network is tcp, udp or unix for a socket that the process was started with, and conn is set for one that it serves.
	network string
	conn    syscall.Conn
}

// Sockets is the registry of the process's listening sockets, each named by its role
// and its configured address. It owns those that the process was started with, and
// hands out duplicates, so that a configuration that fails to apply loses none of
// them. It keeps bare descriptors, as Go's poller would wake for every connection
// to a listener that it knew as a file.
type Sockets struct {
	owned, inUse []Socket
}

// Add registers a socket that the caller serves, until the caller closes it.
func (s *Sockets) Add(role Role, address string, conn syscall.Conn) {
	s.inUse = append(s.inUse, Socket{Role: role, Address: address, conn: conn})
}

// All returns what the next process must be given: systemd's sockets, and those
// added that are still open. The descriptors are not duplicates.
func (s *Sockets) All() []Socket {
	all := slices.DeleteFunc(slices.Clone(s.owned), Socket.inherited)
	s.inUse = slices.DeleteFunc(s.inUse, func(u Socket) bool {
		err := pump.Control(u.conn, func(fd int) { all = append(all, Socket{Role: u.Role, Address: u.Address, FD: fd}) })
		return err != nil // It has been closed.
	})
	return all
}

func (s Socket) inherited() bool { return s.Role != RoleActivated }

// Listener returns the stream socket for address, or nil if there is none.
func (s *Sockets) Listener(role Role, address string) (net.Listener, error) {
	if role == RoleControl {
		return duplicate(s.find(role, "unix", address), net.FileListener)
	}
	return duplicate(s.find(role, "tcp", address), net.FileListener)
}

// UDP returns the tunnel's socket for address, or nil if there is none.
func (s *Sockets) UDP(address string) (*net.UDPConn, error) {
	conn, err := duplicate(s.find(RoleTunnel, "udp", address), net.FilePacketConn)
	udp, _ := conn.(*net.UDPConn)
	return udp, err
}

// find prefers the previous process's socket to one of systemd's.
func (s *Sockets) find(role Role, network, address string) *Socket {
	for _, h := range s.owned {
		if h.Role == role && h.network == network && h.Address == address {
			return &h
		}
	}
	if matches := s.Matching(network, address); len(matches) > 0 {
		return s.find(RoleActivated, network, matches[0])
	}
	return nil
}

// Activated returns the addresses of systemd's sockets on a network, which is tcp or udp.
func (s *Sockets) Activated(network string) (addresses []string) {
	for _, h := range s.owned {
		if h.Role == RoleActivated && h.network == network {
			addresses = append(addresses, h.Address)
		}
	}
	return addresses
}

// Matching returns those of [Sockets.Activated] that stand for a configured address.
// It prefers the socket that is bound to exactly that address. One
// without a particular host takes every socket on its port. A particular host
// never takes a wildcard socket, which would expose more than was asked for.
func (s *Sockets) Matching(network, address string) []string {
	candidates := s.Activated(network)
	if len(candidates) == 0 {
		return nil
	}
	if slices.Contains(candidates, address) {
		return []string{address}
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil // Binding it will say what is wrong.
	}
	anyHost := resolved.IP == nil || resolved.IP.IsUnspecified()
	return slices.DeleteFunc(candidates, func(candidate string) bool {
		bound := netip.MustParseAddrPort(candidate) // inspect wrote it.
		return int(bound.Port()) != resolved.Port || !anyHost && !resolved.IP.Equal(bound.Addr().AsSlice())
	})
}

// CloseInherited lets go of the previous process's sockets, so that a port is
// free as soon as its listener is removed.
func (s *Sockets) CloseInherited() {
	for _, h := range s.owned {
		if h.inherited() {
			closeAll(h.FD)
		}
	}
	s.owned = slices.DeleteFunc(s.owned, Socket.inherited)
}
