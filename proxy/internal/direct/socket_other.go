//go:build !linux

package direct

import "net"

// New returns the data path of conn.
func New(conn net.Conn) Socket { return plain{conn} }
