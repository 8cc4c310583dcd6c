package doctor

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/tlsutil"
)

// promptClose separates an ingress that hung up from one that gave up waiting.
const promptClose = 150 * time.Millisecond

const (
	fixHopDown = "Start the hop, or correct the route's backend address; `meshgate status` on the gateway shows each backend's last error."
	fixSiteEnd = "Mend the cause that `meshgate connect` has just logged under \"connection refused\"."
	fixSilent  = "Point the route at the port of the hop's listener (usually 27199), and restart the hop if it is hung."
)

func (p *probe) judgeRoute() Step {
	noSuchSite := []int{http.StatusNotFound, http.StatusServiceUnavailable, http.StatusMisdirectedRequest}
	if ingress := p.defaultCertificateOwner(); ingress != "" && slices.Contains(noSuchSite, p.answer.status) {
		return p.noRoute(ingress + " answered with its default certificate and HTTP " + statusText(p.answer.status))
	}
	if _, answered := p.notTLS(); answered || p.stopped != stageHello {
		if !p.target.SendsSNI() {
			return pass("A server answered, though a peer that dials an IP sends no SNI.")
		}
		return pass("A server answered for %s.", p.target.Host())
	}
	switch {
	case !p.alerted():
		return p.judgeSilence()
	case p.alerted(tlsutil.AlertUnrecognizedName):
		return p.noRoute("it sent the TLS alert unrecognized_name")
	case p.alerted(tlsutil.AlertAccessDenied):
		return fail("The ingress does not allow this machine's source address (TLS alert access_denied).").
			withFix("Add the address that the gateway logs as the peer to the route's allow_from.")
	case p.alerted(tlsutil.AlertInternalError) && p.siteEnd:
		return fail("The site end of a tunnel turned the connection away: the tunnel cannot be opened, " +
			"or else the hop is down (TLS alert internal_error).").
			withFix(fixSiteEnd)
	case p.alerted(tlsutil.AlertInternalError):
		return fail("The ingress has no backend for %s: the hop is down, "+
			"or else a connection limit is reached (TLS alert internal_error).", p.target.Host()).
			withFix(fixHopDown)
	case p.alerted(tlsutil.AlertProtocolVersion, tlsutil.AlertHandshakeFailure):
		return fail("The server shares no TLS version or cipher with this node (%v).", p.err).
			withFix("Pass TLS through to the hop, and give both ends the same mintls13, which is true by default since Receptor 1.6.")
	default:
		return fail("The server refused the TLS hello (%v).", p.err).
			withFix("Check that the route leads to the hop's TLS listener, and read the hop's log.")
	}
}

// judgeSilence explains a hello that got no answer. A gateway holds a peer
// while its hop is down, and hangs up on it once a backend has stayed silent.
func (p *probe) judgeSilence() Step {
	waited := formatSeconds(p.took[stageHello].Seconds())
	switch {
	case p.timedOut() && p.meshgate && p.options.Timeout < DefaultTimeout:
		return fail("The gateway was still waiting for the hop after %s: the hop is down, or slow to answer.", waited).
			withFix(fixHopDown)
	case p.timedOut() && p.meshgate:
		return fail("The hop is down: the gateway held the connection for %s while it waited for a backend.", waited).
			withFix(fixHopDown)
	case p.timedOut():
		return fail("The server accepted the connection but stayed silent for %s, which would hang a Receptor peer for good.", waited).
			withFix(fixSilent)
	case p.took[stageHello] >= promptClose && p.meshgate:
		return fail("The backend accepted the connection but stayed silent, and the gateway gave up on it after %s.", waited).
			withFix(fixSilent)
	case p.meshgate:
		return fail("The backend accepted the connection, which then closed with no answer to the TLS hello.").
			withFix("Point the route at the hop's TLS listener, without send_proxy, which Receptor does not understand.")
	case !p.target.SendsSNI():
		return fail("The ingress hung up on the TLS hello: it has no route for a peer that dials by IP and so sends no SNI, " +
			"or else the hop is down.").
			withFix("Dial the mesh by name, or give the ingress a default route to a running hop.")
	default:
		return fail("The ingress hung up on the TLS hello after %s: it has no route for the SNI %s, or the hop is down or silent.",
			waited, p.target.Host()).
			withFix("Check that the hop runs, that the ingress passes exactly this name through to it, " +
				"and that it expects no PROXY header from this machine.")
	}
}

func (p *probe) noRoute(evidence string) Step {
	if !p.target.SendsSNI() {
		return fail("A peer that dials by IP sends no SNI, and the ingress has no route for such peers: %s.", evidence).
			withFix("Dial the mesh by name, or add a route for the address, as in --route %s=HOP.", p.target.Host())
	}
	return fail("The ingress has no route for the SNI %s: %s.", p.target.Host(), evidence).
		withFix("Correct the name in the peer's address, or add a passthrough route for it, as in --route %s=HOP.", p.target.Host())
}

