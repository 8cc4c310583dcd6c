package traffic

import (
	"context"
	"net"
)

// Turns makes peers that have sent their hello and had an answer queue for the
// rest of the handshake, as many at a time as the channel holds. Real peers
// have cores of their own. Thousands that share the backend's would starve it,
// and a gateway rightly drops the connections that a backend leaves unanswered.
type Turns chan struct{}

// queue returns the socket to shake hands on, and what to call afterwards.
func (t Turns) queue(ctx context.Context, socket net.Conn) (net.Conn, func()) {
	if t == nil {
		return socket, func() {}
	}
	conn := &queuedConn{Conn: socket, turns: t, abandoned: ctx.Done()}
	return conn, func() {
		if conn.hasTurn {
			<-t
		}
	}
}

type queuedConn struct {
	net.Conn
	turns     Turns
	abandoned <-chan struct{}
	hasTurn   bool
}

func (c *queuedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err == nil && !c.hasTurn {
		select {
		case c.turns <- struct{}{}:
			c.hasTurn = true
		case <-c.abandoned:
		}
	}
	return n, err
}
