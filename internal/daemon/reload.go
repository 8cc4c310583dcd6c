package daemon

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// maxWarnings bounds what one reload prints; meshgate check prints them all.
const maxWarnings = 50

func (g *gateway) reload(trigger string) (string, error) {
	if g.site != nil { // So a renewal hook's SIGHUP does nothing.
		return "", errNothingToReload
	}
	if g.ready.Load() && !g.ending() {
		g.notifyReloading()
		defer g.notifyReady()
	}
	settings, err := config.Reload(g.flags)
	if err == nil {
		err = g.apply(settings)
	}
	g.admin.observeReload(err)
	if err != nil {
		g.log.Error("reload failed; the running configuration stays", "trigger", trigger, "error", err)
		return "", fmt.Errorf("reload failed, and the running configuration stays: %w", err)
	}
	if !g.ending() {
		g.startListening()
	}
	g.log.Info("reloaded", "trigger", trigger, "routes", g.routeCount)

	lines := []string{fmt.Sprintf("reloaded: %s on %s", admin.Count(g.routeCount, "route"), admin.Count(len(g.proxy.Addrs()), "listener"))}
	for _, warning := range g.warnings {
		lines = append(lines, "warning: "+warning)
	}
	return strings.Join(lines, "\n"), nil
}

// apply is all or nothing. The relay and the tunnel prepare first, and commit
// once the proxy, the last part that can refuse, has taken its share.
func (g *gateway) apply(settings *config.Settings) error {
	defer g.forgetUnusedCertificates()
	var warnings []string
	if g.settings != nil && g.ending() {
		// The sockets are the next process's business now; the rules are still this one's.
		settings.Proxy.Listeners, settings.Tunnel = g.settings.Proxy.Listeners, g.settings.Tunnel
	} else {
		warnings = g.useActivatedSockets(settings)
	}
	handlers, commitRelays, err := g.relay.Prepare(settings.Relays)
	if err != nil {
		return ConfigError{err}
	}
	change, err := g.prepareTunnel(settings)
	if err != nil {
		return err
	}
	merged, err := g.applyRoutes(settings, handlers, g.cluster.routes)
	if err != nil {
		change.abandon()
		return err
	}
	commitRelays()
	g.handlers = handlers
	change.commit()
	g.admin.observed.follow(g.flags.Config, settings)
	g.settings, g.warnings = settings, nil
	g.warn(append(warnings, merged.Warnings...))
	return nil
}

type handlersByHost = map[string]proxy.Handler

// applyRoutes gives the proxy the routes of every source.
func (g *gateway) applyRoutes(settings *config.Settings, handlers handlersByHost, cluster []config.ClusterRoute) (*config.Settings, error) {
	merged := settings.WithClusterRoutes(cluster)
	merged.Proxy.RoutesPending = !g.routesLoaded()
	merged.Proxy.NoTunnel = settings.Tunnel == nil && g.site == nil
	for i, route := range merged.Proxy.Routes {
		if route.Handler == nil { // A site's route has its own.
			merged.Proxy.Routes[i].Handler = handlers[route.Host]
		}
	}
	err := g.proxy.Apply(merged.Proxy)
	if err != nil && g.settings != nil && g.ending() {
		// Once its drain has begun, the proxy takes only a configuration without listeners.
		rules := merged.Proxy
		rules.Listeners = nil
		err = g.proxy.Apply(rules)
	}
	switch {
	case errors.As(err, new(*net.OpError)) && g.site != nil:
		return nil, withBindAdvice(fmt.Errorf("--listen: %w", err), "--listen 127.0.0.1:27200", g.executable)
	case errors.As(err, new(*net.OpError)):
		return nil, withBindAdvice(err, "--listen :8443", g.executable)
	case err != nil:
		return nil, ConfigError{err}
	}
	g.admin.observed.awx.Follow(g.running, merged)
	g.routeCount = len(merged.Proxy.Routes)
	return merged, nil
}

// warn logs those of the warnings in force that are new.
func (g *gateway) warn(warnings []string) {
	if more := len(warnings) - maxWarnings; more > 0 {
		warnings = append(warnings[:maxWarnings:maxWarnings], fmt.Sprintf("%s; meshgate check lists them", admin.Count(more, "more warning")))
	}
	for _, warning := range warnings {
		if !slices.Contains(g.warnings, warning) {
			g.log.Warn(warning)
		}
	}
	g.warnings = warnings
}

func (g *gateway) forgetUnusedCertificates() {
	if g.settings != nil && g.site == nil {
		g.certs.Retain(certificateFiles(g.settings)...)
	}
}

// certificateFiles has an empty name for each file that is not set.
func certificateFiles(settings *config.Settings) (files []string) {
	for _, r := range settings.Relays {
		files = append(files, r.Cert, r.Key, r.ClientCA, r.BackendCA, r.BackendCert, r.BackendKey)
	}
	if t := settings.Tunnel; t != nil {
		files = append(files, t.Cert, t.Key, t.ClientCA)
	}
	if a := settings.AWX; a != nil {
		files = append(files, a.TokenFile, a.CA)
	}
	return files
}
