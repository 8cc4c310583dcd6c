package relay

import (
	"bufio"
	"bytes"
	"crypto/fips140"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/meshgate/meshgate/proxy"
)

const (
	// maxHead bounds an HTTP head. Receptor's is some 200 bytes and its extra header.
	maxHead = 16 << 10
	keySize = 16
	// acceptGUID is from RFC 6455, section 1.3.
	acceptGUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

	keyHeader     = "Sec-WebSocket-Key"
	versionHeader = "Sec-WebSocket-Version"
	version       = "13"
)

var (
	errHeadTooLarge = fmt.Errorf("HTTP headers larger than %d bytes", maxHead)
	errNotHTTP      = errors.New("not HTTP")
)

// rejection is a refusal that the peer gets as an HTTP error.
type rejection struct {
	status int
	proxy.CloseError
}

func reject(status int, reason proxy.Reason, detail string) error {
	return &rejection{status, proxy.CloseError{Reason: reason, Detail: detail}}
}

func badRequest(status int, why string) error { return reject(status, proxy.ReasonProtocolError, why) }

// readHead reads up to the empty line of an HTTP head, and leaves the rest to
// the side. It gives up at once on what is plainly something else.
func readHead(s *side) (*bufio.Reader, error) {
	var head []byte
	for scanned := 0; ; {
		piece, err := s.next()
		if err != nil {
			return nil, err
		}
		head = append(head, piece...)
		for ; scanned < len(head); scanned++ {
			switch b := head[scanned]; {
			case scanned >= maxHead:
				return nil, errHeadTooLarge
			case b < ' ' && b != '\r' && b != '\n' && b != '\t':
				return nil, errNotHTTP
			case b == '\n' && bytes.HasSuffix(bytes.TrimSuffix(head[:scanned], []byte("\r")), []byte("\n")):
				s.early = bytes.Clone(head[scanned+1:])
				return bufio.NewReaderSize(bytes.NewReader(head[:scanned+1]), scanned+1), nil
			}
		}
	}
}

// readRequest reads a request that RFC 6455, section 4.2.1, allows.
func readRequest(peer *side) (*http.Request, error) {
	head, err := readHead(peer)
	switch {
	case errors.Is(err, errHeadTooLarge):
		return nil, badRequest(http.StatusRequestHeaderFieldsTooLarge, err.Error())
	case errors.Is(err, errNotHTTP):
		return nil, badRequest(http.StatusBadRequest, "not HTTP: a relay route takes a ws-peer, not a tcp-peer")
	case err != nil:
		return nil, peerRole.lost(err)
	}
	request, err := http.ReadRequest(head)
	if err != nil {
		return nil, badRequest(http.StatusBadRequest, fmt.Sprintf("%.200v", err))
	}
	key, err := base64.StdEncoding.DecodeString(request.Header.Get(keyHeader))
	switch {
	case request.Method != http.MethodGet:
		return nil, badRequest(http.StatusMethodNotAllowed, "a WebSocket upgrade must be a GET")
	case !namesWebSocket(request.Header):
		return nil, badRequest(http.StatusBadRequest, "not a WebSocket upgrade: this address is for Receptor's ws-peer")
	case request.Header.Get(versionHeader) != version:
		return nil, badRequest(http.StatusUpgradeRequired, "the WebSocket version must be "+version)
	case err != nil || len(key) != keySize:
		return nil, badRequest(http.StatusBadRequest, "missing or malformed "+keyHeader)
	case request.ProtoMajor != 1 || request.ProtoMinor < 1 || request.Host == "" || !strings.HasPrefix(request.URL.RequestURI(), "/"):
		return nil, badRequest(http.StatusBadRequest, "a WebSocket upgrade needs HTTP/1.1, a Host and a path")
	case request.ContentLength != 0:
		return nil, badRequest(http.StatusBadRequest, "a WebSocket upgrade cannot have a body")
	case httpguts.HeaderValuesContainsToken(request.Header[loopHeader], loopMark):
		return nil, reject(http.StatusLoopDetected, proxy.ReasonNoBackend, "a route's backend leads back to this gateway")
	}
	return request, nil
}

func namesWebSocket(header http.Header) bool {
	return httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") &&
		httpguts.HeaderValuesContainsToken(header["Upgrade"], "websocket")
}

// checkAuthority refuses a request that was meant for another site, or made by one.
func checkAuthority(request *http.Request, sni string, plaintext bool) error {
	host := hostOf(request.Host)
	if !plaintext && sni != "" && host != hostOf(sni) {
		return reject(http.StatusMisdirectedRequest, proxy.ReasonNoRoute, fmt.Sprintf("the Host %.200q differs from the SNI", request.Host))
	}
	// The hop sees the relay's Origin, so keeping web pages out falls to the relay.
	// Other clients can send any Origin, and a load balancer may have changed Host.
	if origin := request.Header.Get("Origin"); origin != "" && strings.HasPrefix(request.UserAgent(), "Mozilla/") {
		if page, err := url.Parse(origin); err != nil || hostOf(page.Host) != host {
			return reject(http.StatusForbidden, proxy.ReasonDenied, fmt.Sprintf("a browser page from %.200q", origin))
		}
	}
	return nil
}

// hostOf returns the canonical host of host[:port].
func hostOf(authority string) string {
	host := (&url.URL{Host: authority}).Hostname()
	if canonical, err := proxy.ParseHost(host); err == nil {
		return canonical
	}
	return strings.ToLower(host)
}

func acceptKey(key string) string {
	var sum [sha1.Size]byte
	// The protocol fixes this hash, which protects nothing, so it is outside FIPS 140.
	fips140.WithoutEnforcement(func() { sum = sha1.Sum([]byte(key + acceptGUID)) })
	return base64.StdEncoding.EncodeToString(sum[:])
}

// acceptance agrees to no subprotocol and no extension, like a hop. The doctor checks its clock by the date.
func acceptance(request *http.Request) []byte {
	return fmt.Appendf(nil, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Accept: %s\r\nDate: %s\r\n\r\n", acceptKey(request.Header.Get(keyHeader)), time.Now().UTC().Format(http.TimeFormat))
}

func errorResponse(status int, text string) []byte {
	return proxy.HTTPError(status, text, "Allow: GET", versionHeader+": "+version)
}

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

// forwardRequest asks the hop, known as origin, for the WebSocket that the peer asked for.
func forwardRequest(hop *side, origin url.URL, request *http.Request, peer netip.Addr) error {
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
	case !namesWebSocket(header) || header.Get("Sec-WebSocket-Accept") != acceptKey(key):
		return errors.New("its answer to the WebSocket upgrade is malformed")
	case header.Get("Sec-WebSocket-Extensions") != "" || header.Get("Sec-WebSocket-Protocol") != "":
		return errors.New("it chose a WebSocket extension or subprotocol that was not offered")
	}
	return nil
}
