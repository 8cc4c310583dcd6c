//go:build !linux

package sockets

import (
	"fmt"
	"net"
)

// ListenUDPOver fails: only Linux binds over a socket that is still open.
func ListenUDPOver(running *net.UDPConn, address string) (*net.UDPConn, error) {
	return nil, fmt.Errorf("%s overlaps the running tunnel's address, %s; reload without the tunnel block first", address, running.LocalAddr())
}
