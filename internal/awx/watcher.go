package awx

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/resource"
)

// Status says how the readings go.
type Status struct {
	// ReadAt is when the list in use was read. It is zero while there is none.
	ReadAt time.Time `json:"read_at,omitzero"`
	// Error is empty unless the last reading failed.
	Error string `json:"error"`
}

// Health is what AWX says of an instance. It holds AWX's text unescaped.
type Health struct {
	State       string `json:"state"`
	Enabled     bool   `json:"enabled"`
	Errors      string `json:"errors"`
	JobsRunning int    `json:"jobs_running"`
}

// Node is one of AWX's instances.
type Node struct {
	Health
	// Routes holds the hosts of the routes that it should dial. Without any, it is not expected here.
	Routes []string
	// Addresses is what its name resolves to, where passthrough needs that.
	Addresses []netip.Addr
}

// View is AWX as it concerns this gateway. It never changes.
type View struct {
	Status
	// Nodes has every instance, by node ID.
	Nodes map[string]Node
	// Routes has those that lead to the hops in awx.hops. It is nil if that key is not given.
	Routes map[string]bool
}

// memory is what a watcher has learned. Its JSON form crosses upgrades.
type memory struct {
	Status
	inventory
	Resolved map[string]resolution `json:"resolved"`
}

// Watcher reads AWX at intervals. It is safe for concurrent use.
type Watcher struct {
	log     *slog.Logger
	publish func(*View)
	lookup  lookupFunc

	// mu is held while publishing, so that views arrive in order, and never across a wait for AWX.
	mu       sync.Mutex
	settings *config.AWX
	routes   routes
	memory   memory
	stop     context.CancelFunc
}

// NewWatcher returns a watcher that is off. It will publish each new view, and nil when it is turned off again.
func NewWatcher(log *slog.Logger, publish func(*View)) *Watcher {
	return &Watcher{log: log, publish: publish, lookup: net.DefaultResolver.LookupNetIP, stop: func() {}}
}

// Follow takes the settings in force, the cluster's routes included, and reads AWX until ctx ends
// or other settings come. A reload or a new route brings a reading at once. It never waits for one.
func (w *Watcher) Follow(ctx context.Context, settings *config.Settings) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var r routes
	if settings.AWX != nil {
		r = routesOf(settings)
	}
	if settings.AWX == w.settings && maps.Equal(r.kinds, w.routes.kinds) {
		return
	}
	w.stop()
	w.settings, w.routes = settings.AWX, r
	if settings.AWX == nil {
		w.memory = memory{}
		w.publish(nil)
		return
	}
	w.publish(w.memory.view(r, settings.AWX.Hops))
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		for ctx.Err() == nil {
			w.refresh(ctx, settings.AWX, r)
			resource.Sleep(ctx, settings.AWX.Interval)
		}
	}()
}

func (w *Watcher) refresh(ctx context.Context, settings *config.AWX, r routes) {
	found, err := read(ctx, settings)
	w.mu.Lock()
	before := w.memory
	w.mu.Unlock()
	next := memory{Status: Status{ReadAt: time.Now()}, inventory: found}
	if err != nil {
		next = before
		next.Error = err.Error()
	}
	var names []string
	for name, node := range next.view(r, settings.Hops).Nodes {
		if slices.ContainsFunc(node.Routes, func(host string) bool { return !r.kinds[host].relay }) {
			names = append(names, name)
		}
	}
	next.Resolved = resolve(ctx, w.lookup, names, before.Resolved)

	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return
	case err != nil && next.Error != before.Error:
		w.log.Warn("AWX cannot be read; the last list of its nodes stays", "url", settings.URL, "error", err)
	case err == nil && (before.Error != "" || before.ReadAt.IsZero()):
		w.log.Info("read AWX", "url", settings.URL, "instances", len(found.Instances))
	}
	if next.ReadAt.Before(w.memory.ReadAt) { // The last process's list came meanwhile.
		w.memory.Error = next.Error
	} else {
		w.memory = next
	}
	w.publish(w.memory.view(r, settings.Hops))
}

func (m *memory) view(r routes, hops []string) *View {
	view := &View{Status: m.Status, Nodes: make(map[string]Node, len(m.Instances))}
	routeOf, used := map[int]string{}, map[string]bool{}
	for _, e := range m.entrances(r, hops) {
		routeOf[e.ID] = e.route
		used[e.route] = true
	}
	if len(hops) > 0 {
		view.Routes = used
	}
	for _, in := range m.Instances {
		// An instance that is being removed takes no jobs either.
		enabled := in.Enabled && in.State != "deprovisioning"
		node := Node{Health: Health{in.State, enabled, in.Errors, in.JobsRunning}, Addresses: m.Resolved[in.Hostname].Addresses}
		for _, peer := range in.Peers {
			if route := routeOf[peer]; route != "" {
				node.Routes = append(node.Routes, route)
			}
		}
		view.Nodes[in.Hostname] = node
	}
	return view
}

// Save returns the last list for [Watcher.Load], so that an upgrade keeps it while AWX is away.
func (w *Watcher) Save() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return json.Marshal(w.memory)
}

// Load takes a saved list, unless the watcher is off or has read its own. It comes after [Watcher.Follow].
func (w *Watcher) Load(data []byte) error {
	var saved memory
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.settings != nil && w.memory.ReadAt.IsZero() {
		saved.Error = cmp.Or(w.memory.Error, saved.Error)
		w.memory = saved
		w.publish(w.memory.view(w.routes, w.settings.Hops))
	}
	return nil
}
