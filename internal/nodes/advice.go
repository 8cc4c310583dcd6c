package nodes

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// refusalFixes says what to do about each reason that is a refusal.
var refusalFixes = map[proxy.Reason]string{
	proxy.ReasonNotTLS: "Dial with wss://, not ws://. If a load balancer sends PROXY headers, list it in accept_proxy_from.",
	proxy.ReasonBadHello: "The ClientHello was malformed or over 64 KiB. " +
		"If this is a real peer, look for a device on the path that rewrites TLS.",
	proxy.ReasonHelloTimeout: "The client connected and then stalled. If this is a real peer, check the path's MTU, or raise timeouts.hello.",
	proxy.ReasonBadProxyHeader: "Make accept_proxy_from list exactly the load balancers that send PROXY headers, " +
		"and turn PROXY protocol on in each.",
	proxy.ReasonNoRoute: "Add a route for this name, or correct the peer's address. " +
		"A peer that dials an IP sends no SNI and needs an IP or * route.",
	proxy.ReasonDenied: "Add the peer's address to the route's allow_from. " +
		"Behind a load balancer, set accept_proxy_from so that the true address is seen.",
	proxy.ReasonOverLimit: "Raise the setting under limits that was reached, or the descriptor limit. " +
		"A whole site may share one source address. A tunnel's limits are fixed, and go by its certificate's name.",
	proxy.ReasonNoBackend: "Start the hop, or correct the route's backend address and port. " +
		"On a relay, check backend_ca and backend_server_name too.",
	proxy.ReasonBackendSilent: "The backend accepts and never answers. " +
		"Check that the port is the hop's listener, and that the hop is not hung.",
	proxy.ReasonBadCertificate: "Give the peer an unexpired certificate from the client_ca of the relay or the tunnel, " +
		"and make sure that it trusts the gateway's certificate.",
	proxy.ReasonNodeMismatch:  "Set the node's ID to the one in its certificate, or issue a certificate for the ID that it uses.",
	proxy.ReasonNodeDenied:    "If the node belongs in the mesh, add it to allow_nodes or take it out of deny_nodes.",
	proxy.ReasonDuplicateNode: "Two machines have this node ID, as after cloning one. Give the newer one an ID and a certificate of its own.",
	proxy.ReasonProtocolError: "Use a Receptor ws-peer, and make backend_protocol match the hop's listener.",

	// Only meshgate connect gives these.
	proxy.ReasonBadRequest: "Only TLS and HTTP CONNECT pass through this port. " +
		"Dial with wss://, and keep other programs' traffic away with NO_PROXY.",
	proxy.ReasonNoGateway:      "Check --gateway, any proxy, and that the firewall passes its port. The detail names what each carrier met.",
	proxy.ReasonGatewayRefused: "The gateway is reachable, and turned this connection away. Its status and its log say why.",
}

// causeFixes lists what is likely, since a cause is only what the gateway saw.
var causeFixes = map[proxy.Cause]string{
	proxy.CausePeerSilent: "The node stopped sending: it may be frozen or powered off, or a firewall or NAT dropped the flow. " +
		"Look at the node, not the hop.",
	proxy.CauseBackendSilent: "The hop stopped sending: it may be frozen or starved of CPU, or the path to it dropped the flow.",
	proxy.CausePeerHungUpEarly: "The node hangs up at once. " +
		"Likely it refuses the hop's certificate (another CA, a wrong name or date), or one of them refuses the other's ID. " +
		"Run meshgate doctor on the node.",
	proxy.CauseBackendHungUpEarly: "The hop hangs up at once. " +
		"Likely the node's certificate has expired or is from another CA, or its ID is a duplicate or not in allowedpeers. " +
		"The hop's log says which.",
	proxy.CauseCertificateExpired: "Renew the node's certificate, and restart the Receptor that uses it.",
}

