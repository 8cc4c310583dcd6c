package proxy

import (
	"bytes"
	"fmt"
	"net/http"

	"github.com/meshgate/meshgate/tlsutil"
)

// refusals says what a refused peer is told, so that its own log names the cause.
var refusals = map[Reason]struct {
	alert  tlsutil.Alert
	status int
	text   string
}{
	ReasonBadHello:     {tlsutil.AlertDecodeError, http.StatusBadRequest, "the request is malformed"},
	ReasonNoRoute:      {tlsutil.AlertUnrecognizedName, http.StatusNotFound, "there is no route for this host"},
	ReasonRouteRemoved: {tlsutil.AlertUnrecognizedName, http.StatusNotFound, "there is no route for this host"},
	ReasonDenied:       {tlsutil.AlertAccessDenied, http.StatusForbidden, "access is denied"},
	ReasonOverLimit:    {tlsutil.AlertInternalError, http.StatusServiceUnavailable, "the gateway is over a connection limit"},
	ReasonNoBackend:    {tlsutil.AlertInternalError, http.StatusServiceUnavailable, "no backend is up"},
}

func refusalFor(reason Reason, plaintext bool) []byte {
	refusal, ok := refusals[reason]
	switch {
	case !ok:
		return nil
	case plaintext:
		return httpResponse(refusal.status, refusal.text)
	default:
		return refusal.alert.Record()
	}
}

// HTTPError returns a whole response whose body is one line of text. Each header is a line without its end.
func HTTPError(status int, text string, headers ...string) []byte {
	response := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", status, http.StatusText(status))
	for _, header := range headers {
		response = append(response, header+"\r\n"...)
	}
	response = append(response, "Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n"...)
	return fmt.Appendf(response, "Content-Length: %d\r\nConnection: close\r\n\r\n%s\n", len(text)+1, text)
}

func httpResponse(status int, text string) []byte { return HTTPError(status, "meshgate: "+text) }

// refuseForeign ends a connection to a TLS listener that began with something
// else, once enough has come to say what.
func (c *connection) refuseForeign(data []byte) {
	header := startsProxyHeader(data)
	method := startsWithAny(data, "GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "CONNECT ", "TRACE ", "PRI ")
	switch {
	case header == yes:
		c.close(errUntrustedProxyHeader)
	case method == yes:
		hint := httpResponse(http.StatusBadRequest, "this port speaks TLS; use wss:// or https://, not ws:// or http://")
		c.closeWith(hint, because(ReasonNotTLS, "the peer sent plain HTTP to a TLS listener"))
	case header == no && method == no:
		c.close(because(ReasonNotTLS, "the peer's first bytes are not a TLS handshake"))
	}
}

// guess is an answer about bytes that are still arriving.
type guess uint8

const (
	no guess = iota
	tooEarly
	yes
)

func startsWithAny(data []byte, prefixes ...string) guess {
	best := no
	for _, prefix := range prefixes {
		if bytes.HasPrefix(data, []byte(prefix)) {
			return yes
		}
		if bytes.HasPrefix([]byte(prefix), data) {
			best = tooEarly
		}
	}
	return best
}
