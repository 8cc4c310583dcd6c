package carrier

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/quic-go/quic-go"
)

// sparePath lets a site send afresh after an outage.
//
// With its congestion window full, quic-go sends only when a timer fires that
// doubles each time, and a move to a new address takes two such packets. After
// a failover of 6 s an upload could stay silent for longer than Receptor bears.
// Switching paths is the one call that empties the window.
//
// The gateway answers a path's probe only if it comes from another port. But a
// load balancer may send that port to another replica, so once the path is
// proven its packets leave from the tunnel's own socket.
type sparePath struct {
	// socket sends the probes and reads their answer.
	*socket
	own    *socket
	proven atomic.Bool

	transport *quic.Transport
	path      *quic.Path
	probing   sync.WaitGroup
}

func newSparePath(conn *quic.Conn, own *socket, network string) (*sparePath, error) {
	udp, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	s := &sparePath{socket: &socket{UDPConn: udp}, own: own}
	s.transport = newTransport(s)
	if s.path, err = conn.AddPath(s.transport); err != nil {
		s.release()
		return nil, err
	}
	s.probing.Go(func() { s.proven.Store(s.path.Probe(conn.Context()) == nil) })
	return s, nil
}

func (s *sparePath) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (int, int, error) {
	return s.outlet().WriteMsgUDP(b, oob, addr)
}

func (s *sparePath) WriteTo(b []byte, addr net.Addr) (int, error) {
	return s.outlet().WriteTo(b, addr)
}

func (s *sparePath) outlet() *socket {
	if s.proven.Load() {
		return s.own
	}
	return s.socket
}

// resend gives up on the packets in flight. Without a proven path, the timer has to do.
func (s *sparePath) resend() {
	if s.proven.Load() {
		_ = s.path.Switch() // A proven path that is never closed cannot fail.
	}
}

// release would end the connection, so it must come after.
func (s *sparePath) release() {
	s.probing.Wait()
	_ = errors.Join(s.transport.Close(), s.Close()) // Nothing is left to send.
}
