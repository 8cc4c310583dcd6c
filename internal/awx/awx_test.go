package awx

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

const token = "Zq7s3cretT0kenOfAnAuditor"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recorded answers with the replies of a real AWX, two rows to a page.
func recorded(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+token || r.Method != http.MethodGet {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	name := path.Base(r.URL.Path)
	var all struct{ Results []json.RawMessage }
	if err := json.Unmarshal(must.Get(os.ReadFile("testdata/"+name+".json")), &all); err != nil {
		panic(err)
	}
	number, _ := strconv.Atoi(r.FormValue("page"))
	number = max(number, 1)
	reply := map[string]any{"count": len(all.Results), "next": nil, "results": all.Results[2*number-2 : 2*number]}
	if 2*number < len(all.Results) {
		reply["next"] = fmt.Sprintf("/api/v2/%s/?page=%d", name, number+1)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func reply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(body)) }
}

func write(t *testing.T, name, content string) string {
	name = filepath.Join(t.TempDir(), name)
	must.Succeed(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func serve(t *testing.T, handler http.HandlerFunc) *config.AWX {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return &config.AWX{URL: server.URL, TokenFile: write(t, "token", token), Interval: 5 * time.Millisecond}
}

func routed(awx *config.AWX, hosts ...string) *config.Settings {
	settings := &config.Settings{AWX: awx}
	for _, host := range hosts {
		host, notMesh := strings.CutPrefix(host, "web ")
		settings.Proxy.Routes = append(settings.Proxy.Routes, proxy.Route{Host: host, NotMesh: notMesh})
	}
	return settings
}

func wantAll(t *testing.T, settings *config.AWX) inventory {
	t.Helper()
	found, err := read(t.Context(), settings)
	if err != nil || len(found.Instances) != 6 || len(found.Addresses) != 4 {
		t.Fatalf("read %+v: %v", found, err)
	}
	return found
}

func wantFailure(t *testing.T, settings *config.AWX, part string) {
	t.Helper()
	_, err := read(t.Context(), settings)
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), token[:8]) {
		t.Errorf("got %v, want %q and no token", err, part)
	}
}

func TestTheAPIIsFoundUnderAnyPath(t *testing.T) {
	for given, api := range map[string]string{
		"": "/api/v2/", "/api": "/api/v2/", "/api/v2": "/api/v2/", "/awx": "/awx/api/v2/",
		"/api/controller": "/api/controller/v2/", "/api/controller/v2": "/api/controller/v2/",
	} {
		mux := http.NewServeMux()
		mux.HandleFunc(api+"{list}/{$}", recorded)
		settings := serve(t, mux.ServeHTTP)
		settings.URL += given
		wantAll(t, settings)
	}
}

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	settings := serve(t, recorded)
	wide := "\xff\xfe" + strings.Join(strings.Split(token+"\r\n", ""), "\x00") + "\x00"
	for _, content := range []string{token + "\n", "\ufeff" + token + "\r\n", " " + token + "\r\n\r\n", wide} {
		settings.TokenFile = write(t, "token", content)
		wantAll(t, settings)
	}
	for content, want := range map[string]string{
		"\n": "nothing else", "token: " + token: "nothing else", token + "\nX-More: 1": "nothing else",
		strings.Repeat(token, 1000): "16 KiB", "other": "refuses the token (401)",
	} {
		settings.TokenFile = write(t, "token", content)
		wantFailure(t, settings, want)
	}
	settings.TokenFile += ".gone"
	wantFailure(t, settings, "token.gone")
}

func TestAWXsCertificateIsVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(recorded))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()
	settings := &config.AWX{URL: server.URL, TokenFile: write(t, "token", token)}
	wantFailure(t, settings, "certificate")
	settings.CA = write(t, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	wantAll(t, settings)
}

func TestBadRepliesAreNamed(t *testing.T) {
	const row = `"results": [{"id": 1, "hostname": "a"}]`
	var pages atomic.Int64
	for want, handler := range map[string]http.HandlerFunc{
		"System Auditor":     reply(`{"count": 0, "next": null, "results": []}`),
		"not a list of AWX":  reply("<html>Log in, " + token),
		"check awx.url":      reply(`{"detail": "` + token + `"}`),
		"under another path": http.NotFound,
		"503 Service":        func(w http.ResponseWriter, _ *http.Request) { http.Error(w, token, http.StatusServiceUnavailable) },
		"repeats a page":     reply(`{"next": "?page=2", ` + row + `}`),
		"50000 rows":         reply(`{"count": 50001, "next": "?page=2", ` + row + `}`),
		"1000 rows":          reply(`{"results": [` + strings.Repeat("{},", maxPageRows) + `{}]}`),
		"1 of its 6 rows":    reply(`{"count": 6, ` + row + `}`),
		"500000 peers":       reply(`{"results": [{"hostname": "a", "peers": [` + strings.Repeat("2,", maxPeers) + `2]}]}`),
		"2 MiB":              reply(strings.Repeat(" ", maxPageBytes+1)),
		"255 bytes":          reply(`{"results": [{"hostname": "` + strings.Repeat("a", 256) + `"}]}`),
		"redirects to":       func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.Path, http.StatusFound) },
		"1000 pages": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"next": "?page=%d", %s}`, pages.Add(1), row)
		},
		"changed while": func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"count": %d, "next": "?page=2", %s}`, len(r.URL.RawQuery), row)
		},
	} {
		wantFailure(t, serve(t, handler), want)
	}
}

