package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const meshName = "mesh.example.com"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func mustParse(t testing.TB, text string) *url.URL {
	t.Helper()
	u, err := receptor.ParseURL(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

// rig is a node that dials a mesh which works, until a test spoils a part.
type rig struct {
	receptor.Peer
	t       *testing.T
	ca      *testkit.CA
	hopCert *pki.Leaf
	options Options
}

func newRig(t *testing.T) *rig {
	s := &rig{t: t, ca: testkit.NewCA(t, "mesh CA"), Peer: receptor.Peer{URL: mustParse(t, meshName)}}
	s.options = Options{Timeout: testkit.Patience, proxyFor: func(*url.URL) (*url.URL, error) { return nil, nil }}
	s.hopCert = s.ca.Node("hop", meshName)
	s.use(s.ca.Node("exec"))
	s.startHop(testkit.HopOptions{Cert: s.hopCert})
	return s
}

func (s *rig) use(cert *pki.Leaf) {
	files := testkit.CertFiles(s.t, cert)
	s.CA, s.Cert, s.Key = files.CA, files.Cert, files.Key
}

func (s *rig) startHop(options testkit.HopOptions) *testkit.Hop {
	hop := testkit.StartHop(s.t, options)
	s.options.Address = hop.Addr
	return hop
}

// listen serves each connection to a new address, over TLS if config is set.
func listen(t *testing.T, config *tls.Config, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// reply answers the client's first bytes with text, and waits for it to leave.
func reply(text string) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (s *rig) run() Report {
	s.t.Helper()
	report, err := Run(s.t.Context(), []receptor.Peer{s.Peer}, s.options)
	if err != nil {
		s.t.Fatal(err)
	}
	return report
}

func text(report Report) string {
	var out strings.Builder
	_ = report.WriteText(&out)
	return out.String()
}

// expect checks one step, that no other failed, and that none follows a failure.
func expect(t *testing.T, report Report, name string, result Result, detail string) {
	t.Helper()
	i := slices.IndexFunc(report.Steps, func(step Step) bool { return step.Name == name })
	step, later := report.Steps[i], Report{Steps: report.Steps[i+1:]}
	ok := step.Result == result && strings.Contains(step.Detail, detail) && report.OK == (result != Fail)
	if result == Fail {
		ok = ok && step.Fix != "" && later.count(Skipped) == len(later.Steps)
	}
	if !ok || strings.Contains(text(report), "%!") {
		t.Errorf("want %s to be %s with %q, got:\n%s", name, result, detail, text(report))
	}
}

func TestTheDoctorNeverIntroducesItself(t *testing.T) {
	s := newRig(t)
	s.Header = map[string][]string{"X-Site": {"east"}}
	hop := s.startHop(testkit.HopOptions{Cert: s.hopCert, Manual: true})
	expect(t, s.run(), "receptor", Pass, `"hop"`)
	link := hop.Accept()
	if message, err := link.Receive(); err == nil {
		t.Errorf("the hop received %q", message)
	}
	if got := link.Request.Header.Get("X-Site"); got != "east" {
		t.Errorf("the extra header arrived as %q", got)
	}
}

func TestTheExtraHeaderIsKeptFromAnUntrustedServer(t *testing.T) {
	s := newRig(t)
	s.Header = map[string][]string{"Authorization": {"secret"}}
	stranger := testkit.NewCA(t, "other CA").Node("hop", meshName).Trusting(s.ca.CA)
	hop := s.startHop(testkit.HopOptions{Cert: stranger, Manual: true})
	expect(t, s.run(), "hop_certificate", Fail, "unknown CA")
	if got := hop.Accept().Request.Header.Get("Authorization"); got != "" {
		t.Errorf("the stranger got %q", got)
	}
}

func TestAServersTextStaysText(t *testing.T) {
	const hostile = "a\x1b[2J\n\u009b\u202eb"
	s := newRig(t)
	s.startHop(testkit.HopOptions{Cert: s.ca.Node(hostile, meshName)})
	report := s.run()
	expect(t, report, "receptor", Pass, strconv.Quote(hostile))
	var out strings.Builder
	if err := errors.Join(report.WriteText(&out), report.WriteJSON(&out)); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsAny(out.String(), "\x1b\u009b\u202e") {
		t.Errorf("got %q", out.String())
	}
}

func TestSilenceEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	s := newRig(t)
	s.options.Address = listen(t, nil, reply(""))
	// The timeout bounds the dial too, which a busy machine may not finish in a short one.
	var report Report
	s.options.Timeout = 100 * time.Millisecond
	testkit.Eventually(t, "a dial within the timeout", func() bool {
		s.options.Timeout *= 2
		report = s.run()
		return report.count(Pass) > 0
	})
	expect(t, report, "sni_route", Fail, "stayed silent")
}

func TestCancellingEndsEveryWait(t *testing.T) {
	for name, useTLS := range map[string]bool{"hello": false, "upgrade": true} {
		s := newRig(t)
		s.options.Timeout = time.Hour
		var config *tls.Config
		if useTLS {
			config = s.hopCert.ServerConfig()
		}
		ctx, cancel := context.WithCancel(t.Context())
		s.options.Address = listen(t, config, func(conn net.Conn) {
			_, _ = conn.Read(make([]byte, 1))
			cancel()
			_, _ = io.Copy(io.Discard, conn)
		})
		if _, err := Run(ctx, []receptor.Peer{s.Peer}, s.options); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
	}
}

func (r Report) count(result Result) (n int) {
	for _, step := range r.Steps {
		if step.Result == result {
			n++
		}
	}
	return n
}
