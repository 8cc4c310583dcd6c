package admin

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startWeb(t *testing.T, gateway *fakeGateway, withPage bool) (web *WebServer, address string) {
	var page *Page
	if withPage {
		page = NewPage(gateway, "")
	}
	return serve(t, metrics.NewExporter(metrics.Options{Stats: gateway.Stats}), page, noProxy)
}

type fetched struct {
	code   int
	header http.Header
	body   string
}

func fetch(t *testing.T, method, target string) fetched {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Do(must.Get(http.NewRequest(method, "http://"+target, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return fetched{response.StatusCode, response.Header, string(must.Get(io.ReadAll(response.Body)))}
}

func TestPageIsOffUnlessAskedFor(t *testing.T) {
	_, address := startWeb(t, sampleGateway(), false)
	if got := fetch(t, http.MethodGet, address+"/").code; got != http.StatusNotFound {
		t.Errorf("got %d", got)
	}
}

func TestWebIsReadOnly(t *testing.T) {
	_, address := startWeb(t, sampleGateway(), true)
	for _, path := range []string{"/", "/metrics", "/disconnect?id=1", "/reload"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			if got := fetch(t, method, address+path).code; got != http.StatusMethodNotAllowed {
				t.Errorf("%s %s: got %d", method, path, got)
			}
		}
	}
}

func TestPageContents(t *testing.T) {
	_, sample := startWeb(t, sampleGateway(), true)
	_, crowded := startWeb(t, crowdedGateway(10000), true)
	_, hostile := startWeb(t, gatewayWithText(hostileText), true)
	for _, test := range []struct {
		target        string
		want, wantNot []string
	}{
		{sample + "/", []string{
			`http-equiv="refresh"`, "<polyline", "relay.example.com", "connection refused", "10.0.0.2:50001",
			"exec-東京", "no_route", "Add a route for this name",
		}, []string{"src=", "url(", "http:", "https:"}},
		{sample + "/?paused", []string{"<form"}, []string{"http-equiv", "<script"}},
		{crowded + "/", []string{"exec-200<", "And 9800 more"}, []string{"exec-201<"}},
		{crowded + "/?search=exec-99*", []string{"111 connections"}, []string{"exec-1<"}},
		{sample + "/?search=peer%3Dsite", []string{"not an IP address", "203.0.113.7"}, nil},
		{crowded + "/?search=exec-9999", []string{"exec-9999<"}, []string{"exec-200<"}},
		{hostile + "/", []string{"&lt;script&gt;", `\x1b[2J`, `\u202e`}, []string{"<script>alert", "\x1b", "\u202e"}},
		{sample + "/?paused&search=" + url.QueryEscape(`"><script>`), []string{"&lt;script&gt;"}, []string{"<script"}},
	} {
		page := fetch(t, http.MethodGet, test.target)
		if policy := page.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none';") || strings.Contains(policy, "unsafe") {
			t.Errorf("policy %q", policy)
		}
		for _, part := range test.want {
			if !strings.Contains(page.body, part) {
				t.Errorf("%s lacks %q", test.target, part)
			}
		}
		for _, part := range test.wantNot {
			if strings.Contains(page.body, part) {
				t.Errorf("%s has %q", test.target, part)
			}
		}
	}
}

func TestSilentClientsCannotLockOutAProbe(t *testing.T) {
	web, address := startWeb(t, sampleGateway(), false)
	for range 3 * maxClients {
		defer must.Get(net.Dial("tcp", address)).Close()
	}
	if got := fetch(t, http.MethodGet, address+"/healthz").code; got != http.StatusOK {
		t.Errorf("got %d", got)
	}
	web.clients.mu.Lock()
	defer web.clients.mu.Unlock()
	if kept := len(web.clients.clients); kept > maxClients {
		t.Errorf("%d clients are connected", kept)
	}
}

func TestShutdownAnswersAClientThatItHasAccepted(t *testing.T) {
	web, address := startWeb(t, sampleGateway(), false)
	conn := must.Get(net.Dial("tcp", address))
	defer conn.Close()
	fetch(t, http.MethodGet, address+"/healthz") // Accepts are in order, so conn is in.

	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		web.Shutdown(t.Context())
	}()
	_, _ = web.listener.Accept() // waits for Shutdown to begin
	_, _ = io.WriteString(conn, "GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n")
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "200 OK") {
		t.Errorf("got %q, %v", line, err)
	}
	<-stopped
}
