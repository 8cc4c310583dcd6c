package admin

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/metrics"
)

func serve(t *testing.T, options WebOptions) (*WebServer, string) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	server := ServeWeb(listener, options)
	t.Cleanup(func() { _ = server.Shutdown(context.Background()) })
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
	_, address := serve(t, WebOptions{
		Metrics:      metrics.NewExporter(metrics.Options{}),
		MaySendProxy: func(source netip.Addr) bool { return trusted.Load() && source == netip.MustParseAddr("127.0.0.1") },
	})
	from := &net.TCPAddr{IP: net.IPv4(203, 0, 113, 7), Port: 4000}
	padded := proxyproto.HeaderProxyFromAddrs(2, from, from)
	_ = padded.SetTLVs([]proxyproto.TLV{{Type: proxyproto.PP2_TYPE_NOOP, Value: make([]byte, 3000)}})
	headers := []string{
		"PROXY TCP4 203.0.113.7 10.0.0.1 4000 443\r\n", "PROXY UNKNOWN\r\n", v2Signature + "\x20\x00\x00\x00",
		string(must.Get(proxyproto.HeaderProxyFromAddrs(2, from, from).Format())), string(must.Get(padded.Format())),
	}
	const request = "GET /readyz HTTP/1.1\r\nHost: gateway\r\n\r\n"
	for _, trust := range []bool{true, false} {
		trusted.Store(trust)
		if got := ask(address, request); !strings.Contains(got, "200 OK") {
			t.Errorf("trusted %t, no header: got %q", trust, got)
		}
		for _, header := range headers {
			for _, parts := range [][]string{{header + request}, {header[:3], header[3:13], header[13:], request}} {
				if got := ask(address, parts...); strings.Contains(got, "200 OK") != trust {
					t.Errorf("trusted %t, %.40q: got %q", trust, header, got)
				}
			}
		}
	}
	trusted.Store(true)
	for _, header := range []string{"PROXY " + strings.Repeat("x", 200) + "\r\n", headers[0] + headers[0], v2Signature + "\x20\x00\xff\xff"} {
		if got := ask(address, header+request); !strings.Contains(got, "400") {
			t.Errorf("%.40q: got %q", header, got)
		}
	}
}

func FuzzSkipProxyHeader(f *testing.F) {
	f.Add("PROXY UNKNOWN\r\nGET")
	f.Add(v2Signature + "\x20\x00\x00\x01xGET")
	f.Fuzz(func(t *testing.T, sent string) {
		reader := bufio.NewReader(strings.NewReader(sent))
		skipProxyHeader(reader)
		rest := string(must.Get(io.ReadAll(reader)))
		signed := strings.HasPrefix(sent, v1Signature) || strings.HasPrefix(sent, v2Signature)
		if !strings.HasSuffix(sent, rest) || !signed && rest != sent {
			t.Errorf("%q left %q", sent, rest)
		}
	})
}

func TestScrapesTakeTurnsWithinTheirShareOfTheCPU(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cost, cores = 50 * time.Millisecond, 0.25
		var used atomic.Int64
		var running atomic.Int32
		q := newQueue(t.Context(), 32, cores, func() time.Duration { return time.Duration(used.Load()) })
		handler := q.wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			if running.Add(1) > 1 {
				t.Error("two ran at once")
			}
			time.Sleep(cost)
			used.Add(int64(cost))
			running.Add(-1)
		}))
		start := time.Now()
		var clients sync.WaitGroup
		for i := range 20 {
			clients.Go(func() {
				handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, fmt.Sprint("/?", i), nil))
			})
		}
		clients.Wait()
		if share := float64(used.Load()) / float64(time.Since(start)); used.Load() != int64(20*cost) || share > 1.2*cpuShare*cores {
			t.Errorf("they used %s, or %.3f of a core", time.Duration(used.Load()), share)
		}
	})
}

func TestWaitingScrapesShareOneFreshAnswerAndTheRestAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int32
		handler := newQueue(t.Context(), 8, 1, func() time.Duration { return 0 }).wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, made.Add(1))
			time.Sleep(time.Second)
		}))
		var clients sync.WaitGroup
		answers := make([]*httptest.ResponseRecorder, 9)
		for i := range answers {
			answers[i] = httptest.NewRecorder()
			clients.Go(func() { handler.ServeHTTP(answers[i], httptest.NewRequest(http.MethodGet, "/metrics", nil)) })
			synctest.Wait()
		}
		clients.Wait()
		var got string
		for _, answer := range answers[:8] {
			got += answer.Body.String()
		}
		if last := answers[8]; got != "12222222" || last.Code != http.StatusServiceUnavailable || last.Header().Get("Retry-After") == "" {
			t.Errorf("got the answers %s, and then %d", got, last.Code)
		}
	})
}

func TestProbesDoNotWaitForScrapes(t *testing.T) {
	t.Parallel()
	stuck := make(chan struct{})
	defer close(stuck)
	_, address := serve(t, WebOptions{Metrics: metrics.NewExporter(metrics.Options{
		CertificateExpiries: func() map[string]time.Time { <-stuck; return nil },
	})})
	for range 2 * maxClients {
		conn := must.Get(net.Dial("tcp", address))
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\nHost: gateway\r\n\r\n")
	}
	for _, path := range []string{"/healthz", "/readyz"} {
		if got := fetch(t, http.MethodGet, address+path).code; got != http.StatusOK {
			t.Errorf("%s: got %d", path, got)
		}
	}
}

func TestAnswersThatNobodyReadsAreBounded(t *testing.T) {
	t.Parallel()
	body := make([]byte, maxAnswerBytes/2)
	server, address := serve(t, WebOptions{Metrics: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })})
	for range 5 {
		conn := must.Get(net.Dial("tcp", address))
		defer conn.Close()
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.1\r\nHost: gateway\r\n\r\n")
		must.Get(conn.Read(make([]byte, 1)))
	}
	testkit.Eventually(t, "the older clients to be cut off", func() bool {
		server.clients.mu.Lock()
		defer server.clients.mu.Unlock()
		return len(server.clients.clients) == 2
	})
	if got := len(fetch(t, http.MethodGet, address+"/metrics").body); got != len(body) {
		t.Errorf("a client that reads got %d bytes", got)
	}
}

func TestClientsFitALowLimitOnDescriptors(t *testing.T) {
	for descriptors, want := range map[int]int{64: 8, 1024: 32, 1 << 20: 64} {
		if got := clientLimit(descriptors); got != want {
			t.Errorf("%d descriptors: got %d clients", descriptors, got)
		}
	}
}
