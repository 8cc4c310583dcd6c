package proxy

import "net"

// Conn is a peer's connection in the hands of a [Handler].
type Conn struct {
	net.Conn
}
