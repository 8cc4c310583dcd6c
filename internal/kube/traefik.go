package kube

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"strings"
)

const (
	traefikEntryPoint = "websecure"
	maxMatchLength    = 32 << 10
)

type ingressRouteTCP struct {
	header
	Spec struct {
		EntryPoints []string       `json:"entryPoints"`
		Routes      []traefikRoute `json:"routes"`
		TLS         struct {
			Passthrough bool `json:"passthrough"`
			Options     struct {
				Name string `json:"name"`
			} `json:"options"`
		} `json:"tls"`
	} `json:"spec"`
}

type traefikRoute struct {
	Match       string           `json:"match"`
	Priority    int64            `json:"priority"`
	Middlewares []struct{}       `json:"middlewares"`
	Services    []traefikService `json:"services"`
}

type traefikService struct {
	Name             string `json:"name"`
	Namespace        string `json:"namespace"`
	Port             port   `json:"port"`
	Weight           *int   `json:"weight"`
	TLS              bool   `json:"tls"`
	ServersTransport string `json:"serversTransport"`
	ProxyProtocol    *struct {
		Version int `json:"version"`
	} `json:"proxyProtocol"`
}

func readIngressRouteTCP(in *ingressRouteTCP, err error) item {
	o := in.object()
	spec := in.Spec
	switch {
	case !spec.TLS.Passthrough:
		o.foreign = "it does not pass TLS through: set spec.tls.passthrough to true"
	case len(spec.EntryPoints) > 0 && !slices.Contains(spec.EntryPoints, traefikEntryPoint):
		o.foreign = "it is for other entry points: add " + traefikEntryPoint + " to spec.entryPoints"
	}
	if len(spec.Routes) == 0 {
		o.warn(reasonNoHost, "Add an entry to spec.routes, with a match such as HostSNI(`mesh.example.com`)")
	}
	for _, route := range spec.Routes {
		r := route.rule(o)
		if spec.TLS.Options.Name != "" {
			r.restriction = unenforceable("meshgate cannot enforce spec.tls.options")
		}
		o.rules = append(o.rules, r)
	}
	return o.finish(in.Annotations, err)
}

func (in *traefikRoute) rule(o *object) rule {
	names, plain := parseMatch(in.Match)
	r := rule{hosts: o.hostNames("a name in HostSNI(`...`) in spec.routes[].match", names...), prioritized: in.Priority != 0}
	if r.prioritized && slices.ContainsFunc(r.hosts, func(host string) bool { return strings.HasPrefix(host, "*") }) {
		o.warn(reasonUnsupported, "The priority of a wildcard is not followed: the most specific host wins")
	}
	if !plain {
		r.restriction = unenforceable("meshgate enforces only HostSNI matchers joined by ||, not %.200q", in.Match)
	}
	if len(in.Middlewares) > 0 {
		r.restriction = unenforceable("meshgate cannot enforce Traefik middlewares")
	}

	servable := true
	for _, service := range in.Services {
		if cmp.Or(service.Namespace, o.Namespace) != o.Namespace {
			o.warn(reasonBackendRefused, "Service %.63q is in namespace %.63q, and meshgate follows no reference into another namespace",
				service.Name, service.Namespace)
			servable = false
			continue
		}
		r.services = append(r.services, service.Name)
		if service.TLS || service.ServersTransport != "" {
			o.warn(reasonUnsupported, "Remove tls and serversTransport from Service %.63q: meshgate passes the peer's TLS through as it is",
				service.Name)
			servable = false
		}
		if hasWeight(service.Weight) {
			r.targets = append(r.targets, target{service: service.Name, port: service.Port})
			r.sendProxy = cmp.Or(r.sendProxy, service.proxyVersion())
		}
	}
	if !servable {
		r.targets = nil
	} else if len(r.targets) == 0 {
		o.warn(reasonBackendRefused, "Each of spec.routes needs a Service whose weight is not 0")
	}
	return r
}

func hasWeight(weight *int) bool { return weight == nil || *weight > 0 }

func (s *traefikService) proxyVersion() int {
	switch {
	case s.ProxyProtocol == nil:
		return 0
	case s.ProxyProtocol.Version == 1:
		return 1
	default:
		return 2
	}
}

// parseMatch returns the names in a rule's HostSNI matchers, and whether the
// rule has nothing else. A missing rule has one empty name. Traefik's rules are
// Go expressions.
func parseMatch(match string) (names []string, plain bool) {
	match = strings.TrimSpace(match)
	if match == "" {
		return []string{""}, true
	}
	if len(match) > maxMatchLength {
		return nil, false
	}
	expr, err := parser.ParseExpr(match)
	if err != nil {
		return nil, false
	}
	return appendHostSNI(nil, expr)
}

func appendHostSNI(names []string, expr ast.Expr) ([]string, bool) {
	switch expr := ast.Unparen(expr).(type) {
	case *ast.BinaryExpr:
		names, left := appendHostSNI(names, expr.X)
		names, right := appendHostSNI(names, expr.Y)
		return names, left && right && expr.Op == token.LOR
	case *ast.CallExpr:
		matcher, ok := expr.Fun.(*ast.Ident)
		if !ok || !strings.EqualFold(matcher.Name, "HostSNI") {
			return names, false
		}
		for _, arg := range expr.Args {
			literal, ok := arg.(*ast.BasicLit)
			if !ok || literal.Kind != token.STRING {
				return names, false
			}
			name, _ := strconv.Unquote(literal.Value) // The parser has checked it.
			names = append(names, name)
		}
		return names, len(expr.Args) > 0
	}
	return names, false
}
