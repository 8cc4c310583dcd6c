package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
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
	// Successor says that peers reach another gateway once this one stops
	// accepting, so [Server.Shutdown] closes the listeners at once, even if a link is transferring.
	Successor bool
	// KeepAccepting makes a server without a successor accept during the drain too,
	// for when the next one cannot start until this one has gone.
	KeepAccepting bool
}

// Server is a gateway. Its methods are safe for concurrent use.
type Server struct {
	// These never change after New.
	options     Options
	log         *slog.Logger
	descriptors limit.Budget
	memory      *resource.Budget
	// engine runs passthrough connections, and portable wraps the sockets of handlers.
	// Without a tuned engine they are the same.
	engine   pump.Engine
	portable *pump.Portable
	tuned    pump.Movable
	// ctx ends when the server closes; background is what must end with it.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	// These guard themselves.
	table      atomic.Pointer[table]
	congestion atomic.Pointer[congestionChoices]
	witnesses  atomic.Pointer[witnesses]
	lastID     atomic.Uint64
	backends   *backend.Pool
	tunnels    tunnels
	laps       laps
	gate       limit.Gate
	// opening holds the clients that have yet to finish a hello, queued those of
	// them whose handshake waits for a slot, and held those who wait for a backend.
	opening, queued, held limit.Queue[*connection]
	record                *Record
	acceptWarnings        rate.Sometimes
	// refusing says that the listeners have closed.
	refusing atomic.Bool
	// refusingHandled is set while [Server.DrainUnmovable] closes links, so that they stay away.
	refusingHandled atomic.Bool

	// control serialises changes of configuration and of stage. The package
	// comment gives the order of the locks.
	control                    sync.Mutex
	stage                      serverStage
	handedOver                 bool
	listeners, closedListeners []*listener

	registry    sync.Mutex
	connections map[uint64]*connection
}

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
	memory := resource.NewBudget(0)
	s := &Server{
		memory:      memory,
		options:     options,
		log:         cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		descriptors: limit.NewBudget(limit.Descriptors(), workers),
		portable:    pump.NewPortable(memory),
		connections: map[uint64]*connection{},
	}
	if !options.Portable {
		var err error
		s.tuned, err = pump.NewTuned(s.descriptors.Loops, s.descriptors.Pipes, memory)
		if err != nil {
			return nil, err
		}
	}
	s.engine = s.portable
	if s.tuned != nil {
		s.engine = s.tuned
	}
	s.record = NewRecord(s.log)
	s.tunnels.server = s
	s.SetTunnelEnd(nil)
	s.acceptWarnings.Interval = 10 * time.Second
	s.witnesses.Store(&witnesses{})
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.backends = backend.NewPool(backend.Options{
		Lookup:  net.DefaultResolver.LookupNetIP,
		Dial:    pump.DialTCP,
		Changed: s.backendChanged,
		Awaited: func() bool { return s.held.Size().Count > 0 },
		Probes:  s.descriptors.Probes,
		Lookups: s.descriptors.Lookups,
	})
	return s, s.Apply(Config{})
}

// Apply replaces the configuration: all of it, or on an error none of it.
//
// Connections stay up. One whose route is gone, or whose source is no longer
// allowed, closes after the drain timeout, unless a later Apply lets it stay.
//
// During a shutdown or after a hand-over, only a configuration without listeners
// is taken. The listeners then stay as they are.
func (s *Server) Apply(config Config) error {
	config, err := config.canonical()
	if err != nil {
		return err
	}
	s.control.Lock()
	defer s.control.Unlock()
	switch leaving := s.stage == stopping || s.handedOver; {
	case s.stage == stopped, leaving && len(config.Listeners) > 0:
		return errStopping
	case leaving:
		s.install(config)
	default:
		if err := s.replaceListeners(config, func() { s.install(config) }); err != nil {
			return err
		}
	}
	for _, c := range s.snapshot() {
		c.review()
	}
	return nil
}

// install puts a valid configuration's routes, timeouts and limits in force.
func (s *Server) install(config Config) {
	s.applyLimits(config.Limits)
	s.memory.SetLimit(config.Limits.MaxBufferMemory)
	silence := pump.Timeouts{Idle: config.Timeouts.Idle, HalfClose: config.Timeouts.HalfClose, Unresponsive: config.Timeouts.Unresponsive}
	s.eachEngine(func(engine pump.Engine) { engine.SetTimeouts(silence) })
	table := compile(config, s.backends)
	s.record.SetRoutes(func(host string) bool { return table.byHost[host] != nil })
	s.table.Store(table)
}

func (s *Server) eachEngine(do func(pump.Engine)) {
	do(s.portable)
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
	s.background.Go(s.maintain)
}

// maintain does what no event prompts.
func (s *Server) maintain() {
	every := resource.Every
	if s.tuned == nil { // This engine wakes Go's threads anyway, and can run on fake time.
		every = resource.EveryByTicker
	}
	every(s.ctx, activity.Interval, func(now time.Time) {
		s.record.Prune(now)
		next := witnesses{}
		for _, c := range s.snapshot() {
			c.sample(next)
			c.followAddress()
		}
		s.witnesses.Store(&next)
	})
}

// Record returns the account of the server's connections.
func (s *Server) Record() *Record { return s.record }

// Memory returns the budget that the large buffers of all its connections share.
func (s *Server) Memory() *resource.Budget { return s.memory }

// Tunnels returns the server as the gateway's end of a tunnel sees it.
func (s *Server) Tunnels() Tunnels { return &s.tunnels }

// Accepting reports whether the server takes new connections. It stops in a
// shutdown or a hand-over.
func (s *Server) Accepting() bool { return !s.refusing.Load() }

// Ping returns nil once every event loop has answered, or else ctx's cause.
func (s *Server) Ping(ctx context.Context) (err error) {
	s.eachEngine(func(engine pump.Engine) { err = cmp.Or(err, engine.Ping(ctx)) })
	return err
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
	s.control.Lock() // During a hand-over, the connection could move before it closes.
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
}

// sockets is the descriptor budget, less what a tunnel has in use.
func (s *Server) sockets() limit.Budget {
	if end := s.tunnels.end(); end != nil {
		return s.descriptors.Beside(end.Sockets())
	}
	return s.descriptors
}

// applyLimits puts limits in force. It comes before their table is stored.
func (s *Server) applyLimits(limits Limits) {
	total := min(cmp.Or(limits.MaxConnections, s.descriptors.Connections), s.descriptors.Connections)
	if limits.MaxConnections > total && limits.MaxConnections != s.table.Load().limits.MaxConnections {
		s.log.Warn("max_connections does not fit the limit on open files, so a lower one applies",
			"max_connections", limits.MaxConnections, "applied", total,
			"fix", "raise the hard limit on open files (ulimit -n, LimitNOFILE) to over twice max_connections")
	}
	s.gate.SetRules(limit.Rules{
		Total: total, PerSource: limits.MaxConnectionsPerSource, NewPerSource: limits.NewConnectionsPerSource,
		Fits: func() int { return s.sockets().Connections },
	})
}
