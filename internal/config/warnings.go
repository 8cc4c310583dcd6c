package config

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

func (s *Settings) warnf(format string, args ...any) {
	s.inputWarnings = append(s.inputWarnings, fmt.Sprintf(format, args...))
}

func shorten(warnings []string) []string {
	if len(warnings) <= maxWarnings {
		return warnings
	}
	return append(slices.Clone(warnings[:maxWarnings]), fmt.Sprintf("and %d more warnings", len(warnings)-maxWarnings))
}

func (s *Settings) warnOfUselessListeners() {
	if slices.ContainsFunc(s.Proxy.Routes, func(route proxy.Route) bool { return route.AllowPlaintext }) {
		return
	}
	for _, listener := range s.Proxy.Listeners {
		if listener.Plaintext {
			s.warnf("the ws listener on %s reaches no route: only a relay with allow_unauthenticated: true serves one", listener.Address)
		}
	}
}

// bypassWarnings names the passthrough routes that reach a relay's backend:
// a peer that takes one of them meets none of the relay's checks. A cluster
// route lists pods where a relay names their Service, hence services, by host.
func bypassWarnings(routes []proxy.Route, services map[string][]string, relays map[string]Relay) []string {
	relayOf := relayBackends(routes, relays, func(Relay) bool { return true })
	var warnings []string
	for _, route := range routes {
		_, relayed := relays[route.Host]
		if backend, relay := firstOf(relayOf, slices.Concat(route.Backends, services[route.Host])); relay != "" && !relayed {
			warnings = append(warnings, fmt.Sprintf("passthrough route %s (%s) reaches %s, a backend of relay route %s: "+
				"peers can use it to bypass the relay's identity check and node rules", route.Host, route.Source, backend, relay))
		}
	}
	return warnings
}

// relayBackends maps the backends of the chosen relays, and their Services, to the relay's host.
func relayBackends(routes []proxy.Route, relays map[string]Relay, chosen func(Relay) bool) map[string]string {
	relayOf := make(map[string]string)
	for _, route := range slices.Backward(routes) {
		if relay, relayed := relays[route.Host]; relayed && chosen(relay) {
			for _, backend := range route.Backends {
				relayOf[backend], relayOf[serviceName(backend)] = route.Host, route.Host
			}
		}
	}
	return relayOf
}

func firstOf(relayOf map[string]string, backends []string) (backend, relay string) {
	for _, backend := range backends {
		if relay, found := relayOf[backend]; found {
			return backend, relay
		}
	}
	return "", ""
}

// serviceName is a backend's host without the cluster's domain, if it has one.
func serviceName(backend string) string {
	host, _, _ := net.SplitHostPort(backend)
	if name, _, qualified := strings.Cut(host, ".svc."); qualified {
		return name + ".svc"
	}
	return host
}

// Some words of NGINX and HAProxy are also valid names, so they would pass unnoticed.
// They draw only a warning, since a host could really have one.

var serverOptions = []string{
	"backup", "check", "disabled", "down", "fall", "inter", "maxconn", "resolve", "resolvers", "rise",
	"send-proxy", "send-proxy-v2", "server", "ssl", "weight",
}

// warnOfHostHabit explains a route's host that was meant as a catch-all.
func (s *Settings) warnOfHostHabit(at position, host string) {
	if host == "default" || host == "default_server" || host == "_" {
		s.warnf(`%s: %s is taken as one name; for every other name, write "*"`, at, quote(host))
	}
}

// warnOfOptionHabits explains the options among the words of a server line, such as "hop:27199 backup".
func (s *Settings) warnOfOptionHabits(at position, words []string) {
	for _, word := range words {
		if len(words) > 1 && slices.Contains(serverOptions, strings.ToLower(strings.TrimSuffix(word, ":27199"))) {
			s.warnf("%s: %s is taken as one more backend; there are no server options, so list a standby last", at, quote(word))
		}
	}
}
