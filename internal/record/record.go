// Package record is the one account of what happened to connections: which
// opened, which closed and why, and which were refused. The log, status and the
// metrics all read it, so they cannot disagree.
//
// Whoever ends a connection reports it once, as an [Event]. The record counts it
// for its route (counters.go), keeps it if it is a refusal (refusals.go), writes
// its line (log.go), and shows it to the observers. No method blocks, so an event
// loop may call any of them, and the record's locks come last in every order.
package record

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"
)

// Conn describes one connection. It has the fields of proxy.ConnInfo, where they
// are documented, so that either converts to the other.
type Conn struct {
	ID                          uint64
	Peer                        netip.AddrPort
	SNI                         string
	Route                       string
	Backend                     string
	BackendLocal                netip.AddrPort
	Node                        string
	Transport, Site             string
	State                       string
	Started                     time.Time
	BytesToBackend, BytesToPeer uint64
	BytesDropped                uint64
	Activity                    string
	RateToBackend, RateToPeer   uint64
	PeerSilence, BackendSilence time.Duration
	Movable                     bool
	Resumable                   bool
	Resumes                     uint64
	Waiting                     time.Duration
}

// Kind says what happened to a connection.
type Kind uint8

const (
	// Opened means that it has reached a backend. It is reported again when a
	// handler learns the node's ID, and by the process that takes it over.
	Opened Kind = iota
	// Closed means that it ended, whether or not it had opened.
	Closed
	// Refused means that it was turned away.
	Refused
)

// Event is one step in a connection's life.
type Event struct {
	Kind Kind
	Conn Conn
	Time time.Time
	// Reason is a proxy.Reason. Detail may quote a peer.
	Reason, Detail string
}

// Record is safe for concurrent use.
type Record struct {
	Routes
	refusals refusals
	lines    limitedLog

	mu        sync.RWMutex
	observers []func(Event)
}

// New returns an empty record. Call [Record.Flush] when it is done with.
func New(log *slog.Logger) *Record {
	return &Record{
		Routes: Routes{byHost: map[string]*Counters{}, removed: map[string]time.Time{}},
		lines:  limitedLog{log: log, byReason: map[string]*allowance{}},
	}
}

// Observe has observer called for each later event, on the data path and from
// many goroutines at once. It must neither block nor call the proxy.
func (r *Record) Observe(observer func(Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observers = append(r.observers, observer)
}

// Opened records that a connection has reached its backend.
func (r *Record) Opened(conn Conn) { r.publish(Event{Kind: Opened, Conn: conn, Time: time.Now()}) }

// Ended records the end of one of the proxy's connections, and writes its line
// at level. Route is nil if it never had one.
func (r *Record) Ended(route *Counters, level slog.Level, event Event) {
	event = r.add(route, event)
	if event.Kind != Refused || r.lines.allow(event.Reason) {
		logClose(r.lines.log, level, event)
	}
}

// Refuse records a refusal that the proxy never saw, such as a tunnel's. It
// counts as a connection without a route. Its line, if any, is for [Record.Warn].
func (r *Record) Refuse(conn Conn, reason, detail string) {
	r.add(nil, Event{Kind: Refused, Conn: conn, Reason: reason, Detail: detail})
}

func (r *Record) add(route *Counters, event Event) Event {
	if event.Time = time.Now(); route == nil {
		route = &r.unrouted
	}
	route.countClosed(event.Reason)
	if event.Kind == Refused {
		r.refusals.add(event)
	}
	r.publish(event)
	return event
}

func (r *Record) publish(event Event) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, observer := range r.observers {
		observer(event)
	}
}

// Holder lets a public type offer its record to this module's other packages
// without exporting anything: the type embeds it under an unexported alias.
type Holder struct{ held *Record }

// Hold returns a holder of r.
func Hold(r *Record) Holder { return Holder{r} }

func (h Holder) heldRecord() *Record { return h.held }

// Of returns the record of a type that embeds a [Holder], such as the proxy's Server.
func Of(holder interface{ heldRecord() *Record }) *Record { return holder.heldRecord() }
