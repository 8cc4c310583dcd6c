package relay

import (
	"bufio"
	"bytes"
	"crypto/fips140"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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

func badRequest(status int, detail string) error {
	return &rejection{status, proxy.CloseError{Reason: proxy.ReasonProtocolError, Detail: detail}}
}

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

// readUpgrade reads a request that RFC 6455, section 4.2.1, allows.
func readUpgrade(peer *side) (*http.Request, error) {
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
		return nil, badRequest(http.StatusBadRequest, clip(err.Error()))
	}
	key, err := base64.StdEncoding.DecodeString(request.Header.Get(keyHeader))
	switch {
	case request.Method != http.MethodGet:
		return nil, badRequest(http.StatusMethodNotAllowed, "a WebSocket upgrade must be a GET")
	case !upgrades(request.Header):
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
		why := proxy.CloseError{Reason: proxy.ReasonNoBackend, Detail: "a route's backend leads back to this gateway"}
		return nil, &rejection{http.StatusLoopDetected, why}
	}
	return request, nil
}

func upgrades(header http.Header) bool {
	return httpguts.HeaderValuesContainsToken(header["Connection"], "upgrade") &&
		httpguts.HeaderValuesContainsToken(header["Upgrade"], "websocket")
}

// checkAuthority refuses a request that was meant for another site, or made by one.
func checkAuthority(request *http.Request, sni string, plaintext bool) error {
	host := hostOf(request.Host)
	if !plaintext && sni != "" && host != hostOf(sni) {
		return &rejection{http.StatusMisdirectedRequest, proxy.CloseError{
			Reason: proxy.ReasonNoRoute, Detail: fmt.Sprintf("the Host %q differs from the SNI", clip(request.Host)),
		}}
	}
	// The hop sees the relay's Origin, so keeping web pages out falls to the relay.
	// Other clients can send any Origin, and a load balancer may have changed Host.
	if origin := request.Header.Get("Origin"); origin != "" && strings.HasPrefix(request.UserAgent(), "Mozilla/") {
		if page, err := url.Parse(origin); err != nil || hostOf(page.Host) != host {
			return &rejection{http.StatusForbidden, proxy.CloseError{
				Reason: proxy.ReasonDenied, Detail: fmt.Sprintf("a browser page from %q", clip(origin)),
			}}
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
