package doctor

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/meshgate/meshgate/internal/receptor"
)

const (
	unreached   = "Not checked, for want of a client certificate."
	fixListener = "Point the route at the hop's ws-listener, and read the hop's log."
)

func (p *probe) judgeWebSocket() Step {
	switch {
	case !p.target.UsesWebSocket():
		return skip("A tcp-peer does not use WebSocket.")
	case p.lacksCertificate():
		return needCertificate(unreached)
	case p.stopped != stageWebSocket && p.stopped != stageHandshake:
		return pass("The server switched to WebSocket.")
	case isFramedGreeting(p.answer.start):
		return fail("The hop's port is a Receptor tcp-listener, where a WebSocket listener was expected.").
			withFix("Route to a ws-listener on the hop, or change the node's ws-peer to a tcp-peer.")
	case p.answer.status != 0:
		return p.judgeStatus()
	case len(p.answer.start) > 0:
		return fail("The server answered the WebSocket handshake with something other than HTTP, which began %q.", p.answer.start).
			withFix(fixListener)
	case p.timedOut():
		return p.judgeWait("answer the WebSocket handshake")
	case !p.target.UsesTLS():
		return fail("The server closed the connection with no answer to the WebSocket handshake.").
			withFix("Dial with wss:// if the port expects TLS, and check that the hop runs.")
	default:
		return fail("The server closed the connection with no answer to the WebSocket handshake (%v).", p.err).withFix(fixListener)
	}
}

func (p *probe) judgeStatus() Step {
	v := fail("The WebSocket handshake was answered with HTTP %s%s.", statusText(p.answer.status), p.answer.saying())
	switch status := p.answer.status; {
	case status == http.StatusSwitchingProtocols:
		return fail("The server's switch to WebSocket is malformed: %.200v.", p.err).
			withFix("Remove whatever rewrites HTTP headers between here and the hop.")
	case status == http.StatusBadRequest && !p.target.UsesTLS():
		return v.withFix("Dial with wss:// if the port expects TLS, or have the proxy forward the Upgrade and Connection headers.")
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return v.withFix("Check the route's allow_from, allow_nodes and deny_nodes, and that no proxy changes the Host header, " +
			"which must agree with Origin.")
	case status == http.StatusNotFound, status == http.StatusMisdirectedRequest:
		return v.withFix("Make the host and path in the peer's address match the route and the ws-listener's path.")
	case status >= http.StatusInternalServerError:
		return v.withFix("Start the hop, or correct the backend address and protocol that the relay or proxy uses for it. On a relay, " +
			"check backend_ca and backend_server_name too.")
	default:
		return v.withFix("Point the route at the hop's ws-listener, " +
			"and have any proxy on the way forward the Upgrade and Connection headers.")
	}
}

func (p *probe) judgeGreeting() Step {
	switch {
	case p.lacksCertificate():
		return needCertificate(unreached)
	case p.err == nil:
		return p.judgeHop().withClock(p)
	case errors.Is(p.err, errNotReceptor):
		return fail("The server is not a Receptor hop: %v.", p.err).
			withFix("Correct the peer's address, or the route's backend.")
	case !p.target.UsesWebSocket():
		return fail("The server sent no Receptor message, as a tcp-listener would have at once (%v).", p.err).
			withFix("If the hop has a ws-listener, change the node's tcp-peer to a ws-peer; otherwise give both ends the same use of TLS.")
	case p.timedOut():
		return p.judgeWait("send a Receptor message")
	default:
		return fail("The server closed the WebSocket before its first Receptor message%s.", p.answer.saying()).
			withFix("Read the reason in `meshgate status` if the route is a relay, and otherwise in the hop's log.")
	}
}

// judgeHop applies the node's own rules to the hop that has introduced itself.
func (p *probe) judgeHop() Step {
	const fixCost = "Give the peer the cost that the hop's listener has for this node, which is 1 unless it sets cost or nodecost."
	hop, t := p.greeting.ForwardingNode, p.target
	cost := cmp.Or(t.Cost, 1)
	hopsCost, linked := p.greeting.Connections[t.NodeID]
	v := pass("The hop's node ID is %.253q.", hop)
	switch {
	case t.NodeID == hop:
		return fail("The hop's node ID is %.253q, which is this node's too.", hop).
			withFix("Give this node an ID of its own, or correct the peer's address.")
	case t.AllowedPeers != nil && !slices.Contains(t.AllowedPeers, hop):
		return fail("The hop's node ID is %.253q, but the peer's allowedpeers has %s.",
			hop, cmp.Or(receptor.QuoteNames(t.AllowedPeers), "no name")).
			withFix("Add %.253q to allowedpeers, as an item of its list, or remove that key.", hop)
	case t.FromConfig && linked && hopsCost != cost:
		return fail("The peer's cost is %v, but the hop has %v for this node, and both ends must agree.", cost, hopsCost).withFix(fixCost)
	case cost != 1 && !linked:
		return v.withWarning("The peer's cost is %v. The link fails unless the hop has the same, which it tells only a node that joins.",
			cost).withFix(fixCost)
	default:
		return v
	}
}

func (v Step) withClock(p *probe) Step {
	if p.clockOffset != nil {
		v.ClockOffset = new(p.clockOffset.Seconds())
	}
	if v.Result == Pass && p.clockFault() != "" {
		return v.withWarning("%s, so certificates and signed work may be refused.", p.clockFault()).withFix(fixClock)
	}
	return v
}

// judgeWait explains silence after the handshake, which is how a relay holds a peer.
func (p *probe) judgeWait(action string) Step {
	if p.meshgate {
		return fail("The server did not %s within %v: the route is a relay that waits for a hop which is down, or the hop is hung.",
			action, p.options.Timeout).
			withFix(fixHopDown)
	}
	return fail("The server stayed silent and did not %s within %v.", action, p.options.Timeout).
		withFix("Check that the route leads to a Receptor ws-listener that is running and not hung.")
}
