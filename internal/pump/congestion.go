package pump

import (
	"errors"
	"net"
	"strings"
	"syscall"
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
	choice := strings.ToLower(text)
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

// SetCongestion is [Pair.SetCongestion] for a TCP connection or its [Stream].
// It leaves any other kind alone, and may be called from any goroutine.
func SetCongestion(conn net.Conn, choice string) (changed bool) {
	control(conn, func(fd uintptr) { changed = setCongestion(int(fd), choice) })
	return changed
}

// control does nothing if conn is closed, or is no socket.
func control(conn net.Conn, use func(fd uintptr)) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(use)
		}
	}
}

func (p *streamPair) SetCongestion(choice string) bool { return SetCongestion(p.conns[Peer], choice) }
