// Package proxy is a TLS passthrough gateway for an Ansible Receptor mesh. It
// reads the server name from each ClientHello, picks a route, and joins the
// peer to one of the route's backends without terminating TLS.
//
//	server, err := proxy.New(proxy.Options{})
//	...
//	defer server.Close()
//	err = server.Apply(proxy.Config{
//		Listeners: []proxy.Listener{{Address: ":443"}},
//		Routes:    []proxy.Route{{Host: "mesh.example.com", Backends: []string{"hop"}}},
//	})
//	...
//	server.Start()
//
// Apply may be called again at any time, and connections stay up.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshgate/meshgate/internal/budget"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// Options holds what is fixed for the life of a [Server].
type Options struct {
	// Logger is called on the data path, so it must not block. Nil discards.
	Logger *slog.Logger
	// Portable selects the engine built on goroutines even on Linux.
	Portable bool
	// Workers is the number of event loops, or GOMAXPROCS if it is zero. They
	// use less CPU when GOMAXPROCS is larger than Workers. A low limit on open
	// files lowers it.
	Workers int
	// Listen supplies the socket for a listener's address, such as an inherited
	// one, and the server takes it over. If Listen is nil or returns a nil
	// listener, the server binds the address itself. A repeat of an address
	// with port 0 is asked for with "#2", "#3" and so on after it.
	Listen func(address string) (net.Listener, error)
}

// Server is a gateway. Its methods are safe for concurrent use.
type Server struct {
	recordHolder
	bufferBudget
	options Options
	log     *slog.Logger
	budget  limit.Budget
	// engine runs accepted sockets, and streams what is given to ServeConn.
	// Without a tuned engine they are the same.
	engine  pump.Engine
	streams *pump.Portable
	tuned   pump.Movable

	table    atomic.Pointer[table]
	lastID   atomic.Uint64
	backends *backend.Pool
	gate     limit.Gate
	// opening holds the clients that have yet to finish a hello, and queued
	// those of them whose handshake waits for its turn.
	opening, queued, held limit.Room[*connection]
	record                *record.Record
	acceptWarnings        rate.Sometimes

	// ctx ends when the server closes; background is what must end with it.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// control serialises changes of configuration and of stage.
	control   sync.Mutex
	stage     serverStage
	handedOff bool
	listeners []*listener

	registry    sync.Mutex
	connections map[uint64]*connection
	// tunnelled is the part of connections whose address can change.
	tunnelled map[*connection]net.Conn
}

// recordHolder lets this module's packages reach the record, with [record.Of].
type recordHolder = record.Holder

// bufferBudget lets the relay and the tunnel share the server's budget. See [budget.Of].
type bufferBudget = budget.Holder

type serverStage uint8

const (
	standingBy serverStage = iota
	serving
	stopping
	stopped
)

var errStopping = errors.New("the server is shutting down")

// New returns a server with no listeners or routes. Release it with
// [Server.Shutdown] or [Server.Close].
func New(options Options) (*Server, error) {
	workers := cmp.Or(max(options.Workers, 0), runtime.GOMAXPROCS(0))
	memory := budget.New(0)
	s := &Server{
		bufferBudget: budget.Hold(memory),
		options:      options,
		log:          cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		budget:       limit.NewBudget(limit.Descriptors(), workers),
		streams:      pump.NewPortable(memory),
		connections:  map[uint64]*connection{},
		tunnelled:    map[*connection]net.Conn{},
	}
	if !options.Portable {
		var err error
		if s.tuned, err = pump.NewTuned(s.budget.Loops, s.budget.Pipes, memory); err != nil {
			return nil, err
		}
	}
	if s.engine = s.streams; s.tuned != nil {
		s.engine = s.tuned
	}
	s.record = record.New(s.log)
	s.recordHolder, s.acceptWarnings.Interval = record.Hold(s.record), 10*time.Second
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.backends = backend.NewPool(backend.Options{
		Lookup:  net.DefaultResolver.LookupNetIP,
		Dial:    pump.DialTCP,
		Changed: s.backendChanged,
		Awaited: func() bool { return s.held.Size().Count > 0 },
		Probes:  s.budget.Probes,
		Lookups: s.budget.Lookups,
	})
	return s, s.Apply(Config{})
}

// Apply replaces the configuration: all of it, or on an error none of it.
//
// Connections stay up. One whose route is gone, or whose source is no longer
// allowed, closes after the drain timeout, unless a later Apply lets it stay.
func (s *Server) Apply(config Config) error {
	config, err := config.canonical()
	if err != nil {
		return err
	}
	s.control.Lock()
	defer s.control.Unlock()
	if s.stage >= stopping || s.handedOff {
		return errStopping
	}
	if err := s.replaceListeners(config, func() { s.install(config) }); err != nil {
		return err
	}
	for _, c := range s.snapshot() {
		c.review()
	}
	return nil
}

