package doctor

import (
	"bytes"
	"errors"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/meshgate/meshgate/internal/tunnel/site"
)

func (p *probe) judgeDNS() Step {
	host, isName := p.dialHost()
	switch dnsErr, isDNS := errors.AsType[*net.DNSError](p.err); {
	case p.stopped == stageDNS && isDNS && dnsErr.IsNotFound:
		return fail("The name %s does not exist in DNS.", host).
			withFix("Correct the name, or add a DNS record or hosts entry that points it at the ingress.")
	case p.stopped == stageDNS:
		return fail("The DNS look-up of %s failed: %v.", host, p.err).
			withFix("Check this machine's resolver, or try the rest of the path with --address.")
	case p.proxyErr != nil:
		return skip("A proxy would resolve the name.")
	case p.proxy != nil:
		return skip("The proxy %s resolves the name.", p.proxy.Host)
	case !isName:
		return skip("%s is an address and needs no look-up.", host)
	}
	var addresses []string
	for _, address := range p.addresses {
		addresses = append(addresses, address.Unmap().String())
	}
	return pass("%s is %.300s.", host, strings.Join(addresses, ", "))
}

func (p *probe) judgeTCP() Step {
	address := p.dialAddress()
	switch {
	case p.proxy != nil, p.proxyErr != nil:
		return p.judgeProxy()
	case p.stopped != stageTCP:
		return pass("Connected to %s.", p.conn.RemoteAddr())
	case errors.Is(p.err, syscall.ECONNREFUSED):
		return fail("The connection to %s was refused: the port is closed.", address).
			withFix("Start the ingress, or correct the port in the peer's address.")
	case p.timedOut():
		return fail("%s did not answer a TCP connection within %v: packets are dropped on the way.", address, p.options.Timeout).
			withFix("Open this port in the firewalls and security groups between here and the ingress.")
	default:
		return fail("%s cannot be reached: %v.", address, p.err).
			withFix("Check the address, and this machine's routes and firewall.")
	}
}

func (p *probe) judgeProxy() Step {
	address, variable := p.dialAddress(), strings.ToUpper(p.httpScheme())+"_PROXY"
	var a answer
	if r, refused := errors.AsType[*site.ProxyRefusal](p.err); refused {
		a = answer{status: r.Status, explanation: explanation(r.ContentType, bytes.NewReader(r.Body))}
	}
	refusal := "HTTP " + statusText(a.status) + a.saying()
	switch {
	case p.proxyErr != nil:
		return fail("%s is not a proxy's URL.", variable).withFix("Correct it: %v.", p.proxyErr)
	case p.stopped != stageTCP:
		return pass("Connected to %s through the proxy %s, from %s.", address, p.proxy.Host, variable)
	case errors.Is(p.err, errProxyScheme):
		return fail("%s names a %.20s:// proxy, which Receptor cannot use: it logs \"proxy: unknown scheme\".", variable, p.proxy.Scheme).
			withFix("Set %s to an http:// or socks5:// proxy. The link inside it has its own TLS.", variable)
	case a.status == http.StatusProxyAuthRequired:
		return fail("The proxy %s wants a valid user and password (%v).", p.proxy.Host, refusal).
			withFix("Set %s to http://USER:PASSWORD@%s.", variable, p.proxy.Host)
	case strings.HasPrefix(a.explanation, siteEndPrefix):
		return fail("The site end of a tunnel, at %s, turned the connection away (%v).", p.proxy.Host, refusal).withFix(fixSiteEnd)
	case a.status != 0:
		return fail("The proxy %s would not connect to %s (%v).", p.proxy.Host, address, refusal).
			withFix("Allow CONNECT to that address on the proxy and check that it can reach it, or list the host in NO_PROXY.")
	default:
		return fail("The proxy gave no connection to %s (%.300v).", address, p.err).
			withFix("Correct %s, or list the host in NO_PROXY.", variable)
	}
}
