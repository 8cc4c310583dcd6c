// Package config turns flags, environment variables and the config file into
// the settings of a gateway.
//
//	flags := config.BindFlags(set)
//	err := set.Parse(args)
//	err = config.ApplyEnv(set)
//	settings, err := config.Load(flags) // and config.Reload from then on
//
// Every error that it returns is the operator's to mend.
package config

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// Settings is a validated configuration.
type Settings struct {
	// Proxy has canonical routes, none of which has a Handler yet.
	Proxy proxy.Config
	// Relays holds the relay block of each route that has one, by canonical host.
	Relays map[string]Relay
	// Tunnel is nil when the tunnel is off.
	Tunnel *Tunnel
	// Resume is timeouts.resume: how long a tunnelled link waits for a new carrier.
	Resume time.Duration
	// Nodes are those that should be connected.
	Nodes []Node
	// AWX is nil unless AWX is to be read.
	AWX *AWX
	// FileSHA256 is the digest of the config file as it was read, in hex.
	FileSHA256 string
	// Warnings names what is valid but probably not what the operator wants.
	Warnings []string

	// inputWarnings are the Warnings that cluster routes cannot change.
	inputWarnings []string
	// cutShort is the error to give if the file's lack of routes leaves none at all.
	cutShort error
	// namesRoutes is whether the file has the key, even with an empty list.
	namesRoutes bool
}

// Relay is a route's relay block, with absolute paths and defaults filled in.
type Relay struct {
	// Cert and Key are empty on a route that serves only ws listeners.
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
	// ClientCA can be empty only with AllowUnauthenticated.
	ClientCA string `json:"client_ca,omitempty"`
	// AllowNodes and DenyNodes hold patterns in the syntax of [path.Match].
	AllowNodes           []string `json:"allow_nodes,omitempty"`
	DenyNodes            []string `json:"deny_nodes,omitempty"`
	AllowUnauthenticated bool     `json:"allow_unauthenticated"`
	// BackendProtocol is "wss", "ws", "tls" or "tcp".
	BackendProtocol string `json:"backend_protocol"`
	// BackendServerName is empty when each backend's own host is to be verified.
	BackendServerName string `json:"backend_server_name,omitempty"`
	// BackendCA, BackendCert and BackendKey are empty for a backend without
	// TLS. With TLS, an empty BackendCA stands for the system's CAs.
	BackendCA   string `json:"backend_ca,omitempty"`
	BackendCert string `json:"backend_cert,omitempty"`
	BackendKey  string `json:"backend_key,omitempty"`
}

// Tunnel is the tunnel block, with absolute paths.
type Tunnel struct {
	// Address is the UDP host:port to listen on.
	Address  string `json:"address"`
	Cert     string `json:"cert"`
	Key      string `json:"key"`
	ClientCA string `json:"client_ca"`
}

func defaultSettings() *Settings {
	return &Settings{Proxy: proxy.Config{Timeouts: proxy.DefaultTimeouts()}, Relays: map[string]Relay{}, Resume: time.Minute}
}

// ClusterRoute is a route from Kubernetes.
type ClusterRoute struct {
	proxy.Route
	// Services are those whose pods are the backends, under each name that the
	// gateway may dial them by: NAME.NAMESPACE.svc, NAME.NAMESPACE and, in its own namespace, NAME.
	Services []string
}

// WithClusterRoutes returns a copy of s with the cluster's routes added. For
// one host, a route from a flag or the file wins. If they have a route for an
// IP address, the cluster's take none of the peers that match no address. One
// that would lead around a relay's node rules is left out.
func (s *Settings) WithClusterRoutes(cluster []ClusterRoute) *Settings {
	ownAddress := slices.ContainsFunc(s.Proxy.Routes, func(route proxy.Route) bool { return net.ParseIP(route.Host) != nil })
	services := make(map[string][]string, len(cluster))
	for _, route := range cluster {
		services[route.Host] = route.Services
	}
	for _, route := range s.Proxy.Routes {
		delete(services, route.Host)
	}
	guarded := relayBackends(s.Proxy.Routes, s.Relays, func(r Relay) bool { return len(r.AllowNodes)+len(r.DenyNodes) > 0 })
	var routes []proxy.Route
	var withheld []string
	for _, route := range cluster {
		if backend, relay := firstOf(guarded, services[route.Host]); relay != "" {
			withheld = append(withheld, fmt.Sprintf("route %s (%s) is not used: it would lead to %s around the node rules of relay route %s",
				route.Host, route.Source, backend, relay))
			continue
		}
		route.ExactAddress = route.ExactAddress || ownAddress
		routes = append(routes, route.Route)
	}
	merged := *s
	var overridden []string
	merged.Proxy.Routes, overridden = mergeRoutes(s.Proxy.Routes, routes)
	merged.Warnings = shorten(slices.Concat(bypassWarnings(merged.Proxy.Routes, services, s.Relays), s.inputWarnings, withheld, overridden))
	return &merged
}
