package config

import (
	"fmt"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

// This file answers the spellings of NGINX and HAProxy with ours. Those that are
// also valid names draw only a warning, since a host could really have one.

const (
	adviceCatchAll   = `for every other name, write "*"`
	adviceNoWeights  = "there are no weights; use the order of the backends, or balance: least_connections"
	adviceNoChecks   = "remove it; a backend is down once a dial fails, and is then probed"
	adviceSendProxy  = "write send_proxy: v1 or v2 on the route"
	adviceAcceptFrom = "write accept_proxy_from on the listener, with the load balancer's addresses"
	adviceAllowFrom  = "list the networks that may connect under a route's allow_from; all others are denied"
	adviceLimit      = "write max_connections under limits"
	adviceBackends   = "list the hops under a route's backends"
	adviceResolve    = "remove it; names are looked up again by themselves"
)

// serverOptions are the words of an upstream's or a backend's server line.
var serverOptions = map[string]string{
	"backup": "list a standby last, as backends are tried in order", "server": "write the address alone",
	"down": "leave that backend out", "disabled": "leave that backend out", "weight": adviceNoWeights,
	"check": adviceNoChecks, "inter": adviceNoChecks, "rise": adviceNoChecks, "fall": adviceNoChecks,
	"max_fails": adviceNoChecks, "fail_timeout": adviceNoChecks, "slow_start": adviceNoWeights,
	"max_conns": adviceLimit, "maxconn": adviceLimit, "resolve": adviceResolve, "resolvers": adviceResolve,
	"send_proxy": adviceSendProxy, "send_proxy_v2": adviceSendProxy,
	"ssl": "remove it; TLS passes through unless the route has a relay",
}

// listenOptions are the words after the address of a listen or bind line.
var listenOptions = map[string]string{
	"proxy_protocol": adviceAcceptFrom, "accept_proxy": adviceAcceptFrom,
	"ssl": "remove it; TLS passes through unless a route has a relay", "udp": "remove it; only the tunnel block listens on UDP",
}

// directives are those that someone might write as a key.
var directives = map[string]string{
	"proxy_pass": adviceBackends, "upstream": adviceBackends, "upstreams": adviceBackends, "server": adviceBackends, "servers": adviceBackends,
	"use_backend": adviceBackends, "backup": serverOptions["backup"], "weight": adviceNoWeights, "check": adviceNoChecks,
	"server_name": "write a route's host", "default_backend": adviceCatchAll + " as a route's host",
	"ssl_preread": "remove it; routing is always by SNI", "resolver": adviceResolve,
	"allow": adviceAllowFrom, "deny": adviceAllowFrom, "least_conn": "write balance: least_connections on the route",
	"proxy_protocol": "toward backends, " + adviceSendProxy + "; from a load balancer, " + adviceAcceptFrom, "set_real_ip_from": adviceAcceptFrom,
	"proxy_timeout": "write idle under timeouts", "proxy_connect_timeout": "write dial under timeouts", "preread_timeout": "write hello under timeouts",
	"maxconn": adviceLimit, "worker_connections": adviceLimit, "limit_conn": "write max_connections_per_source under limits",
}

func habit(word, advice string) string {
	return fmt.Sprintf("%s is how NGINX or HAProxy says it; here, %s", quote(word), advice)
}

// optionHabit explains a word such as backup or weight=5, or returns "".
func optionHabit(word string, options map[string]string) string {
	name, _, _ := strings.Cut(strings.TrimSuffix(word, ";"), "=")
	if advice := options[foldWord(name)]; advice != "" {
		return habit(word, advice)
	}
	return ""
}

// hostHabit explains a route's host that was written as in a map or a server_name, or returns "".
func hostHabit(text string) string {
	switch name := strings.ToLower(text); {
	case name == "default", name == "default_server", name == "_":
		return habit(text, adviceCatchAll)
	case strings.HasPrefix(name, "~"), strings.HasSuffix(name, ".*") && name != "*.*":
		return habit(text, `a host is a name or "*.suffix", and never a regular expression or a prefix`)
	case len(name) > 1 && name[0] == '.' && name[1] != '.':
		return habit(text, fmt.Sprintf("write two routes, for %s and %s", quote(name[1:]), quote("*"+name)))
	default:
		return ""
	}
}

// backendHabits explains the options in a text such as "hop:27199 backup". A word
// that stands alone, or between commas, is a host's name.
func backendHabits(text string) (habits []string) {
	for line := range strings.SplitSeq(text, ",") {
		words := strings.Fields(line)
		for _, word := range words {
			if found := optionHabit(word, serverOptions); found != "" && len(words) > 1 {
				habits = append(habits, found)
			}
		}
	}
	return habits
}

// warnOfFlagHabits has only the parsed route to go by, as a flag's spaces and commas are alike.
func (s *Settings) warnOfFlagHabits(route proxy.Route) {
	if found := hostHabit(route.Host); found != "" {
		s.warnf("--route: %s", found)
	}
	for _, backend := range route.Backends[1:] {
		if found := optionHabit(strings.TrimSuffix(backend, ":27199"), serverOptions); found != "" {
			s.warnf("--route: %s; as written, it is one more backend", found)
		}
	}
}
