package config

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

const (
	sidecarBackend = "127.0.0.1:27199"
	sourceFlag     = "flag"
	sourceFile     = "file"
	sourceDefault  = "default"
)

// Load validates the flags, reads the config file if there is one, and merges
// the two. It opens no certificate and no socket.
func Load(flags *Flags) (*Settings, error) {
	warnings, err := flags.check()
	if err != nil {
		return nil, err
	}
	s := defaultSettings()
	if flags.Config != "" {
		if s, err = readFile(flags.Config, flags.BaseDir); err != nil {
			return nil, err
		}
	}
	s.inputWarnings = slices.Concat(warnings, envWarnings(os.Environ()), s.inputWarnings)
	if err := s.applyListenFlags(flags.Listen); err != nil {
		return nil, err
	}
	if err := checkFree(flags.MetricsListen, s.Proxy.Listeners); err != nil {
		s.warnf("--metrics-listen cannot be bound: %v", err)
	}
	if err := s.applyRouteFlags(flags.Routes); err != nil {
		return nil, err
	}
	switch {
	case len(s.Proxy.Routes) > 0 || flags.Kubernetes:
	case flags.Config == "":
		s.Proxy.Routes = []proxy.Route{{Host: "*", Backends: []string{sidecarBackend}, Source: sourceDefault}}
	case s.cutShort != nil:
		return nil, s.cutShort
	default:
		s.warnf("%s has no routes, so every peer will be refused", flags.Config)
	}
	s.warnOfUselessListeners()
	return s.WithClusterRoutes(nil), nil
}

// Reload is [Load] for a configuration that is to replace a running one. It
// also refuses a file that would close every link by saying nothing of routes.
func Reload(flags *Flags) (*Settings, error) {
	at := position{file: flags.Config}
	// Opening a pipe waits for a writer, who may never come.
	if info, err := os.Stat(flags.Config); err == nil && info.Mode().Type() == os.ModeNamedPipe {
		return nil, at.errorf("a pipe can be read only once; to reload or upgrade, start with a regular file")
	}
	s, err := Load(flags)
	if err == nil && len(s.Proxy.Routes) == 0 && !flags.Kubernetes && !s.namesRoutes {
		return nil, at.errorf(`the key "routes" is missing, as if the file were cut short; write "routes: []" for no routes`)
	}
	return s, err
}

// applyListenFlags replaces the file's listeners. One whose address is given
// again keeps its options, which no flag can express.
func (s *Settings) applyListenFlags(addresses []string) error {
	if len(addresses) == 0 {
		if len(s.Proxy.Listeners) == 0 {
			s.Proxy.Listeners = []proxy.Listener{{Address: defaultListen}}
		}
		return nil
	}
	unused := s.Proxy.Listeners
	s.Proxy.Listeners = nil
	for _, text := range addresses {
		address, err := parseNewListenAddress(text, s.Proxy.Listeners)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		listener := proxy.Listener{Address: address}
		if i := slices.IndexFunc(unused, func(l proxy.Listener) bool { return l.Address == address }); i >= 0 {
			listener = unused[i]
			unused = slices.Delete(unused, i, i+1)
		}
		s.Proxy.Listeners = append(s.Proxy.Listeners, listener)
	}
	for _, listener := range unused {
		s.warnf("the file's listener on %s is not used, because --listen replaces the file's listeners", listener.Address)
	}
	return nil
}

func (s *Settings) applyRouteFlags(specs []string) error {
	routes := make([]proxy.Route, 0, len(specs))
	seen := make(map[string]bool, len(specs))
	at := position{file: "--route"}
	for _, spec := range specs {
		route, err := parseRouteFlag(spec)
		if err != nil {
			return fmt.Errorf("--route %s: %w", quote(spec), err)
		}
		if seen[route.Host] {
			return fmt.Errorf("--route: host %s is given twice; list its backends in one route, as %[1]s=A,B", route.Host)
		}
		seen[route.Host] = true
		s.warnOfHostHabit(at, route.Host)
		s.warnOfOptionHabits(at, route.Backends) // In a flag, spaces and commas are alike.
		routes = append(routes, route)
		delete(s.Relays, route.Host)
	}
	var overridden []string
	s.Proxy.Routes, overridden = mergeRoutes(routes, s.Proxy.Routes)
	s.inputWarnings = append(s.inputWarnings, overridden...)
	return nil
}

func parseRouteFlag(spec string) (proxy.Route, error) {
	host, list, _ := strings.Cut(spec, "=")
	backends := splitList(list)
	if len(backends) == 0 || len(backends) > maxBackends {
		return proxy.Route{}, fmt.Errorf("write it as HOST=BACKEND[,BACKEND], with 1 to %d backends", maxBackends)
	}
	host, err := parseRouteHost(strings.TrimSpace(host))
	if err != nil {
		return proxy.Route{}, err
	}
	for i, text := range backends {
		if backends[i], err = parseBackend(text, ""); err != nil {
			return proxy.Route{}, err
		}
	}
	return proxy.Route{Host: host, Backends: withoutRepeats(backends), Source: sourceFlag}, nil
}

// withoutRepeats keeps the first of each backend, and so the failover order.
func withoutRepeats(backends []string) []string {
	kept := backends[:0]
	for _, backend := range backends {
		if !slices.Contains(kept, backend) {
			kept = append(kept, backend)
		}
	}
	return kept
}

// mergeRoutes adds to winners the others whose host is free, and warns of the rest.
func mergeRoutes(winners, others []proxy.Route) (merged []proxy.Route, warnings []string) {
	merged = append(make([]proxy.Route, 0, len(winners)+len(others)), winners...)
	sources := make(map[string]string, len(winners))
	for _, route := range winners {
		sources[route.Host] = route.Source
	}
	for _, route := range others {
		if source, taken := sources[route.Host]; taken {
			warnings = append(warnings,
				fmt.Sprintf("route %s (%s) is not used: another for that host (%s) wins", route.Host, route.Source, source))
		} else {
			merged = append(merged, route)
		}
	}
	return merged, warnings
}