// defaultCertificateOwner names the ingress whose built-in certificate was presented.
func (p *probe) defaultCertificateOwner() string {
	if p.chain == nil {
		return ""
	}
	switch leaf := p.chain[0]; {
	case leaf.Subject.CommonName == "TRAEFIK DEFAULT CERT":
		return "Traefik"
	case leaf.Subject.CommonName == "Kubernetes Ingress Controller Fake Certificate":
		return "ingress-nginx"
	case strings.HasPrefix(leaf.Issuer.CommonName, "ingress-operator@"):
		return "the OpenShift router"
	default:
		return ""
	}
}

// notTLS returns the first bytes of an answer to the hello that was not TLS.
func (p *probe) notTLS() (start []byte, ok bool) {
	record, ok := errors.AsType[tls.RecordHeaderError](p.err)
	return record.RecordHeader[:], ok && p.stopped == stageHello
}

// certificateIsHops reports whether the certificate names a node, and the same
// one that greeted, if any did.
func (p *probe) certificateIsHops() bool {
	return len(p.hopIDs) > 0 && (p.greeting.ForwardingNode == "" || slices.Contains(p.hopIDs, p.greeting.ForwardingNode))
}

func (p *probe) judgePassthrough() Step {
	if start, answered := p.notTLS(); answered {
		return judgePlaintext(start)
	}
	version := tls.VersionName(p.tlsVersion)
	switch terminator := p.terminator(); {
	case terminator != "" && p.options.AllowTermination:
		return skip("TLS is terminated by %s, which --allow-termination accepts.", terminator)
	case terminator != "":
		return fail("TLS is terminated by %s, and not passed through to the hop.", terminator).withFix("%s", p.passthroughFix())
	case p.stopped == stageHandshake && p.certRequest == nil:
		return fail("The TLS handshake broke off after the server's certificate: %v.", p.err).
			withFix("Look for a device on the path that inspects TLS or drops large packets, and read the hop's log.")
	case p.certificateIsHops():
		return pass("%s ends at the Receptor node %s.", version, receptor.QuoteNames(p.hopIDs))
	case p.greeting.ForwardingNode != "" || p.meshgate:
		return pass("%s ends at a relay, or at a hop whose certificate lacks its node ID.", version)
	default:
		return pass("%s ends at a server that asks for a client certificate, as a hop or relay does.", version)
	}
}

// terminator describes what ended TLS in the hop's place, if anything did.
func (p *probe) terminator() string {
	switch owner := p.defaultCertificateOwner(); {
	case owner != "":
		return owner + ", with its default certificate"
	case p.answer.server != "":
		return fmt.Sprintf("the web server %.60q", p.answer.server)
	case strings.Contains(p.answer.explanation, "HTTP request to an HTTPS server"):
		return "a proxy that then sends plain HTTP to the hop's TLS listener"
	case p.certRequest == nil && !p.certificateIsHops() && !p.meshgate:
		return fmt.Sprintf("a server that asks for no client certificate and whose own (%s, signed by %s) lacks the hop's node ID",
			nameOf(p.chain[0].Subject), nameOf(p.chain[0].Issuer))
	case p.droppedAfterHandshake():
		return "a proxy, it seems, which has the hop's certificate but asks for none from this node and then hangs up"
	default:
		return ""
	}
}

// droppedAfterHandshake recognises a terminator that the hop turns away for
// want of the node's certificate. A hop or relay answers every opening handshake.
func (p *probe) droppedAfterHandshake() bool {
	return p.client != nil && p.certRequest == nil && p.stopped == stageWebSocket && !p.timedOut() && len(p.answer.start) == 0
}

func (p *probe) passthroughFix() string {
	switch ingress := strings.ToLower(p.defaultCertificateOwner() + p.answer.server); {
	case p.meshgate:
		return `The gateway sends this name to a web server, probably by its "*" route. ` +
			"Correct the name in the peer's address, or add a route for it."
	case strings.Contains(ingress, "traefik"):
		return "Route this name with an IngressRouteTCP or TCP router that has tls.passthrough: true."
	case strings.Contains(ingress, "openshift"):
		return "Set the Route's spec.tls.termination to passthrough."
	case strings.Contains(ingress, "nginx"):
		return "Turn on TLS passthrough: a stream block with ssl_preread in NGINX, " +
			"or --enable-ssl-passthrough and the ssl-passthrough annotation in ingress-nginx."
	default:
		return "Turn on TLS passthrough for this name at the ingress, and exempt it from any TLS inspection on the way."
	}
}

func judgePlaintext(start []byte) Step {
	switch {
	case isFramedGreeting(start):
		return fail("The backend is a Receptor tcp-listener without TLS, not a WebSocket listener with it.").
			withFix("Route to a ws-listener that has a tls setting, or make the peer a tcp-peer without one.")
	case bytes.HasPrefix(start, []byte(httpPrefix)):
		return fail("The server answered the TLS hello in plain HTTP.").
			withFix("Give the hop's ws-listener a tls setting, or correct the port.")
	default:
		return fail("The server does not speak TLS: its answer began %q.", start).
			withFix("Correct the port in the peer's address or in the route's backend.")
	}
}
