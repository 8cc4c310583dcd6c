package app

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/admin/status"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// observed is the gateway as status, the page and the metrics see it. Its methods
// are safe for every goroutine.
type observed struct {
	*proxy.Server
	// stop ends when the gateway is told to stop.
	stop context.Context
	// These follow the configuration. Only the goroutine of run stores them.
	listeners atomic.Pointer[[]proxy.Listener]
	config    atomic.Pointer[status.Config]
}

// follow takes what it needs of a configuration that has been applied.
func (o *observed) follow(file string, settings *config.Settings) {
	o.listeners.Store(&settings.Proxy.Listeners)
	o.config.Store(&status.Config{File: file, SHA256: settings.FileSHA256, LoadedAt: time.Now()})
}

func (a *adminServers) observeReload(err error) {
	a.exporter.ObserveReload(err)
	if err != nil {
		config := *a.observed.config.Load()
		config.ReloadError, config.ReloadFailedAt = err.Error(), time.Now()
		a.observed.config.Store(&config)
	}
}

// Process implements [status.Source].
func (o *observed) Process() status.Process {
	return status.Process{Draining: o.stop.Err() != nil, Config: *o.config.Load()}
}

func (o *observed) maySendProxy(source netip.Addr) bool {
	return slices.ContainsFunc(*o.listeners.Load(), func(listener proxy.Listener) bool {
		return slices.ContainsFunc(listener.AcceptProxyFrom, func(network netip.Prefix) bool { return network.Contains(source) })
	})
}
