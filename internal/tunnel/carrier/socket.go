package carrier

import (
	"errors"
	"log/slog"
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

// wantedBuffer is the size that quic-go asks the kernel for.
const wantedBuffer = 7 << 20

var warnedOfBuffers atomic.Bool

// warnOfSmallBuffers speaks once in a process. It must run after quic-go has tried to enlarge them.
func warnOfSmallBuffers(conn *net.UDPConn, log *slog.Logger) {
	receive, send, err := bufferSizes(conn)
	if err != nil || min(receive, send) >= wantedBuffer || warnedOfBuffers.Swap(true) {
		return
	}
	log.Warn("the UDP buffers are small, which slows the tunnel under load",
		"receive", receive, "send", send, "wanted", wantedBuffer, "fix", bufferFix())
}
