package pump

import "time"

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

// SampleOf samples a stream. It may be called from any goroutine.
func SampleOf(stream Stream) Sample {
	if sampler, ok := stream.(interface{ Sample() Sample }); ok {
		return sampler.Sample()
	}
	return Sample{Queues: stream.Queues()}
}

func (p *streamPair) Sample(side Side) (s Sample) {
	if p.conns[side] != nil {
		s = SampleOf(p.conns[side])
		s.Held = int(p.held[side].Load())
	}
	return s
}
