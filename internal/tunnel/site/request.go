package site

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// maxRequestHead bounds a CONNECT request with its headers.
const maxRequestHead = 16 << 10

// requestTimeout bounds a CONNECT, and the wait for the first byte of TLS.
const requestTimeout = 10 * time.Second

// recordHandshake is the first byte of TLS.
const recordHandshake = 22

const connectEstablished = "HTTP/1.1 200 Connection established\r\n\r\n"

// request is how a local peer began.
type request struct {
	// target is what a CONNECT named, and empty for raw TLS. It is only ever
	// logged: the gateway routes by the ClientHello that follows.
	target string
	// early holds the peer's own bytes that have been read already.
	early []byte
}

// requestError is a beginning that is neither TLS nor a CONNECT.
type requestError struct {
	status int
	text   string
}

func (e *requestError) Error() string { return e.text }

var (
	errNotTLS     = &requestError{http.StatusBadRequest, "this port takes TLS, or an HTTP CONNECT followed by TLS"}
	errNotConnect = &requestError{http.StatusMethodNotAllowed, "this is a tunnel to a Receptor mesh, and takes only TLS or CONNECT"}
	errBadTarget  = &requestError{http.StatusBadRequest, "CONNECT needs a target of the form host:port"}
	errLongHead   = &requestError{http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the request is longer than %d bytes", maxRequestHead)}
)

// readRequest reads until it knows raw TLS from a CONNECT, and then the whole
// of a CONNECT. It returns io.EOF for a peer that sent nothing.
func readRequest(peer io.Reader) (request, error) {
	limited := &io.LimitedReader{R: peer, N: maxRequestHead}
	reader := bufio.NewReader(limited)
	first, err := reader.Peek(1)
	if err != nil {
		return request{}, err
	}
	var target string
	if first[0] != recordHandshake {
		if first[0] < 'A' || first[0] > 'Z' {
			return request{}, errNotTLS
		}
		if target, err = readConnect(reader); err != nil {
			if limited.N == 0 {
				return request{}, errLongHead
			}
			return request{}, err
		}
	}
	early, _ := reader.Peek(reader.Buffered()) // What is buffered is there.
	return request{target: target, early: early}, nil
}

func readConnect(reader *bufio.Reader) (target string, err error) {
	head, err := http.ReadRequest(reader)
	if _, isNetwork := errors.AsType[*net.OpError](err); isNetwork {
		return "", err
	}
	if _, isTarget := errors.AsType[*url.Error](err); isTarget {
		return "", errBadTarget
	}
	if err != nil {
		return "", errNotTLS
	}
	if head.Method != http.MethodConnect {
		return "", errNotConnect
	}
	host, port, err := net.SplitHostPort(head.RequestURI)
	_, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || host == "" || strings.ContainsAny(host, "/@") {
		return "", errBadTarget
	}
	return head.RequestURI, nil
}

// establish answers a CONNECT and returns the first bytes after it. They must
// begin TLS, so that no one can send a PROXY header in the site's name.
func establish(peer net.Conn, early []byte) ([]byte, error) {
	_ = peer.SetDeadline(time.Now().Add(requestTimeout))
	if _, err := io.WriteString(peer, connectEstablished); err != nil {
		return nil, err
	}
	if len(early) == 0 {
		early = make([]byte, 2<<10)
		n, err := peer.Read(early)
		if err != nil {
			return nil, err
		}
		early = early[:n]
	}
	if early[0] != recordHandshake {
		return nil, errNotTLS
	}
	return early, nil
}

func httpRefusal(status int, text string) []byte {
	return proxy.HTTPError(status, "meshgate connect: "+text, "Allow: CONNECT")
}
