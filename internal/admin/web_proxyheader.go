package admin

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
)

const (
	v1Signature, maxV1Size   = "PROXY ", 107
	v2Signature, v2FixedSize = "\r\n\r\n\x00\r\nQUIT\n", 16
	// maxV2Body is the same as on the gateway's own listeners.
	maxV2Body = 4096
	// sendBuffer bounds what the kernel holds for a client that does not read.
	sendBuffer = 64 << 10
)

// clientListener prepares each connection for the HTTP server.
type clientListener struct {
	net.Listener
	maySendProxy func(netip.Addr) bool
}

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	_ = tcp.SetWriteBuffer(sendBuffer)
	source, _ := tcp.RemoteAddr().(*net.TCPAddr)
	if l.maySendProxy == nil || !l.maySendProxy(source.AddrPort().Addr().Unmap().WithZone("")) {
		return conn, nil
	}
	return &balancerConn{Conn: conn}, nil
}

// balancerConn is from a load balancer, which may put a PROXY header before its
// health checks as it does before peers. Nothing here needs the addresses in it.
type balancerConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *balancerConn) Read(p []byte) (int, error) {
	if c.reader == nil { // Not in Accept, where a slow client would hold up the others.
		c.reader = bufio.NewReader(c.Conn)
		skipProxyHeader(c.reader)
	}
	return c.reader.Read(p)
}

// skipProxyHeader leaves anything else in place, for HTTP to answer or refuse.
// It never waits for more than the shortest request holds.
func skipProxyHeader(reader *bufio.Reader) {
	start, _ := reader.Peek(len(v2Signature))
	switch {
	case bytes.HasPrefix(start, []byte(v1Signature)):
		for size := len(v1Signature); size <= maxV1Size; size++ {
			line, err := reader.Peek(size)
			if err != nil {
				return
			}
			if line[size-1] == '\n' {
				_, _ = reader.Discard(size)
				return
			}
		}
	case string(start) == v2Signature:
		if fixed, err := reader.Peek(v2FixedSize); err == nil {
			if body := int(binary.BigEndian.Uint16(fixed[v2FixedSize-2:])); body <= maxV2Body {
				_, _ = reader.Discard(v2FixedSize + body)
			}
		}
	}
}
