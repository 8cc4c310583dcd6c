package carrier

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/tunnel"
)

// Each link has its own flow control. QUIC's windows lie above all that links
// can be granted, and only ever stop an end that ignores its limits. quic-go
// renews one only once a quarter of it has been read.
const (
	quicStreamWindow     = (tunnel.OwnWindow + tunnel.MaxLoan) * 11 / 8
	quicConnectionWindow = (tunnel.OwnWindow*tunnel.MaxStreams + tunnel.PoolSize) * 11 / 8
)

func quicConfig(incomingStreams int64, idleTimeout time.Duration) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:    HandshakeTimeout,
		MaxIdleTimeout:          idleTimeout,
		InitialPacketSize:       packetSize,
		DisablePathMTUDiscovery: true,
		MaxIncomingStreams:      incomingStreams,
		MaxIncomingUniStreams:   -1,

		InitialStreamReceiveWindow:     quicStreamWindow,
		MaxStreamReceiveWindow:         quicStreamWindow,
		InitialConnectionReceiveWindow: quicConnectionWindow,
		MaxConnectionReceiveWindow:     quicConnectionWindow,
	}
}

// quicConnection is the QUIC carrier.
type quicConnection struct{ *quic.Conn }

func (c quicConnection) open(ctx context.Context) (io.ReadWriteCloser, error) {
	raw, err := c.OpenStreamSync(ctx)
	return &quicStream{Stream: raw}, err
}

func (c quicConnection) accept() (io.ReadWriteCloser, error) {
	raw, err := c.AcceptStream(context.Background())
	return &quicStream{Stream: raw}, err
}

func (c quicConnection) received() uint64 { return c.ConnectionStats().PacketsReceived }

// quicStream can be closed during a Write, which quic-go forbids.
type quicStream struct {
	*quic.Stream
	writing sync.Mutex
}

func (s *quicStream) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.Stream.Write(p)
}

func (s *quicStream) Close() error {
	_ = s.SetWriteDeadline(time.Unix(1, 0)) // It cannot fail.
	s.CancelRead(0)
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.Stream.Close()
}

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
	s.lastError.Store(new(err))
	return nil
}

func newTransport(conn net.PacketConn) *quic.Transport {
	// quic-go has no other switch for a warning that bypasses the logger.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true") // At worst, it warns twice.
	return &quic.Transport{Conn: conn, ConnectionIDLength: connectionIDLength}
}
