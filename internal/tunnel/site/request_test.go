package site

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const connectRequest = "CONNECT mesh.test:443 HTTP/1.1\r\nHost: mesh.test:443\r\n\r\n"

var requestCases = map[string]struct {
	input, target string
	err           error
}{
	"raw TLS":        {input: hello},
	"CONNECT":        {input: connectRequest + hello, target: "mesh.test:443"},
	"bare LF":        {input: "CONNECT [::1]:443 HTTP/1.0\n\n" + hello, target: "[::1]:443"},
	"nothing":        {err: io.EOF},
	"web request":    {input: "GET http://web.test/ HTTP/1.1\r\nHost: web.test\r\n\r\n", err: errNotConnect},
	"no port":        {input: "CONNECT mesh.test HTTP/1.1\r\n\r\n", err: errBadTarget},
	"port too large": {input: "CONNECT mesh.test:70000 HTTP/1.1\r\n\r\n", err: errBadTarget},
	"path":           {input: "CONNECT /a:1 HTTP/1.1\r\n\r\n", err: errBadTarget},
	"escape":         {input: "CONNECT \x1b[2J:1 HTTP/1.1\r\n\r\n", err: errBadTarget},
	"cut short":      {input: "CONNECT mesh.test:443 HTTP/1.1\r\nHost", err: errNotTLS},
	"SOCKS":          {input: "\x05\x01\x00", err: errNotTLS},
	"PROXY header":   {input: "PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n" + hello, err: errNotTLS},
	"endless header": {input: "CONNECT mesh.test:443 HTTP/1.1\r\nX: " + strings.Repeat("a", maxRequestHead), err: errLongHead},
}

// readWhole returns the target, and every byte that the gateway would get.
func readWhole(input io.Reader) (target string, rest []byte, err error) {
	asked, err := readRequest(input)
	if err != nil {
		return "", nil, err
	}
	rest, err = io.ReadAll(io.MultiReader(bytes.NewReader(asked.early), input))
	return asked.target, rest, err
}

func TestReadRequest(t *testing.T) {
	for name, c := range requestCases {
		for _, input := range []io.Reader{strings.NewReader(c.input), iotest.OneByteReader(strings.NewReader(c.input))} {
			target, rest, err := readWhole(input)
			if !errors.Is(err, c.err) || target != c.target || err == nil && string(rest) != hello {
				t.Errorf("%s: got %q then %q, %v", name, target, rest, err)
			}
		}
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, c := range requestCases {
		if len(c.input) < maxRequestHead { // Minimizing that one would take the whole run.
			f.Add([]byte(c.input))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		target, rest, err := readWhole(bytes.NewReader(input))
		slowTarget, slowRest, slowErr := readWhole(iotest.OneByteReader(bytes.NewReader(input)))
		if target != slowTarget || !bytes.Equal(rest, slowRest) || (err == nil) != (slowErr == nil) {
			t.Fatalf("at once: %q, %v; a byte at a time: %q, %v", target, err, slowTarget, slowErr)
		}
		if err != nil {
			if len(input) > 0 && !errors.As(err, new(*requestError)) {
				t.Fatalf("there is no answer for %v", err)
			}
			return
		}
		head, intact := bytes.CutSuffix(input, rest)
		switch {
		case !intact || len(head) > maxRequestHead:
			t.Fatalf("%d bytes were taken, and %q is left", len(head), rest)
		case target == "" && (len(head) > 0 || rest[0] != recordHandshake):
			t.Fatal("taken for raw TLS")
		case target != "" && (!bytes.HasPrefix(head, []byte("CONNECT "+target+" ")) || !bytes.HasSuffix(head, []byte("\n"))):
			t.Fatalf("%q taken for a CONNECT to %q", head, target)
		}
	})
}

func TestConnectLeadsOnlyToTheGateway(t *testing.T) {
	eachTransport(t, func(t *testing.T, site *testSite) {
		// With the hello behind the request, and after the answer.
		for _, early := range []string{hello, ""} {
			peer := site.dial(connectRequest + early)
			expect(t, peer, connectEstablished)
			say(t, peer, hello[len(early):])
			far := site.rig.accept()
			expect(t, far, hello)
			must.Succeed(t, exchange(peer, far, 1000))
		}

		peer := site.dial(connectRequest + "PROXY TCP4 10.0.0.1 10.0.0.2 1 2\r\n")
		expect(t, peer, connectEstablished+"HTTP/1.1 400 ")
		expectEnd(t, site.rig.accept(), "", nil)
	})
}

func TestAWebRequestIsToldWhatThePortIsFor(t *testing.T) {
	peer := newRig(t).startSite(carrier.QUIC).dial(requestCases["web request"].input)
	response, err := http.ReadResponse(bufio.NewReader(peer), nil)
	must.Succeed(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusMethodNotAllowed {
		t.Error(response.Status)
	}
	expectEnd(t, response.Body, "meshgate connect: "+errNotConnect.text+"\n", nil)
}

func TestParseGateway(t *testing.T) {
	for input, want := range map[string]struct {
		host string
		port uint16
	}{
		"Gateway.test:8443": {"gateway.test", 8443}, "gateway.test": {"gateway.test", 443},
		"[::1]:1": {"::1", 1}, "::1": {"::1", 443}, "[::1]": {"::1", 443},
		":443": {}, "gateway.test:0": {}, "gateway.test:": {}, "https://gateway.test:443": {},
	} {
		if host, port, err := parseGateway(input); host != want.host || port != want.port || (err == nil) != (port != 0) {
			t.Errorf("%q: got %q, %d, %v", input, host, port, err)
		}
	}
}