func TestTheTokenGoesToNoOtherHost(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the other host was asked") }).URL + "/?" + token
	wantFailure(t, serve(t, http.RedirectHandler(other, http.StatusTemporaryRedirect).ServeHTTP), "redirects to")
	for _, next := range []string{other, strings.TrimPrefix(other, "http:")} {
		wantFailure(t, serve(t, reply(`{"next": "`+next+`", "results": []}`)), "another host")
	}
	wantAll(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/moved/") {
			recorded(w, r)
		} else {
			http.Redirect(w, r, "/moved"+r.URL.RequestURI(), http.StatusMovedPermanently)
		}
	}))
}

func TestAWXsTextIsBoundedAndLosesTheToken(t *testing.T) {
	body := `{"results": [{"hostname": "a", "errors": "` + token + strings.Repeat("é", 5000) + `"}]}`
	text := must.Get(read(t.Context(), serve(t, reply(body)))).Instances[0].Errors
	if !strings.HasPrefix(text, "[token]é") || !strings.HasSuffix(text, "é...") || len(text) > maxText+3 {
		t.Errorf("got %q", text)
	}
}

func TestNoFieldOfAWXsKeepsTheToken(t *testing.T) {
	body := strings.ReplaceAll(`{"results": [{"hostname": "T", "node_type": "T", "node_state": "T", "address": "T"}]}`, "T", token)
	if found := fmt.Sprint(must.Get(read(t.Context(), serve(t, reply(body))))); strings.Contains(found, token) {
		t.Errorf("got %s", found)
	}
}

func TestTinyRowsTakeLittleMemory(t *testing.T) {
	settings := serve(t, reply(`{"results": [`+strings.Repeat("{},", maxPageBytes/3-10)+`{}]}`))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	wantFailure(t, settings, "past the limit")
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > 16*maxPageBytes {
		t.Errorf("one page took %d MiB", took>>20)
	}
}

func TestEachNewFailureIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	w := NewWatcher(slog.New(slog.NewTextHandler(&log, nil)), func(*View) {})
	empty, missing := serve(t, reply(`{"results": []}`)), serve(t, http.NotFound)
	for _, settings := range []*config.AWX{empty, empty, missing, missing} {
		w.refresh(t.Context(), settings, routes{})
	}
	if got := log.String(); strings.Count(got, "no instances") != 1 || strings.Count(got, "(404)") != 1 {
		t.Error(got)
	}
}

func TestARouteForAnExactAddressTakesNoOther(t *testing.T) {
	settings := routed(nil, "10.0.0.7")
	settings.Proxy.Routes[0].ExactAddress = true
	if got := routesOf(settings).match("203.0.113.7"); got != "" {
		t.Errorf("it takes the route %s", got)
	}
}

// silent is a connection to an AWX that never answers.
func silent(context.Context, string, string) (net.Conn, error) {
	near, _ := net.Pipe()
	return near, nil
}

