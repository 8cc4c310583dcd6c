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

func (g *gateway) watchCluster() error {
	if !g.flags.Kubernetes {
		return nil
	}
	source, err := kube.New(g.flags, g.log)
	if err != nil {
		return ConfigError{err}
	}
	updates := make(chan []config.ClusterRoute, 1)
	g.cluster.updates = updates
	g.cluster.source = source
	g.background.Go(func() {
		source.Run(g.running, func(routes []config.ClusterRoute) {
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

func (g *gateway) routesLoaded() bool { return !g.flags.Kubernetes || g.cluster.synced }

// awaitCluster waits for the cluster's first routes, or until the timeout, if there is one.
func (g *gateway) awaitCluster(timeout <-chan time.Time) error {
	if g.routesLoaded() {
		return nil
	}
	select {
	case routes := <-g.cluster.updates:
		return g.applyCluster(routes)
	case <-timeout:
		g.log.Warn("the cluster's routes are not known yet; serving the others, holding peers that have none, and not ready until they are")
		return nil
	case <-g.signals.stop.Done():
		return errStopping
	}
}

func (g *gateway) updateCluster(routes []config.ClusterRoute) {
	if err := g.applyCluster(routes); err != nil {
		g.log.Error("the cluster's routes were refused; the last ones stay", "error", err)
	} else if !g.ready.Load() && !g.ending() {
		g.announceReady()
	}
}

func (g *gateway) applyCluster(routes []config.ClusterRoute) error {
	routesBefore, syncedBefore := g.cluster.routes, g.cluster.synced
	g.cluster.routes, g.cluster.synced = routes, true
	merged, err := g.applyRoutes(g.settings, g.handlers, routes)
	if err != nil {
		g.cluster.routes, g.cluster.synced = routesBefore, syncedBefore
		return err
	}
	g.warn(merged.Warnings)
	g.log.Debug("applied the cluster's routes", "routes", len(routes))
	return nil
}
