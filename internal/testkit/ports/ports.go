// Package ports reserves loopback ports for programs that cannot bind port 0,
// and for servers that must stop and come back at one address.
package ports

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

// The ports lie below every system's ephemeral range, so that no outgoing
// connection takes one while it is unbound. Port p is reserved, against other
// test processes too, by listening on p+count.
const (
	first    = 10000
	count    = 8000
	attempts = 200
)

// Reservation is a loopback port that is free for both TCP and UDP.
type Reservation struct {
	Port  int
	guard net.Listener
}

// Reserve finds a free port and keeps it from other callers until Release.
func Reserve() (*Reservation, error) {
	for range attempts {
		port := first + rand.IntN(count)
		guard, err := net.Listen("tcp", loopback(port+count))
		if err != nil {
			continue
		}
		if free(loopback(port)) {
			return &Reservation{Port: port, guard: guard}, nil
		}
		guard.Close()
	}
	return nil, errors.New("found no free loopback port")
}

// Address returns the port on 127.0.0.1.
func (r *Reservation) Address() string { return loopback(r.Port) }

// Release lets other callers have the port.
func (r *Reservation) Release() { r.guard.Close() }

// free probes TCP by dialling: a trial listener could live on for a moment in
// a child that another goroutine is forking, and fail the caller's own bind.
func free(address string) bool {
	if conn, err := net.Dial("tcp", address); err == nil {
		conn.Close()
		return false
	}
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	socket.Close()
	return true
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
