package admin

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/metrics"
)

func noProxy(netip.Addr) bool { return false }

func serve(t *testing.T, metrics http.Handler, page *Page, maySendProxy func(netip.Addr) bool) (*WebServer, string) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := ServeWeb(listener, metrics, page, maySendProxy, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { server.Shutdown(context.Background()) })
	return server, listener.Addr().String()
}

// ask sends each part on its own, and returns the first line of the answer.
func ask(address string, parts ...string) string {
	conn := must.Get(net.Dial("tcp", address))
	defer conn.Close()
	for _, part := range parts {
		_, _ = io.WriteString(conn, part)
		time.Sleep(time.Millisecond)
	}
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return line
}

func TestProbesMayStartWithAPROXYHeader(t *testing.T) {
	t.Parallel()
	var trusted atomic.Bool
	_, address := serve(t, metrics.NewExporter(metrics.Options{}), nil, func(source netip.Addr) bool {
		return trusted.Load() && source == netip.MustParseAddr("127.0.0.1")
	})
	from := &net.TCPAddr{IP: net.IPv4(203, 0, 113, 7), Port: 4000}
	padded := proxyproto.HeaderProxyFromAddrs(2, from, from)
	_ = padded.SetTLVs([]proxyproto.TLV{{Type: proxyproto.PP2_TYPE_NOOP, Value: make([]byte, 3000)}})
	headers := []string{
		"PROXY TCP4 203.0.113.7 10.0.0.1 4000 443\r\n", "PROXY UNKNOWN\r\n", string(proxyproto.SIGV2) + "\x20\x00\x00\x00",
		string(must.Get(proxyproto.HeaderProxyFromAddrs(2, from, from).Format())), string(must.Get(padded.Format())),
	}
	const request = "GET /readyz HTTP/1.1\r\nHost: gateway\r\n\r\n"
	for _, trust := range []bool{true, false} {
		trusted.Store(trust)
		if got := ask(address, request); !strings.Contains(got, "200 OK") {
			t.Errorf("trusted %t, no header: got %q", trust, got)
		}
		for _, header := range headers {
			ways := [][]string{{header + request}, {header, request}, {header[:3], header[3:13], header[13:], request}}
			for _, parts := range ways {
				if got := ask(address, parts...); strings.Contains(got, "200 OK") != trust {
					t.Errorf("trusted %t, %.40q: got %q", trust, header, got)
				}
			}
		}
	}
	trusted.Store(true)
	for _, header := range []string{"PROXY " + strings.Repeat("x", 200) + "\r\n", headers[0] + headers[0], string(proxyproto.SIGV2) + "\x20\x00\xff\xff"} {
		if got := ask(address, header+request); got != "" && !strings.Contains(got, "400") {
			t.Errorf("%.40q: got %q", header, got)
		}
	}
}

func TestProbesDoNotWaitForScrapes(t *testing.T) {
	t.Parallel()
	stuck := make(chan struct{})
	defer close(stuck)
	gateway := sampleGateway()
	gateway.mu.Lock()
	defer gateway.mu.Unlock()
	_, address := serve(t, metrics.NewExporter(metrics.Options{
		CertificateExpiries: func() map[string]time.Time { <-stuck; return nil },
	}), NewPage(gateway, ""), noProxy)
	for i := range 2 * maxClients {
		conn := must.Get(net.Dial("tcp", address))
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET "+[]string{"/metrics", "/"}[i%2]+" HTTP/1.1\r\nHost: gateway\r\n\r\n")
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if got := fetch(t, http.MethodGet, address+path).code; got != http.StatusOK {
			t.Errorf("%s: got %d", path, got)
		}
	}
}

func TestClientsFitALowLimitOnDescriptors(t *testing.T) {
	for descriptors, want := range map[int]int{64: 8, 1024: 32, 1 << 20: 64} {
		if got := clientLimit(descriptors); got != want {
			t.Errorf("%d descriptors: got %d clients", descriptors, got)
		}
	}
}
