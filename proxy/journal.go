package proxy

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Each reason has its own allowance, so a flood of one hides no other.
	refusalLinesBurst     = 50
	refusalLinesPerSecond = 2
	keptRefusals          = 10
	acceptErrorInterval   = 10 * time.Second
)

// journal writes the line for each finished connection, and remembers the
// latest refusals.
type journal struct {
	log *slog.Logger

	mu            sync.Mutex
	refusals      map[Reason]*refusalRecord
	acceptErrorAt time.Time
}

type refusalRecord struct {
	lines    *rate.Limiter
	unlogged int
	latest   []Refusal // oldest first
}

func (j *journal) closed(c *connection, why *CloseError) {
	level := slog.LevelInfo
	switch {
	case why.Reason == ReasonProbe:
		level = slog.LevelDebug
	case why.Reason == ReasonInternalError:
		level = slog.LevelError
	case why.Reason.Refusal():
		if level = slog.LevelWarn; !j.noteRefusal(Refusal{c.info(), *why, time.Now()}) {
			return
		}
	}
	if j.log.Enabled(context.Background(), level) {
		j.write(level, c.info(), why)
	}
}

func (j *journal) write(level slog.Level, info ConnInfo, why *CloseError) {
	attrs := append(make([]slog.Attr, 0, 14),
		slog.Uint64("id", info.ID),
		slog.String("peer", addrText(info.Peer)),
		slog.String("sni", info.SNI),
		slog.String("route", info.Route),
		slog.String("backend", info.Backend),
		slog.String("backend_local", addrText(info.BackendLocal)),
	)
	if info.Node != "" {
		attrs = append(attrs, slog.String("node", info.Node))
	}
	attrs = append(attrs, slog.String("transport", info.Transport))
	if info.Site != "" {
		attrs = append(attrs, slog.String("site", info.Site))
	}
	attrs = append(attrs,
		slog.Uint64("bytes_to_backend", info.BytesToBackend),
		slog.Uint64("bytes_to_peer", info.BytesToPeer),
		slog.Duration("duration", time.Since(info.Started).Round(time.Microsecond)),
		slog.String("reason", string(why.Reason)),
	)
	if why.Detail != "" {
		attrs = append(attrs, slog.String("detail", why.Detail))
	}
	j.log.LogAttrs(context.Background(), level, "connection closed", attrs...)
}

func addrText(addr netip.AddrPort) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}

// noteRefusal reports whether the refusal gets a line of its own.
func (j *journal) noteRefusal(refusal Refusal) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	record := j.refusals[refusal.CloseError.Reason]
	if record == nil {
		if j.refusals == nil {
			j.refusals = map[Reason]*refusalRecord{}
		}
		record = &refusalRecord{lines: rate.NewLimiter(refusalLinesPerSecond, refusalLinesBurst)}
		j.refusals[refusal.CloseError.Reason] = record
	}
	if len(record.latest) == keptRefusals {
		record.latest = slices.Delete(record.latest, 0, 1)
	}
	record.latest = append(record.latest, refusal)
	if record.lines.AllowN(refusal.Time, 1) {
		return true
	}
	record.unlogged++
	return false
}

// summarise logs how many refusals have had no line since the last call.
func (j *journal) summarise() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for reason, record := range j.refusals {
		if record.unlogged > 0 {
			j.log.Warn("refusals not logged", "reason", string(reason), "count", record.unlogged)
			record.unlogged = 0
		}
	}
}

func (j *journal) recentRefusals() []Refusal {
	j.mu.Lock()
	var recent []Refusal
	for _, record := range j.refusals {
		recent = append(recent, record.latest...)
	}
	j.mu.Unlock()
	slices.SortFunc(recent, func(a, b Refusal) int { return b.Time.Compare(a.Time) })
	return recent
}

func (j *journal) acceptFailed(address string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if time.Since(j.acceptErrorAt) >= acceptErrorInterval {
		j.acceptErrorAt = time.Now()
		j.log.Warn("cannot accept connections for now", "address", address, "error", err,
			"fix", "raise the limit on open files (ulimit -n, LimitNOFILE)")
	}
}
