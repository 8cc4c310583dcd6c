package proxy

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	// Each reason has its own allowance, so that a flood of one hides no other.
	linesBurst, linesPerSecond = 50, 2
	// summaryDelay is how long lines are left out before their number is logged.
	summaryDelay = time.Second
)

// limitedLog bounds the lines that strangers can cause.
type limitedLog struct {
	log *slog.Logger

	mu       sync.Mutex
	byReason map[string]*allowance
	summary  *time.Timer // nil unless lines have been left out
}

type allowance struct {
	lines    *rate.Limiter
	unlogged int
}

func (l *limitedLog) allow(reason string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byReason[reason] == nil {
		l.byReason[reason] = &allowance{lines: rate.NewLimiter(linesPerSecond, linesBurst)}
	}
	if l.byReason[reason].lines.Allow() {
		return true
	}
	l.byReason[reason].unlogged++
	if l.summary == nil {
		l.summary = time.AfterFunc(summaryDelay, l.Flush)
	}
	return false
}

// Flush logs at once how many lines have been left out.
func (l *limitedLog) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.summary == nil {
		return
	}
	l.summary.Stop()
	l.summary = nil
	for reason, allowance := range l.byReason {
		if allowance.unlogged > 0 {
			l.log.Warn("refusals not logged", "reason", reason, "count", allowance.unlogged)
			allowance.unlogged = 0
		}
	}
}

// Warn writes a line, with its reason, unless that reason has had too many of
// late. Reasons must come from a fixed set.
func (l *limitedLog) Warn(message, reason string, attrs ...slog.Attr) {
	if l.allow(reason) {
		l.log.LogAttrs(context.Background(), slog.LevelWarn, message, append(attrs, slog.String("reason", reason))...)
	}
}

// Info is [Record.Warn] for what is no fault. The reason only picks the allowance.
func (l *limitedLog) Info(message, reason string, attrs ...slog.Attr) {
	if l.allow(reason) {
		l.log.LogAttrs(context.Background(), slog.LevelInfo, message, attrs...)
	}
}

func (e *Event) level() slog.Level {
	switch {
	case e.Reason == ReasonProbe:
		return slog.LevelDebug
	case e.Reason == ReasonInternalError:
		return slog.LevelError
	case e.Reason.Refusal(), errors.Is(e.err, errTransferCut):
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}

func logClose(log *slog.Logger, event *Event) {
	level := event.level()
	if !log.Enabled(context.Background(), level) {
		return
	}
	conn := &event.Conn
	attrs := identify(conn)
	if conn.Resumable {
		attrs = append(attrs, slog.Uint64("resumes", conn.Resumes))
	}
	attrs = append(attrs,
		slog.Uint64("bytes_to_backend", conn.BytesToBackend),
		slog.Uint64("bytes_to_peer", conn.BytesToPeer),
		slog.Duration("duration", event.Time.Sub(conn.Started).Round(time.Microsecond)),
		slog.String("reason", string(event.Reason)),
	)
	if conn.BytesDropped > 0 {
		attrs = append(attrs, slog.Uint64("bytes_dropped", conn.BytesDropped))
	}
	attrs = appendIfSet(attrs, "cause", string(event.Cause))
	detail := event.Detail
	if event.Silence > 0 {
		attrs = append(attrs, slog.Duration("silent_for", event.Silence.Round(time.Second)))
		detail = event.Explain()
	}
	attrs = appendIfSet(attrs, "detail", detail)
	log.LogAttrs(context.Background(), level, "connection closed", attrs...)
}

// identify returns the fields that the lines of an opening and a close share.
func identify(conn *ConnInfo) []slog.Attr {
	attrs := append(make([]slog.Attr, 0, 16),
		slog.Uint64("id", conn.ID),
		slog.String("peer", pump.AddrText(conn.Peer)),
		slog.String("sni", conn.SNI),
		slog.String("route", conn.Route),
		slog.String("backend", conn.Backend),
		slog.String("backend_local", pump.AddrText(conn.BackendLocal)),
	)
	attrs = appendIfSet(attrs, "node", conn.Node)
	attrs = append(attrs, slog.String("transport", conn.Transport))
	return appendIfSet(attrs, "site", conn.Site)
}

func appendIfSet(attrs []slog.Attr, key, value string) []slog.Attr {
	if value == "" {
		return attrs
	}
	return append(attrs, slog.String(key, value))
}