// The advice for trouble that has no reason or cause of its own.
const (
	fixAbsent = "The node is not dialling, or cannot reach the gateway. " +
		"Check that Receptor runs there, then run meshgate doctor on it."
	fixFlapping = "The node keeps losing its link. " +
		"Look for a Receptor that restarts at either end, a lossy path, or a NAT or firewall that drops flows."
	fixDroppedByHop = "The hop ended the last link, while the node was still sending. " +
		"Look at the hop first: it may be restarting, and its log says why."
	fixExpiring      = "Renew the node's certificate before it expires."
	fixSharedAddress = "Check each node at this address; receptorctl status on the hop lists those that are here."
	fixUnavailable   = "AWX sends this node no jobs. " +
		"Mend what its error names, or run meshgate doctor on the node; then run its health check in AWX."
	fixUnknownToAWX = "Removing a node from AWX does not take it out of the mesh. Stop its Receptor, or list it in a relay's deny_nodes. " +
		"If it belongs here, add it to AWX."
)

// FixForRefusal is empty for a reason that is no refusal.
func FixForRefusal(reason proxy.Reason) string { return refusalFixes[reason] }

// explain says what the columns of a row cannot, and what to do about trouble.
// Compared means that there is a list from AWX.
func (n *Node) explain(compared bool, now time.Time) (note, fix string) {
	var notes []string
	add := func(holds bool, format string, args ...any) {
		if holds {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	add(n.Claims != "", "claims to be %.80s", n.Claims)
	add(n.Failures > 1 && n.State == Failing, "%d failed dials in a row", n.Failures)
	add(n.Draining, "its link is draining in the process that an upgrade replaced, and it will redial")
	add(n.Flapping, "lost %d links in %d min", n.RecentDrops, flapWindow/time.Minute)
	switch {
	case n.lacksLinks():
		notes = append(notes, fmt.Sprintf("only %d of the %d nodes at this address are here, and passthrough cannot tell which",
			n.Links, n.NodesAtAddress))
	case n.ByAddress && n.Links > 1:
		notes = append(notes, fmt.Sprintf("%d links share this address, and passthrough cannot tell their nodes apart", n.Links))
	case n.Links > 0 && n.State == Failing:
		notes = append(notes, "a link works, while another node at this address fails")
	}
	add(n.State == Absent && n.LastClosed.IsZero() && !n.Joined, "not seen yet")
	if n.ExpiresSoon(now) {
		notes = append(notes, "its certificate expires on "+n.CertificateExpires.UTC().Format(time.DateOnly))
	}
	add(n.State != Connected && n.LastDetail != "", "%s", n.LastDetail)
	add(n.State == Unknown && n.Links == 0, "any link that has no name may be its own")
	add(compared && n.State == Connected && n.ByAddress && !n.Expected,
		"no node in AWX has this address: it is behind a NAT, or was removed from AWX")
	if n.AWX != nil && n.AWX.Errors != "" {
		notes = append(notes, "AWX says: "+strings.Join(strings.Fields(n.AWX.Errors), " "))
	}
	add(n.intrudes(), "it is in the mesh, but AWX has no such instance")

	switch {
	case !n.Trouble:
	case n.intrudes():
		fix = fixUnknownToAWX
	case n.unavailable(now):
		fix = fixUnavailable
	case n.lacksLinks() && n.Failures == 0:
		fix = fixSharedAddress
	case n.State == Failing:
		fix = cmp.Or(causeFixes[n.LastCause], FixForRefusal(proxy.Reason(n.LastCause)), FixForRefusal(n.LastReason))
	case n.Flapping && hopsDoing(n.LastReason, n.LastCause):
		fix = fixDroppedByHop
	case n.Flapping:
		fix = fixFlapping
	case n.State == Absent:
		fix = cmp.Or(causeFixes[n.LastCause], fixAbsent)
	default:
		fix = fixExpiring
	}
	return strings.Join(notes, "; "), fix
}
