package pump

import (
	"errors"
	"net"
	"strings"
	"time"
)

// The choices of congestion control, besides the name of one of the kernel's.
// An empty choice is CongestionAuto.
const (
	// CongestionAuto takes BBR where it helps and the kernel allows it.
	CongestionAuto = "auto"
	// CongestionSystem leaves a socket as the system made it.
	CongestionSystem = "system"
)

// LongPath is the round trip from which BBR helps. On a shorter path, Reno and
// CUBIC win back a loss faster than Receptor sends, and BBR's pacing only costs.
const LongPath = 3 * time.Millisecond

// maxCongestionName is the kernel's limit.
const maxCongestionName = 15

var errBadCongestion = errors.New("write auto, system, or the name of one of the kernel's algorithms, such as bbr")

// ParseCongestion checks that text has the form of a choice, and returns the default
// as the empty one. [CheckCongestion] asks the kernel.
func ParseCongestion(text string) (string, error) {
	choice := strings.TrimPrefix(strings.ToLower(text), "tcp_") // That begins its module's name.
	if choice == "" || len(choice) > maxCongestionName || strings.Trim(choice, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
		return "", errBadCongestion
	}
	if choice == CongestionAuto {
		return "", nil
	}
	return choice, nil
}

// CheckCongestion says why this process cannot have the choice, if so.
func CheckCongestion(choice string) error {
	if choice == "" || choice == CongestionAuto || choice == CongestionSystem {
		return nil
	}
	if parsed, _ := ParseCongestion(choice); parsed != choice {
		return errBadCongestion
	}
	return tryCongestion(choice)
}

// IsBBR reports whether name is that of some version of BBR.
func IsBBR(name string) bool { return strings.HasPrefix(name, "bbr") }

// SetCongestion is [Pair.SetCongestion] for a TCP connection or its [Conn].
// It leaves any other kind alone, and may be called from any goroutine.
func SetCongestion(conn net.Conn, choice string) (changed bool) {
	control(conn, func(fd int) { changed = setCongestion(fd, choice) })
	return changed
}

func (p *portablePair) SetCongestion(choice string) bool { return SetCongestion(p.conns[Peer], choice) }

// Sample is what is known of one socket at one moment. A field is zero where
// the system or the connection cannot tell.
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

// SampleOf samples a socket or a [Conn]. It may be called from any goroutine.
func SampleOf(conn net.Conn) (s Sample) {
	if wrapped, ok := conn.(Conn); ok {
		s.Queues = wrapped.Queues()
	}
	control(conn, s.readPath)
	return s
}

func (p *portablePair) Sample(side Side) (s Sample) {
	if p.conns[side] != nil {
		s = SampleOf(p.conns[side])
		s.Held = int(p.held[side].Load())
	}
	return s
}
