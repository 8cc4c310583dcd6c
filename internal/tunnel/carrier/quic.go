package carrier

import (
	"context"
	"io"
	"sync"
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

func (c quicConnection) lossRatio() float64 {
	stats := c.ConnectionStats()
	return float64(stats.PacketsLost) / float64(max(stats.PacketsSent, 1))
}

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
