package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// maxWarnings bounds what one reload prints; meshgate check prints them all.
const maxWarnings = 50

func (p *process) reload(trigger string) (string, error) {
	if p.site != nil { // So a renewal hook's SIGHUP does nothing.
		return "", errNothingToReload
	}
	if p.ready.Load() && !p.ending() {
		p.notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
		defer p.notifyReady()
	}
	settings, err := config.Reload(p.flags)
	if err == nil {
		err = p.apply(settings)
	}
	p.admin.observeReload(err)
	if err != nil {
		p.log.Error("reload failed; the running configuration stays", "trigger", trigger, "error", err)
		return "", fmt.Errorf("reload failed, and the running configuration stays: %w", err)
	}
	if !p.ending() {
		p.startListening()
	}
	p.log.Info("reloaded", "trigger", trigger, "routes", p.routeCount)

	lines := []string{fmt.Sprintf("reloaded: %s on %s", admin.Count(p.routeCount, "route"), admin.Count(len(p.proxy.Addrs()), "listener"))}
	for _, warning := range p.warnings {
		lines = append(lines, "warning: "+warning)
	}
	return strings.Join(lines, "\n"), nil
}

// apply is all or nothing. The relay and the tunnel prepare first, and commit
// once the proxy, the last part that can refuse, has taken its share.
func (p *process) apply(settings *config.Settings) error {
	defer func() {
		if p.settings != nil && p.site == nil {
			p.certs.Retain(certificateFiles(p.settings)...)
		}
	}()
	var warnings []string
	if p.settings != nil && p.ending() {
		// The sockets are the next process's business now; the rules are still this one's.
		settings.Proxy.Listeners, settings.Tunnel = p.settings.Proxy.Listeners, p.settings.Tunnel
	} else {
		warnings = p.useActivatedSockets(settings)
	}
	handlers, commitRelays, err := p.relay.Prepare(settings.Relays)
	if err != nil {
		return ConfigError{err}
	}
	commitTunnel, abandonTunnel, err := p.prepareTunnel(settings)
	if err != nil {
		return err
	}
	merged, err := p.applyRoutes(settings, handlers, p.cluster.routes)
	if err != nil {
		abandonTunnel()
		return err
	}
	commitRelays()
	p.handlers = handlers
	commitTunnel()
	p.admin.observed.follow(p.flags.Config, settings)
	p.settings, p.warnings = settings, nil
	p.warn(append(warnings, merged.Warnings...))
	return nil
}

type handlersByHost = map[string]proxy.Handler

// applyRoutes gives the proxy the routes of every source.
func (p *process) applyRoutes(settings *config.Settings, handlers handlersByHost, cluster []config.ClusterRoute) (*config.Settings, error) {
	merged := settings.WithClusterRoutes(cluster)
	merged.Proxy.RoutesPending = !p.routesLoaded()
	merged.Proxy.NoTunnel = settings.Tunnel == nil && p.site == nil
	for i, route := range merged.Proxy.Routes {
		merged.Proxy.Routes[i].Handler = cmp.Or(route.Handler, handlers[route.Host]) // A site's route has its own.
	}
	err := p.proxy.Apply(merged.Proxy)
	if err != nil && p.settings != nil && p.ending() {
		// Once its drain has begun, the proxy takes only a configuration without listeners.
		rules := merged.Proxy
		rules.Listeners = nil
		err = p.proxy.Apply(rules)
	}
	switch {
	case errors.As(err, new(*net.OpError)) && p.site != nil:
		return nil, withBindAdvice(fmt.Errorf("--listen: %w", err), "--listen 127.0.0.1:27200", p.executable)
	case errors.As(err, new(*net.OpError)):
		return nil, withBindAdvice(err, "--listen :8443", p.executable)
	case err != nil:
		return nil, ConfigError{err}
	}
	p.admin.observed.awx.Follow(p.running, merged)
	p.routeCount = len(merged.Proxy.Routes)
	return merged, nil
}

// warn logs those of the warnings in force that are new.
func (p *process) warn(warnings []string) {
	if more := len(warnings) - maxWarnings; more > 0 {
		warnings = append(warnings[:maxWarnings:maxWarnings], fmt.Sprintf("%s; meshgate check lists them", admin.Count(more, "more warning")))
	}
	for _, warning := range warnings {
		if !slices.Contains(p.warnings, warning) {
			p.log.Warn(warning)
		}
	}
	p.warnings = warnings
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
