package daemon

import (
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/proxy"
)

// observed is the gateway as status, the page and the metrics see it. Its methods
// are safe for every goroutine.
type observed struct {
	*proxy.Server
	process *process
	nodes   *nodes.Registry
	awx     *awx.Watcher
	// oldLinks are those that a predecessor still drains, once oldLinksKnown is closed.
	// That channel is made only as the admin servers start, so that nothing earlier waits for it.
	oldLinks      atomic.Pointer[[]proxy.ConnInfo]
	oldLinksKnown chan struct{}
	// These follow the configuration. Only the goroutine of run stores them.
	listeners atomic.Pointer[[]proxy.Listener]
	config    atomic.Pointer[admin.Config]
}

// follow takes what it needs of a configuration that has been applied.
func (o *observed) follow(file string, settings *config.Settings) {
	o.nodes.Expect(settings.Nodes)
	o.listeners.Store(&settings.Proxy.Listeners)
	o.config.Store(&admin.Config{File: file, SHA256: settings.FileSHA256, LoadedAt: time.Now()})
}

func (a *adminServers) observeReload(err error) {
	a.exporter.ObserveReload(err)
	if err != nil {
		config := *a.observed.config.Load()
		config.ReloadError, config.ReloadFailedAt = err.Error(), time.Now()
		a.observed.config.Store(&config)
	}
}

// Process implements [admin.Source].
func (o *observed) Process() admin.Process {
	p, old := o.process, o.process.inherited.Predecessor
	return admin.Process{
		Draining: p.signals.stop.Err() != nil, OldProcessDraining: old != nil && old.Drained.Err() == nil,
		Config: *o.config.Load(), Forbidden: p.cluster.forbidden(),
	}
}

// Stats implements [admin.Source].
func (o *observed) Stats() proxy.Stats {
	if o.process.site != nil {
		return o.withOldLinks(o.process.site.Stats())
	}
	return o.withOldLinks(o.Server.Stats())
}

// Connections implements [admin.Source].
func (o *observed) Connections() []proxy.ConnInfo {
	return slices.Insert(o.Server.Connections(), 0, o.linksOfOldProcess()...)
}

// Nodes implements [admin.Source].
func (o *observed) Nodes(live []proxy.ConnInfo) nodes.List {
	if o.process.site != nil {
		return nodes.List{}
	}
	return o.nodes.List(live)
}

func (o *observed) maySendProxy(source netip.Addr) bool {
	return slices.ContainsFunc(*o.listeners.Load(), func(listener proxy.Listener) bool {
		return slices.ContainsFunc(listener.AcceptProxyFrom, func(network netip.Prefix) bool { return network.Contains(source) })
	})
}

// parts is the history that moves to the next process.
func (a *adminServers) parts(log *slog.Logger) []handover.Part {
	saveNodes := func() ([]byte, error) { return a.observed.nodes.Save(a.observed.Connections()) }
	parts := []handover.Part{
		historyPart(log, "awx", a.observed.awx.Save, a.observed.awx.Load), // It says whom the history of nodes is to expect.
		historyPart(log, "nodes", saveNodes, a.observed.nodes.Load),
	}
	if a.page != nil {
		parts = append(parts, historyPart(log, "traffic", a.page.Save, a.page.Load))
	}
	return parts
}

// historyPart never fails a hand-over, since links matter more than their history.
func historyPart(log *slog.Logger, name string, save func() ([]byte, error), load func([]byte) error) handover.Part {
	lost := func(err error) {
		if err != nil {
			log.Warn("some history does not move to the new process", "part", name, "error", err)
		}
	}
	return handover.Part{
		Name: name,
		Save: func() ([]byte, []syscall.Conn, func(bool), error) {
			data, err := save()
			lost(err)
			return data, nil, nil, nil
		},
		Load: func(data []byte, _ []*os.File) (func(bool), error) {
			lost(load(data))
			return nil, nil
		},
	}
}
