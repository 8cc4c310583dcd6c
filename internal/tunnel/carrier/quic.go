package carrier

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
)

func quicConfig(incomingStreams int64, idleTimeout time.Duration) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:    HandshakeTimeout,
		MaxIdleTimeout:          idleTimeout,
		InitialPacketSize:       packetSize,
		DisablePathMTUDiscovery: true,
		MaxIncomingStreams:      incomingStreams,
		MaxIncomingUniStreams:   -1,
		// A reset then waits for the bytes that were written before it.
		EnableStreamResetPartialDelivery: true,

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
	s.CancelRead(streamClosed)
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.Stream.Close()
}
