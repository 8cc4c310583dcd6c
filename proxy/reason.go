package proxy

import "fmt"

// Reason says why a connection ended. Logs, metrics and status share the set.
type Reason string

// The reasons for which a connection ends.
const (
	ReasonPeerClosed     Reason = "peer_closed"
	ReasonBackendClosed  Reason = "backend_closed"
	ReasonPeerReset      Reason = "peer_reset"
	ReasonBackendReset   Reason = "backend_reset"
	ReasonProbe          Reason = "probe"
	ReasonNotTLS         Reason = "not_tls"
	ReasonBadHello       Reason = "bad_hello"
	ReasonHelloTimeout   Reason = "hello_timeout"
	ReasonBadProxyHeader Reason = "bad_proxy_header"
	ReasonNoRoute        Reason = "no_route"
	ReasonDenied         Reason = "denied"
	ReasonOverLimit      Reason = "over_limit"
	ReasonNoBackend      Reason = "no_backend"
	ReasonBackendSilent  Reason = "backend_silent"
	ReasonIdle           Reason = "idle"
	ReasonRouteRemoved   Reason = "route_removed"
	ReasonDisconnected   Reason = "disconnected"
	ReasonShutdown       Reason = "shutdown"
	ReasonBadCertificate Reason = "bad_certificate"
	ReasonNodeMismatch   Reason = "node_mismatch"
	ReasonNodeDenied     Reason = "node_denied"
	ReasonReplaced       Reason = "replaced"
	ReasonProtocolError  Reason = "protocol_error"
	// ReasonDuplicateNode refuses a peer whose node ID a live connection has.
	ReasonDuplicateNode Reason = "duplicate_node"
	// ReasonInternalError is a bug, such as a panic in a [Handler].
	ReasonInternalError Reason = "internal_error"
	// Only a site gives these three.
	ReasonBadRequest     Reason = "bad_request"
	ReasonNoGateway      Reason = "no_gateway"
	ReasonGatewayRefused Reason = "gateway_refused"
)

// Refusal reports whether the reason means that a peer was turned away, as
// opposed to a link that ended.
func (r Reason) Refusal() bool {
	switch r {
	case ReasonNotTLS, ReasonBadHello, ReasonHelloTimeout, ReasonBadProxyHeader,
		ReasonNoRoute, ReasonDenied, ReasonOverLimit, ReasonNoBackend, ReasonBackendSilent,
		ReasonBadCertificate, ReasonNodeMismatch, ReasonNodeDenied, ReasonDuplicateNode, ReasonProtocolError,
		ReasonBadRequest, ReasonNoGateway, ReasonGatewayRefused:
		return true
	default:
		return false
	}
}

// CloseError is the reason for the end of a connection, with its particulars.
type CloseError struct {
	Reason Reason
	// Detail is for the operator. It may quote a peer, so escape it on output.
	Detail string
	// Err is the error behind it, if any. Blame and the log's level go by this, never by Detail.
	Err error
}

func because(reason Reason, format string, args ...any) *CloseError {
	return &CloseError{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Unwrap returns Err.
func (e *CloseError) Unwrap() error { return e.Err }

func (e *CloseError) Error() string {
	if e.Detail == "" {
		return string(e.Reason)
	}
	return string(e.Reason) + ": " + e.Detail
}
