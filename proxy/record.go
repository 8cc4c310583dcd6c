package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// Event is the end of a connection.
type Event struct {
	Conn   ConnInfo
	Time   time.Time
	Reason Reason
	// Detail may quote a peer.
	Detail string
	// The record fills these in. Silence is how long the side that Cause names was silent.
	Cause   Cause
	Silence time.Duration

	// lasted is the connection's age at the first hang-up, or zero if that was its end.
	lasted time.Duration
	// err is [CloseError.Err], and linkLost says that no carrier came for a resumable link.
	err      error
	linkLost bool
}

// Record is the one account of what happened to connections: which opened, which
// closed and why, and which were refused. The log, status and the metrics all
// read it, so they cannot disagree.
//
// Whoever ends a connection reports it once, as an [Event]. No method blocks, so
// an event loop may call any of them, and its locks come last in every order.
type Record struct {
	countersByRoute
	limitedLog
	refusals recentRefusals

	mu        sync.RWMutex
	observers []func(Event)
}

// NewRecord returns an empty record. Call [Record.Flush] when it is done with.
func NewRecord(log *slog.Logger) *Record {
	return &Record{
		countersByRoute: countersByRoute{byHost: map[string]*routeCounters{}, removed: map[string]time.Time{}},
		refusals:        recentRefusals{byReason: map[Reason][]Refusal{}},
		limitedLog:      limitedLog{log: log, byReason: map[string]*allowance{}},
	}
}

// Observe has observer called for each later end, on the data path and from
// many goroutines at once. It must neither block nor call the proxy.
func (r *Record) Observe(observer func(Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(r.observers, observer)
}

// Opened writes the line of a connection that has reached its backend. It calls
// describe only if the log's level shows the line.
func (r *Record) Opened(describe func() ConnInfo) {
	if ctx := context.Background(); r.log.Enabled(ctx, slog.LevelInfo) {
		r.log.LogAttrs(ctx, slog.LevelInfo, "connection opened", identify(new(describe()))...)
	}
}

// Ended records the end of one of the proxy's connections, and writes its line. Route is nil if it never had one.
func (r *Record) Ended(route *routeCounters, event Event) {
	r.add(route, &event)
	if !event.Reason.Refusal() || r.allow(string(event.Reason)) {
		logClose(r.log, &event)
	}
}

// Refuse records a refusal that the proxy never saw, such as a tunnel's. It
// counts as a connection without a route. Its line, if any, is for [Record.Warn].
func (r *Record) Refuse(conn ConnInfo, reason Reason, detail string) {
	r.add(nil, &Event{Conn: conn, Reason: reason, Detail: detail})
}

// AddEnded records an end that another process has seen and logged.
func (r *Record) AddEnded(event Event) {
	r.Route(event.Conn.Route).countClosed(event.Reason, 1)
	r.publish(&event)
}

// AddBytes counts what another process's connection has carried between two looks
// at it. Before is nil at the first.
func (r *Record) AddBytes(before, after *ConnInfo) {
	if before != nil && before.Started.Equal(after.Started) {
		bytes := &r.Route(after.Route).Bytes
		bytes[pump.Peer].Add(after.BytesToBackend - before.BytesToBackend)
		bytes[pump.Backend].Add(after.BytesToPeer - before.BytesToPeer)
	}
}

func (r *Record) add(route *routeCounters, event *Event) {
	event.Time = time.Now()
	event.diagnose()
	cmp.Or(route, &r.unrouted).countClosed(event.Reason, 1)
	if event.Reason.Refusal() {
		r.refusals.add(event)
	}
	r.publish(event)
}

func (r *Record) publish(event *Event) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, observer := range r.observers {
		observer(*event)
	}
}
