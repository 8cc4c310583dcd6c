package relay

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/meshgate/meshgate/proxy"
)

// A peer's headers of these names and prefixes stay at the relay: they concern
// one leg only, or say who the client is, which the hop must not take on its word.
var (
	withheldHeaders = []string{
		"connection", "upgrade", "keep-alive", "te", "trailer", "transfer-encoding", "content-length", "expect",
		"host", "origin", "forwarded", "x-real-ip", "x-client-ip", "true-client-ip", "client-cert", "client-cert-chain",
	}
	withheldPrefixes = []string{"sec-websocket-", "proxy-", "x-forwarded-"}
)

// loopHeader is that of RFC 8586. Each relay adds its process's mark, and so knows a request that has come back.
const loopHeader = "Cdn-Loop"

var loopMark = "meshgate-" + rand.Text()

func withheld(name string) bool {
	// Some servers read an underscore as a hyphen.
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	return slices.Contains(withheldHeaders, name) ||
		slices.ContainsFunc(withheldPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// forwardUpgrade asks the hop, known as origin, for the upgrade that the peer asked for.
func forwardUpgrade(hop *side, origin url.URL, request *http.Request, peer netip.Addr) error {
	var nonce [keySize]byte
	rand.Read(nonce[:])
	key := base64.StdEncoding.EncodeToString(nonce[:])
	header := http.Header{
		"Upgrade": {"websocket"}, "Connection": {"Upgrade"}, keyHeader: {key}, versionHeader: {version},
		"Origin": {origin.String()}, "X-Forwarded-For": {peer.WithZone("").String()},
	}
	for name, values := range request.Header {
		if !withheld(name) && !httpguts.HeaderValuesContainsToken(request.Header["Connection"], name) {
			header[name] = values
		}
	}
	header[loopHeader] = append(slices.Clip(header[loopHeader]), loopMark)
	var head bytes.Buffer
	fmt.Fprintf(&head, "GET %s HTTP/1.1\r\nHost: %s\r\n", request.URL.RequestURI(), origin.Host)
	_ = header.Write(&head) // A bytes.Buffer takes everything.
	head.WriteString("\r\n")
	if err := hop.send(head.Bytes()); err != nil {
		return err
	}
	return readAcceptance(hop, key)
}

func readAcceptance(hop *side, key string) error {
	head, err := readHead(hop)
	if errors.Is(err, errNotHTTP) {
		return errors.New("its answer is not HTTP; for a tcp-listener, set backend_protocol to tcp or tls")
	}
	if err != nil {
		return err
	}
	response, err := http.ReadResponse(head, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status, header := response.StatusCode, response.Header; {
	case status > http.StatusBadRequest && status < http.StatusInternalServerError:
		const advice = "check the path in the peer's address, and its extra header"
		return badRequest(status, fmt.Sprintf("the backend answered the upgrade with %d; %s", status, advice))
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return badRequest(http.StatusBadGateway, "the backend redirected the upgrade; check the path in the peer's address")
	case status == http.StatusLoopDetected:
		return proxy.ErrLoop
	case status != http.StatusSwitchingProtocols:
		return fmt.Errorf("it answered the WebSocket upgrade with %q", response.Status)
	case !upgrades(header) || header.Get("Sec-WebSocket-Accept") != acceptKey(key):
		return errors.New("its answer to the WebSocket upgrade is malformed")
	case header.Get("Sec-WebSocket-Extensions") != "" || header.Get("Sec-WebSocket-Protocol") != "":
		return errors.New("it chose a WebSocket extension or subprotocol that was not offered")
	}
	return nil
}
