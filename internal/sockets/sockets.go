// Package sockets holds the sockets that the process was started with, by
// systemd or by the process that it replaces, and matches them to the
// configured addresses.
//
// They are kept as bare descriptors. Go's poller would wake for every
// connection to a listener that it knew as a file.
package sockets

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
)

// Role is what a socket is for.
type Role string

// The roles. They are part of the upgrade protocol, so their values are fixed.
const (
	Proxy   Role = "proxy"
	Metrics Role = "metrics"
	Control Role = "control"
	Tunnel  Role = "tunnel"
	// Activated sockets belong to systemd. They serve any role, by the address
	// that they are bound to, and are kept even while nothing uses them.
	Activated Role = "activated"
)

// Socket is one open descriptor.
type Socket struct {
	Role Role `json:"role"`
	// Address is as it was configured, which is not always as it is bound.
	Address string `json:"address"`
	FD      int    `json:"fd"`
}

// Borrow describes conn, and is valid for as long as conn is open.
func Borrow(role Role, address string, conn syscall.Conn) (Socket, error) {
	socket := Socket{Role: role, Address: address}
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { socket.FD = int(fd) })
	}
	if err != nil {
		return Socket{}, fmt.Errorf("%s socket %s: %w", role, address, err)
	}
	return socket, nil
}

type held struct {
	Socket
	network string // tcp, udp or unix
	bound   netip.AddrPort
}

// Set owns the sockets that the process was started with. What it hands out
// are duplicates, so a configuration that fails to apply loses none of them.
type Set struct{ held []held }

// Adopt takes ownership of the descriptors.
func Adopt(passed []Socket) (*Set, error) {
	set := &Set{}
	for _, socket := range passed {
		h, err := inspect(socket)
		if err != nil {
			return nil, fmt.Errorf("%s socket at descriptor %d: %w", socket.Role, socket.FD, err)
		}
		if h.Role == Activated {
			h.Address = h.bound.String()
		}
		set.held = append(set.held, h)
	}
	return set, nil
}

// Listener returns the stream socket for address, or nil if there is none.
func (s *Set) Listener(role Role, address string) (net.Listener, error) {
	network := "tcp"
	if role == Control {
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
func (s *Set) UDP(address string) (*net.UDPConn, error) {
	file, err := s.open(Tunnel, "udp", address)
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

func (s *Set) open(role Role, network, address string) (*os.File, error) {
	for _, h := range s.held {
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
func (s *Set) Matching(network, address string) []string {
	var addresses []string
	for _, h := range s.activatedAt(network, address) {
		addresses = append(addresses, h.Address)
	}
	return addresses
}

// activatedAt prefers the socket that is bound to exactly that address. One
// without a particular host takes every socket on its port. A particular host
// never takes a wildcard socket, which would expose more than was asked for.
func (s *Set) activatedAt(network, address string) []held {
	candidates := slices.DeleteFunc(slices.Clone(s.held), func(h held) bool {
		return h.Role != Activated || h.network != network
	})
	if len(candidates) == 0 {
		return nil
	}
	if i := slices.IndexFunc(candidates, func(h held) bool { return h.Address == address }); i >= 0 {
		return candidates[i : i+1]
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil // Binding it will say what is wrong.
	}
	anyHost := resolved.IP == nil || resolved.IP.IsUnspecified()
	return slices.DeleteFunc(candidates, func(h held) bool {
		return int(h.bound.Port()) != resolved.Port || !anyHost && !resolved.IP.Equal(h.bound.Addr().AsSlice())
	})
}

// Activated returns systemd's sockets on a network, or on all with "".
func (s *Set) Activated(network string) []Socket {
	var activated []Socket
	for _, h := range s.held {
		if h.Role == Activated && (network == "" || h.network == network) {
			activated = append(activated, h.Socket)
		}
	}
	return activated
}

// CloseInherited lets go of the previous process's sockets, so that a port is
// free as soon as its listener is removed.
func (s *Set) CloseInherited() {
	s.held = slices.DeleteFunc(s.held, func(h held) bool {
		if h.Role != Activated {
			release(h.Socket)
		}
		return h.Role != Activated
	})
}

// Close lets go of every socket.
func (s *Set) Close() {
	for _, h := range s.held {
		release(h.Socket)
	}
	s.held = nil
}
