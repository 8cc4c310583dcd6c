package config

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/meshgate/meshgate/proxy"
)

// report is the settings in force under the config file's own key names.
type report struct {
	Listeners []listenerReport  `json:"listeners"`
	Routes    []routeReport     `json:"routes"`
	Tunnel    *Tunnel           `json:"tunnel,omitempty"`
	Timeouts  map[string]string `json:"timeouts"`
	Limits    map[string]int64  `json:"limits"`
	Nodes     []Node            `json:"nodes,omitempty"`
	AWX       *awxReport        `json:"awx,omitempty"`
	Warnings  []string          `json:"warnings"`
}

type listenerReport struct {
	Address            string         `json:"address"`
	Protocol           string         `json:"protocol"`
	AcceptProxyFrom    []netip.Prefix `json:"accept_proxy_from,omitempty"`
	TrustForwardedFrom []netip.Prefix `json:"trust_forwarded_from,omitempty"`
	CongestionControl  string         `json:"congestion_control,omitempty"`
}

type routeReport struct {
	Host      string         `json:"host"`
	Backends  []string       `json:"backends"`
	Balance   string         `json:"balance"`
	AllowFrom []netip.Prefix `json:"allow_from,omitempty"`
	SendProxy string         `json:"send_proxy,omitempty"`
	Mesh      bool           `json:"mesh"`
	Relay     *Relay         `json:"relay,omitempty"`
	Source    string         `json:"source"`
}

func (s *Settings) report() report {
	timeouts, limits := s.Proxy.Timeouts, s.Proxy.Limits
	r := report{
		Routes: make([]routeReport, 0, len(s.Proxy.Routes)),
		Tunnel: s.Tunnel,
		Nodes:  s.Nodes,
		Timeouts: map[string]string{
			"hello": timeouts.Hello.String(), "dial": timeouts.Dial.String(),
			"backend_wait": timeouts.BackendWait.String(), "backend_reply": timeouts.BackendReply.String(),
			"idle": timeouts.Idle.String(), "half_close": timeouts.HalfClose.String(), "drain": timeouts.Drain.String(),
			"transfer_drain": timeouts.TransferDrain.String(),
			"unresponsive":   timeouts.Unresponsive.String(), "resume": s.Resume.String(),
		},
		Limits: map[string]int64{
			"max_connections":            int64(limits.MaxConnections),
			"max_connections_per_source": int64(limits.MaxConnectionsPerSource),
			"new_connections_per_source": int64(limits.NewConnectionsPerSource),
			"max_buffer_memory":          limits.MaxBufferMemory,
		},
		Warnings: append([]string{}, s.Warnings...),
	}
	if s.AWX != nil {
		r.AWX = &awxReport{s.AWX, s.AWX.Interval.String()}
	}
	for _, listener := range s.Proxy.Listeners {
		protocol := protocolTLS
		if listener.Plaintext {
			protocol = protocolWS
		}
		r.Listeners = append(r.Listeners, listenerReport{
			listener.Address, protocol, listener.AcceptProxyFrom, listener.TrustForwardedFrom, listener.CongestionControl,
		})
	}
	for _, route := range s.Proxy.Routes {
		r.Routes = append(r.Routes, s.reportRoute(route))
	}
	slices.SortFunc(r.Routes, func(a, b routeReport) int { return cmp.Compare(a.Host, b.Host) })
	return r
}

func (s *Settings) reportRoute(route proxy.Route) routeReport {
	r := routeReport{
		Host: route.Host, Backends: append([]string{}, route.Backends...), Balance: balanceFailover,
		AllowFrom: route.AllowFrom, Mesh: !route.NotMesh, Source: route.Source,
	}
	if route.LeastConnections {
		r.Balance = balanceLeastConnections
	}
	if route.SendProxy != 0 {
		r.SendProxy = fmt.Sprintf("v%d", route.SendProxy)
	}
	if relay, relayed := s.Relays[route.Host]; relayed {
		r.Relay = &relay
	}
	return r
}

// WriteJSON writes every setting and warning, with the routes sorted by host.
func (s *Settings) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(s.report())
}

// WriteTables writes the listeners and the routes for a person to read.
func (s *Settings) WriteTables(out io.Writer) error {
	r := s.report()
	buffer := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffer, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "LISTENER\tPROTOCOL\tOPTIONS")
	for _, listener := range r.Listeners {
		options := option("accept_proxy_from", listener.AcceptProxyFrom...) + option("trust_forwarded_from", listener.TrustForwardedFrom...) +
			option("congestion_control", listener.CongestionControl)
		fmt.Fprintf(table, "%s\t%s\t%s\n", listener.Address, listener.Protocol, cmp.Or(strings.TrimSpace(options), "-"))
	}
	if r.Tunnel != nil {
		fmt.Fprintf(table, "%s\tquic\t-\n", r.Tunnel.Address)
	}
	fmt.Fprintln(table, "\nHOST\tMODE\tBACKENDS\tSOURCE\tOPTIONS")
	for _, route := range r.Routes {
		mode := "passthrough"
		if route.Relay != nil {
			mode = "relay"
		}
		backends := cmp.Or(strings.Join(route.Backends, ","), "(none ready)")
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", route.Host, mode, backends, route.Source, route.options())
	}
	return cmp.Or(table.Flush(), buffer.Flush())
}

func (r routeReport) options() string {
	options := option("allow_from", r.AllowFrom...)
	if r.Balance != balanceFailover {
		options += option("balance", r.Balance)
	}
	options += option("send_proxy", r.SendProxy)
	if !r.Mesh {
		options += " mesh=false"
	}
	if relay := r.Relay; relay != nil {
		options += option("backend_protocol", relay.BackendProtocol)
		options += option("allow_nodes", relay.AllowNodes...) + option("deny_nodes", relay.DenyNodes...)
		if relay.AllowUnauthenticated {
			options += " allow_unauthenticated"
		}
	}
	return cmp.Or(strings.TrimSpace(options), "-")
}

// option writes " key=a,b", or nothing if there is no value.
func option[T string | netip.Prefix](key string, values ...T) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = fmt.Sprint(v)
	}
	if list := strings.Join(texts, ","); list != "" {
		return " " + key + "=" + list
	}
	return ""
}

// awxReport gives the interval as the file does.
type awxReport struct {
	*AWX
	Interval string `json:"interval"`
}
