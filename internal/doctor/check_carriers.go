package doctor

import (
	"slices"
	"strings"
	"time"
)

// Carrier is the outcome of opening one of the tunnel's carriers. It has the
// fields of the site's own check, whose package this one cannot import.
type Carrier struct {
	Gateway, Carrier         string
	Took                     time.Duration
	Fault                    string
	BadCertificate, NoTunnel bool
	Connected                bool
}

// carrierSteps fails only if no carrier opens, as one is enough for a site.
func carrierSteps(carriers []Carrier) (steps []Step) {
	anyOpens := slices.ContainsFunc(carriers, func(c Carrier) bool { return c.Fault == "" })
	for _, c := range carriers {
		title := strings.ToUpper(c.Carrier) + " carrier"
		v := c.judge(title)
		if v.result == Fail && anyOpens {
			v.result = Skipped
			v = v.withWarning("%s The site has to do without it.", v.detail)
		}
		steps = append(steps, v.step("tunnel to "+c.Gateway, check{name: "carrier_" + c.Carrier, title: title}, c.Took))
	}
	return steps
}

func (c Carrier) judge(title string) verdict {
	v := fail("The %s does not open: %.300s.", title, c.Fault)
	switch {
	case c.Fault == "":
		return pass("It opens, and links outlive it.")
	case c.BadCertificate:
		return v.withFix("Sign the node's and the tunnel's certificates with the CA that the other end trusts, and give the name in the tunnel's as --server-name.")
	case c.NoTunnel:
		return v.withFix("Give the gateway a tunnel block, and have any ingress on the way pass this name through to it.")
	case c.Connected:
		return v.withFix("The port is open, but the handshake got no answer. Have any firewall on the way let this name through " +
			"with the ALPN meshgate-tunnel/2, and see whether the gateway is short of CPU.")
	case c.Carrier == "quic":
		return v.withFix("Open this UDP port between here and the gateway, and check the gateway's tunnel.address.")
	default:
		return v.withFix("Open this TCP port between here and the gateway, or give the site's way out as --proxy.")
	}
}
