package pump

import (
	"net"
	"time"
)

// Sample is what is known of one socket at one moment. A field is zero where
// the system or the stream cannot tell.
type Sample struct {
	Queues
	// Held counts the bytes that were read from the socket and wait in the engine.
	Held      int
	RoundTrip time.Duration
	// SinceData is the time since the other end last sent bytes.
	SinceData time.Duration
	// Retransmitted is part of Sent. Both count segments toward the other end.
	Sent, Retransmitted uint32
	// Congestion names the socket's congestion control.
	Congestion string
}

// Loss is the share of the segments that were sent again.
func (s Sample) Loss() float64 { return min(float64(s.Retransmitted)/float64(max(s.Sent, 1)), 1) }

// SampleOf samples a socket or a [Stream]. It may be called from any goroutine.
func SampleOf(conn net.Conn) (s Sample) {
	if stream, ok := conn.(Stream); ok {
		s.Queues = stream.Queues()
	}
	control(conn, func(fd uintptr) { s.readPath(int(fd)) })
	return s
}

func (p *streamPair) Sample(side Side) (s Sample) {
	if p.conns[side] != nil {
		s = SampleOf(p.conns[side])
		s.Held = int(p.held[side].Load())
	}
	return s
}
