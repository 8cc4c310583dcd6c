package daemon

import (
	"time"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/kube"
)

// cluster is the routes that come from Kubernetes. Its zero value is off.
type cluster struct {
	source *kube.Source
	// updates holds only the latest set of routes.
	updates chan []config.ClusterRoute
	routes  []config.ClusterRoute
	synced  bool
}

func (p *process) watchCluster() error {
	if !p.flags.Kubernetes {
		return nil
	}
	source, err := kube.New(p.flags, p.log)
	if err != nil {
		return ConfigError{err}
	}
	updates := make(chan []config.ClusterRoute, 1)
	p.cluster = cluster{source: source, updates: updates}
	p.background.Go(func() {
		source.Run(p.running, func(routes []config.ClusterRoute) {
			select {
			case <-updates:
			default:
			}
			updates <- routes
		})
	})
	return nil
}

// forbidden says which kinds keep the routes back, and what to do about each.
func (c *cluster) forbidden() []string {
	if c.source == nil {
		return nil
	}
	return c.source.Forbidden()
}

func (p *process) routesLoaded() bool { return !p.flags.Kubernetes || p.cluster.synced }

// awaitCluster waits for the cluster's first routes, or until the timeout, if there is one.
func (p *process) awaitCluster(timeout <-chan time.Time) error {
	if p.routesLoaded() {
		return nil
	}
	select {
	case routes := <-p.cluster.updates:
		return p.applyCluster(routes)
	case <-timeout:
		p.log.Warn("the cluster's routes are not known yet; serving the others, holding peers that have none, and not ready until they are")
		return nil
	case <-p.signals.stop.Done():
		return errStopping
	}
}

func (p *process) updateCluster(routes []config.ClusterRoute) {
	if err := p.applyCluster(routes); err != nil {
		p.log.Error("the cluster's routes were refused; the last ones stay", "error", err)
	} else if !p.ready.Load() && !p.ending() {
		p.announceReady()
	}
}

func (p *process) applyCluster(routes []config.ClusterRoute) error {
	routesBefore, syncedBefore := p.cluster.routes, p.cluster.synced
	p.cluster.routes, p.cluster.synced = routes, true
	merged, err := p.applyRoutes(p.settings, p.handlers, routes)
	if err != nil {
		p.cluster.routes, p.cluster.synced = routesBefore, syncedBefore
		return err
	}
	p.warn(merged.Warnings)
	p.log.Debug("applied the cluster's routes", "routes", len(routes))
	return nil
}