func TestASilentAWXIsGivenUp(t *testing.T) {
	settings := &config.AWX{URL: "http://awx.invalid", TokenFile: write(t, "token", token)}
	synctest.Test(t, func(t *testing.T) {
		c := must.Get(newClient(settings))
		c.http.Transport.(*http.Transport).DialContext = silent
		began := time.Now()
		if _, err := c.readInventory(t.Context()); fmt.Sprint(err) != "awx.invalid did not answer in time" || time.Since(began) != pageTimeout {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestWhichNodesAreExpected(t *testing.T) {
	m := memory{inventory: wantAll(t, serve(t, recorded))}
	for _, test := range []struct{ routes, hops, want []string }{
		{[]string{"mesh-p1.example.com"}, nil, []string{"p1-a mesh-p1.example.com", "p1-b mesh-p1.example.com"}},
		{[]string{"*.com", "mesh-p2.example.com"}, nil, []string{"p1-a *.com", "p1-b *.com", "p2-a mesh-p2.example.com"}},
		{[]string{"*"}, []string{"hop-p2"}, []string{"p2-a *"}},
		{[]string{"*", "web mesh-p1.example.com"}, nil, []string{"p2-a *"}},
		{[]string{"web *", "hop-p1"}, nil, nil},
	} {
		var got []string
		for name, node := range m.view(routesOf(routed(nil, test.routes...)), test.hops).Nodes {
			for _, route := range node.Routes {
				got = append(got, name+" "+route)
			}
		}
		if slices.Sort(got); !slices.Equal(got, test.want) {
			t.Errorf("%v and %v expect %q, want %q", test.routes, test.hops, got, test.want)
		}
	}
	for _, test := range [][]string{
		{"Mesh.Example.com.", "mesh.example.com", "*"}, {"203.0.113.7", "10.0.0.7", "*"}, {"2001:DB8::7", "2001:db8::7", "10.0.0.7"},
	} {
		if got := routesOf(routed(nil, test[1:]...)).match(test[0]); got != test[1] {
			t.Errorf("%s takes the route %q, want %s", test[0], got, test[1])
		}
	}
}

func TestCheckNamesEachDisagreement(t *testing.T) {
	awx := serve(t, recorded)
	want := func(settings *config.Settings, parts ...string) {
		t.Helper()
		if got := Check(t.Context(), settings); !slices.EqualFunc(got, parts, strings.Contains) {
			t.Errorf("got %q, want %q", got, parts)
		}
	}
	want(routed(nil, "a"))
	want(routed(awx, "*.example.com", "web *"))
	want(routed(awx, "mesh-p1.example.com", "mesh-p3.example.com"),
		`"hop-p2" has the external address "mesh-p2.example.com", which no route`, "route mesh-p3.example.com takes no external address")
	awx.Hops = []string{"hop-p1", "hop-p9"}
	want(routed(awx, "mesh-p1.example.com"), `awx.hops names "hop-p9"`)

	halfRegistered := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "instances") {
			recorded(w, r)
		} else {
			reply(`{"results": [{"id": 2, "instance": 2, "address": "mesh-p1.example.com"}]}`)(w, r)
		}
	})
	want(routed(halfRegistered, "*"), `"hop-p1", which has no internal address`)
	want(routed(serve(t, http.NotFound), "*"), "not compared with AWX")
}

// watched is a watcher with its latest view.
type watched struct {
	*Watcher
	view atomic.Pointer[View]
}

func watch(t *testing.T, settings *config.Settings) *watched {
	w := &watched{}
	w.Watcher = NewWatcher(slog.New(slog.DiscardHandler), w.view.Store)
	w.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
	}
	w.Follow(t.Context(), settings)
	return w
}

func (w *watched) await(t *testing.T, failure string) *View {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		view := w.view.Load()
		if strings.Contains(view.Error, failure) && (view.Error == "") == (failure == "") && !view.ReadAt.IsZero() {
			return view
		}
	}
	t.Fatalf("the view is still %+v", w.view.Load())
	return nil
}

func TestTheLastListOutlastsFailuresReloadsAndUpgrades(t *testing.T) {
	settings := serve(t, recorded)
	w := watch(t, routed(settings, "mesh-p1.example.com"))
	first := w.await(t, "")
	if b := first.Nodes["p1-b"]; b.State != "unavailable" || !strings.Contains(b.Errors, "ansible-runner-gone") || len(b.Addresses) != 1 ||
		first.Nodes["p1-a"].JobsRunning != 1 || first.Nodes["p2-a"].Enabled || first.Nodes["p2-a"].Addresses != nil {
		t.Fatalf("got %+v", first)
	}
	sameNodes := func(view *View) {
		t.Helper()
		if !reflect.DeepEqual(view.Nodes, first.Nodes) {
			t.Errorf("got %+v, want %+v", view.Nodes, first.Nodes)
		}
	}
	must.Succeed(t, os.WriteFile(settings.TokenFile, []byte("revoked"), 0o600))
	sameNodes(w.await(t, "401"))
	must.Succeed(t, os.WriteFile(settings.TokenFile, []byte(token), 0o600))
	sameNodes(w.await(t, ""))

	empty := serve(t, reply(`{"results": []}`))
	w.Follow(t.Context(), routed(empty, "mesh-p1.example.com"))
	sameNodes(w.await(t, "no instances"))

	next := watch(t, routed(empty, "mesh-p1.example.com"))
	must.Succeed(t, next.Load(must.Get(w.Save())))
	sameNodes(next.await(t, "no instances"))

	next.Follow(t.Context(), routed(empty, "mesh-p2.example.com"))
	if view := next.view.Load(); view.Nodes["p1-a"].Routes != nil || view.Nodes["p2-a"].Routes == nil {
		t.Errorf("a new route must apply to the last list: %+v", view)
	}
	next.Follow(t.Context(), routed(nil))
	if view := next.view.Load(); view != nil {
		t.Errorf("without the block there is still %+v", view)
	}
}

func TestADeadResolverCostsLittleAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		known := resolution{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
		resolved := map[string]resolution{"kept": known, "gone": known}
		names := []string{"kept", "gone"}
		for i := range 4 * lookupsAtOnce {
			names = append(names, strconv.Itoa(i))
		}
		lookup := func(ctx context.Context, _, host string) ([]netip.Addr, error) {
			if host == "gone" {
				return nil, &net.DNSError{IsNotFound: true}
			}
			<-ctx.Done()
			return nil, ctx.Err()
		}
		for range 5 {
			began := time.Now()
			resolved = resolve(t.Context(), lookup, names, resolved)
			if took := time.Since(began); took > resolveTime {
				t.Errorf("a round took %s", took)
			}
		}
		for name, r := range resolved {
			if r.At.IsZero() || (r.Addresses != nil) != (name == "kept") {
				t.Errorf("%s: %+v", name, r)
			}
		}
	})
}
