package admin

import (
	"bytes"
	"net"
	"net/netip"

	"github.com/pires/go-proxyproto"

	"github.com/meshgate/meshgate/internal/pump"
)

// proxyHeaderListener lets a load balancer put a PROXY header before its health checks,
// as it does before peers. Nothing here needs the addresses in it.
type proxyHeaderListener struct {
	net.Listener
	maySend func(netip.Addr) bool
}

func (l proxyHeaderListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil || !l.maySend(pump.AddrPort(conn.RemoteAddr()).Addr()) {
		return conn, err
	}
	return proxyproto.NewConn(&firstLineConn{Conn: conn},
		proxyproto.WithPolicy(proxyproto.IGNORE), proxyproto.SetReadHeaderTimeout(requestTimeout)), nil
}

// firstLineConn returns the whole first line from one read, as the library refuses a version 1 header in pieces.
type firstLineConn struct {
	net.Conn
	pastLine bool
}

func (c *firstLineConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	for !c.pastLine && err == nil && n < len(p) && !bytes.Contains(p[:n], []byte("\n")) {
		var more int
		more, err = c.Conn.Read(p[n:])
		n += more
	}
	c.pastLine = true
	return n, err
}
