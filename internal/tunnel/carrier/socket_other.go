//go:build !linux

package carrier

import (
	"log/slog"
	"net"
)

// receiver has nothing to add to quic-go's own reading here.
type receiver struct{}

// asksToSegment is false, as only Linux segments.
func asksToSegment([]byte) bool { return false }

// warnOfSmallBuffers knows only Linux's limits.
func warnOfSmallBuffers(*net.UDPConn, *slog.Logger) {}
