package doctor

import (
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/site"
)

// carrierSteps fails only if no carrier opens, as one is enough for a site.
func carrierSteps(carriers []site.Check) (steps []Step) {
	anyOpens := slices.ContainsFunc(carriers, func(c site.Check) bool { return c.Err == nil })
	for _, c := range carriers {
		title := strings.ToUpper(c.Carrier) + " carrier"
		v := judgeCarrier(c, title)
		if v.Result == Fail && anyOpens {
			v.Result = Skipped
			v = v.withWarning("%s The site has to do without it.", v.Detail)
		}
		steps = append(steps, v.of("tunnel to "+c.Gateway, check{name: "carrier_" + c.Carrier, title: title}, c.Took))
	}
	return steps
}

func judgeCarrier(c site.Check, title string) Step {
	v := fail("The %s does not open: %.300s.", title, carrier.Describe(c.Err))
	switch {
	case c.Err == nil:
		return pass("It opens, and links outlive it.")
	case carrier.IsCertificateError(c.Err):
		return v.withFix("Mend the certificate for that reason; the gateway's log gives its reason for refusing this node's. " +
			"Each needs a CA that the other end trusts, and the tunnel's needs the name in --server-name.")
	case carrier.IsNoTunnel(c.Err):
		return v.withFix("Give the gateway a tunnel block, and have any ingress on the way pass this name through to it.")
	case c.Connected:
		return v.withFix("The port is open, but the handshake got no answer. Have any firewall on the way let this name through " +
			"with the ALPN meshgate-tunnel/2, and see whether the gateway is short of CPU.")
	case c.Carrier == carrier.QUIC:
		return v.withFix("Open this UDP port between here and the gateway, and check the gateway's tunnel.address.")
	default:
		return v.withFix("Open this TCP port between here and the gateway, or give the site's way out as --proxy.")
	}
}
