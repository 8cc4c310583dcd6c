package carrier

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/quic-go/quic-go"
)

// socket treats a packet that cannot be sent as one that was lost. quic-go
// would end the connection instead, and sending does fail for a moment whenever
// a link goes down or an address is replaced.
type socket struct {
	*net.UDPConn
	receiver receiver
	// lastError is the newest failure to send, for the log.
	lastError atomic.Pointer[error]
}

// sendMessage is a variable so that a test can fail as a kernel does.
var sendMessage = (*net.UDPConn).WriteMsgUDP

func (s *socket) WriteMsgUDP(b, oob []byte, addr *net.UDPAddr) (int, int, error) {
	_, _, err := sendMessage(s.UDPConn, b, oob, addr)
	if errors.Is(err, syscall.EIO) && asksToSegment(oob) {
		return 0, 0, err // The route cannot segment. quic-go stops asking, and sends these packets one by one.
	}
	return len(b), len(oob), s.forgive(err)
}

func (s *socket) WriteTo(b []byte, addr net.Addr) (int, error) {
	_, err := s.UDPConn.WriteTo(b, addr)
	return len(b), s.forgive(err)
}

func (s *socket) forgive(err error) error {
	if err == nil || errors.Is(err, net.ErrClosed) {
		return err
	}
	failure := err
	s.lastError.Store(&failure)
	return nil
}

func newTransport(conn net.PacketConn) *quic.Transport {
	// quic-go has no other switch for a warning that bypasses the logger.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // At worst, it warns twice.
	return &quic.Transport{Conn: conn, ConnectionIDLength: connectionIDLength}
}