// install puts a valid configuration's routes, timeouts and limits in force.
func (s *Server) install(config Config) {
	total := cmp.Or(config.Limits.MaxConnections, s.budget.Connections)
	if total > s.budget.Connections {
		if previous := s.table.Load(); previous.limits.MaxConnections != total {
			s.log.Warn("max_connections does not fit the limit on open files, so a lower one applies",
				"max_connections", total, "applied", s.budget.Connections,
				"fix", "raise the hard limit on open files (ulimit -n, LimitNOFILE) to over twice max_connections")
		}
		total = s.budget.Connections
	}
	s.gate.SetRules(limit.Rules{
		Total:        total,
		PerSource:    config.Limits.MaxConnectionsPerSource,
		NewPerSource: config.Limits.NewConnectionsPerSource,
	})
	budget.Of(s).SetLimit(config.Limits.MaxBufferMemory)
	silence := pump.Timeouts{Idle: config.Timeouts.Idle, HalfClose: config.Timeouts.HalfClose, Unresponsive: config.Timeouts.Unresponsive}
	s.eachEngine(func(engine pump.Engine) { engine.SetTimeouts(silence) })
	table := compile(config, s.backends)
	s.record.SetRoutes(func(host string) bool { return table.byHost[host] != nil })
	s.table.Store(table)
}

func (s *Server) eachEngine(do func(pump.Engine)) {
	do(s.streams)
	if s.tuned != nil {
		do(s.tuned)
	}
}

// Start begins accepting connections and moving bytes. Later calls do nothing.
func (s *Server) Start() {
	s.control.Lock()
	defer s.control.Unlock()
	if s.stage != standingBy {
		return
	}
	s.stage = serving
	s.eachEngine(pump.Engine.Start)
	s.background.Go(s.keepHouse)
}

func (s *Server) keepHouse() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case now := <-ticker.C:
			s.record.Prune(now)
			s.followAddresses()
		}
	}
}

// Ping returns nil once every event loop has answered, or else ctx's cause.
func (s *Server) Ping(ctx context.Context) (err error) {
	s.eachEngine(func(engine pump.Engine) { err = cmp.Or(err, engine.Ping(ctx)) })
	return err
}

// ServeConn treats conn as if a TLS listener had accepted it, and takes it
// over. Transport and site describe it in logs and in [ConnInfo].
//
// Its remote address may change, and allow lists follow it. Half-closes and
// resets pass through if conn has CloseWrite and SetLinger as a [net.TCPConn]
// does. An Err method that reports a reset lets one pass while conn is not
// being read. If conn fails with a [*CloseError], that is the reason logged.
func (s *Server) ServeConn(conn net.Conn, transport, site string) {
	s.streams.Serve(conn, func(pair pump.Pair, peer netip.AddrPort) pump.Owner {
		c := s.newConnection(pair, s.lastID.Add(1), peer, time.Now())
		c.extra = &connectionExtra{transport: transport, site: site}
		s.registry.Lock()
		s.tunnelled[c] = conn
		s.registry.Unlock()
		c.begin()
		return c
	})
}

func (s *Server) followAddresses() {
	s.registry.Lock()
	tunnelled := maps.Clone(s.tunnelled)
	s.registry.Unlock()
	for c, conn := range tunnelled {
		c.moveTo(pump.AddrPort(conn.RemoteAddr()))
	}
}

// Connections returns the live connections, sorted by ID.
func (s *Server) Connections() []ConnInfo {
	live := s.snapshot()
	slices.SortFunc(live, func(a, b *connection) int { return cmp.Compare(a.id, b.id) })
	infos := make([]ConnInfo, len(live))
	for i, c := range live {
		infos[i] = c.info()
	}
	return infos
}

// Disconnect starts closing a connection, and reports whether there is one with that ID.
func (s *Server) Disconnect(id uint64) bool {
	s.control.Lock() // During a hand-off, the connection could move before it closes.
	defer s.control.Unlock()
	s.registry.Lock()
	c := s.connections[id]
	s.registry.Unlock()
	if c != nil {
		c.interrupt(&CloseError{Reason: ReasonDisconnected})
	}
	return c != nil
}

func (s *Server) snapshot() []*connection {
	s.registry.Lock()
	defer s.registry.Unlock()
	return slices.AppendSeq(make([]*connection, 0, len(s.connections)), maps.Values(s.connections))
}

func (s *Server) register(c *connection) {
	s.registry.Lock()
	defer s.registry.Unlock()
	s.connections[c.id] = c
}

func (s *Server) unregister(c *connection) {
	s.registry.Lock()
	defer s.registry.Unlock()
	delete(s.connections, c.id)
	delete(s.tunnelled, c)
}

func (s *Server) liveCount() int {
	s.registry.Lock()
	defer s.registry.Unlock()
	return len(s.connections)
}
