package status

import "github.com/meshgate/meshgate/proxy"

// fixes says what to do about each reason that is a refusal.
var fixes = map[proxy.Reason]string{
	proxy.ReasonNotTLS:         "Dial with wss://, not ws://. If a load balancer sends PROXY headers, list it in accept_proxy_from.",
	proxy.ReasonBadHello:       "The ClientHello was malformed or over 64 KiB. If this is a real peer, look for a device on the path that rewrites TLS.",
	proxy.ReasonHelloTimeout:   "The client connected and then stalled. If this is a real peer, check the path's MTU, or raise timeouts.hello.",
	proxy.ReasonBadProxyHeader: "Make accept_proxy_from list exactly the load balancers that send PROXY headers, and turn PROXY protocol on in each.",
	proxy.ReasonNoRoute:        "Add a route for this name, or correct the peer's address. A peer that dials an IP sends no SNI and needs an IP or * route.",
	proxy.ReasonDenied:         "Add the peer's address to the route's allow_from. Behind a load balancer, set accept_proxy_from so that the true address is seen.",
	proxy.ReasonOverLimit:      "Raise the setting under limits that was reached, or the descriptor limit. A whole site may share one source address. A tunnel's limits are fixed, and go by its certificate's name.",
	proxy.ReasonNoBackend:      "Start the hop, or correct the route's backend address and port. On a relay, check backend_ca and backend_server_name too.",
	proxy.ReasonBackendSilent:  "The backend accepts and never answers. Check that the port is the hop's listener, and that the hop is not hung.",
	proxy.ReasonBadCertificate: "Give the peer an unexpired certificate from the client_ca of the relay or the tunnel, and make sure that it trusts the gateway's certificate.",
	proxy.ReasonNodeMismatch:   "Set the node's ID to the one in its certificate, or issue a certificate for the ID that it uses.",
	proxy.ReasonNodeDenied:     "If the node belongs in the mesh, add it to allow_nodes or take it out of deny_nodes.",
	proxy.ReasonDuplicateNode:  "Two machines have this node ID, as after cloning one. Give the newer one an ID and a certificate of its own.",
	proxy.ReasonProtocolError:  "Use a Receptor ws-peer, and make backend_protocol match the hop's listener.",
}
