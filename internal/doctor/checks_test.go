package doctor

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

func sendAlert(code byte) func(*rig) {
	return func(s *rig) { s.options.Address = listen(s.t, nil, reply(string([]byte{21, 3, 3, 0, 2, 2, code}))) }
}

func answerAsHop(text string) func(*rig) {
	return func(s *rig) { s.options.Address = listen(s.t, s.hopCert.ServerConfig(), reply(text)) }
}

// defaultSite is an ingress that answers with a built-in certificate.
func defaultSite(issuer, subject, status string) func(*rig) {
	return func(s *rig) {
		cert := testkit.NewCA(s.t, issuer).Issue(pki.Request{CommonName: subject})
		config := &tls.Config{Certificates: []tls.Certificate{cert.TLS}}
		s.options.Address = listen(s.t, config, reply("HTTP/1.1 "+status+"\r\nContent-Length: 0\r\n\r\n"))
	}
}

// afterUpgrade is a plain WebSocket server whose frames hold at most 256 bytes.
func afterUpgrade(messageType int, message []byte) func(*rig) {
	return func(s *rig) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ws, err := (&websocket.Upgrader{WriteBufferSize: 256}).Upgrade(w, r, nil)
			if err != nil {
				return
			}
			defer ws.Close()
			writer, _ := ws.NextWriter(messageType)
			_, _ = writer.Write(message[:len(message)/2])
			_, _ = writer.Write(message[len(message)/2:])
			writer.Close()
			_, _, _ = ws.ReadMessage()
		}))
		s.t.Cleanup(server.Close)
		s.URL.Scheme, s.options.Address = "ws", server.Listener.Addr().String()
	}
}

func onTLS12(s *rig) {
	config := s.hopCert.ServerConfig()
	config.MaxVersion = tls.VersionTLS12
	s.startHop(testkit.HopOptions{TLS: config})
}

func withoutFiles(s *rig)  { s.CA, s.Cert, s.Key = "", "", "" }
func fromConfig(s *rig)    { s.FromConfig = true }
func foreignClient(s *rig) { s.use(testkit.NewCA(s.t, "other CA").Node("exec").Trusting(s.ca.CA)) }
func withoutNodeID(s *rig) { s.use(s.ca.Issue(pki.Request{CommonName: "exec"})) }

// reissued gives the node a certificate and a CA that change has spoilt, and the hop that CA to trust.
func reissued(change func(ca, leaf *x509.Certificate)) func(*rig) {
	return func(s *rig) {
		ca, leaf := *s.ca.Certificate, *s.hopCert.TLS.Leaf
		change(&ca, &leaf)
		leaf.ExtraExtensions = append(leaf.ExtraExtensions, leaf.Extensions[len(leaf.Extensions)-1]) // The names, with the node ID.
		block, _ := pem.Decode(must.Get(s.ca.KeyPEM()))
		key := must.Get(x509.ParsePKCS8PrivateKey(block.Bytes))
		sign := func(name string, cert *x509.Certificate) string {
			der := must.Get(x509.CreateCertificate(rand.Reader, cert, s.ca.Certificate, cert.PublicKey, key))
			return testkit.WriteFile(s.t, s.t.TempDir(), name, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
		}
		s.use(s.hopCert)
		s.CA, s.Cert = sign("ca.crt", &ca), sign("leaf.crt", &leaf)
	}
}

func critical(_, leaf *x509.Certificate) {
	leaf.ExtraExtensions = []pkix.Extension{{Id: []int{1, 2, 3, 4}, Critical: true, Value: []byte{5, 0}}}
}

// serve has the hop show the node's certificate.
func serve(s *rig) {
	config := s.hopCert.ServerConfig()
	config.Certificates = []tls.Certificate{must.Get(tls.LoadX509KeyPair(s.Cert, s.Key))}
	s.startHop(testkit.HopOptions{TLS: config})
}

func all(changes ...func(*rig)) func(*rig) {
	return func(s *rig) {
		for _, change := range changes {
			change(s)
		}
	}
}

func TestFindings(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*rig)
		step   string
		result Result
		detail string
	}{
		"healthy":            {all(), "client_certificate", Pass, `node ID "exec"`},
		"healthy on TLS 1.2": {onTLS12, "tls_passthrough", Pass, "TLS 1.2"},
		"plain WebSocket": {func(s *rig) {
			s.URL.Scheme = "ws"
			s.startHop(testkit.HopOptions{})
		}, "receptor", Pass, `"hop"`},
		"tcp-peer": {func(s *rig) {
			s.URL.Scheme = "tls"
			s.startHop(testkit.HopOptions{Cert: s.hopCert, Framed: true})
		}, "receptor", Pass, `"hop"`},
		"greeting in fragments": {afterUpgrade(websocket.BinaryMessage, testkit.RouteUpdate("hop", strings.Repeat("n", 9000))), "receptor", Pass, `"hop"`},

		"no files: the hop's certificate": {withoutFiles, "hop_certificate", Skipped, "was not checked"},
		"no files: ours":                  {withoutFiles, "client_certificate", Skipped, "requires one"},
		"no files on TLS 1.2":             {all(withoutFiles, onTLS12), "client_certificate", Skipped, "requires one"},
		"no files: names are checked": {all(withoutFiles, func(s *rig) { s.URL.Host = "other.example.com" }),
			"hop_certificate", Fail, "other.example.com is missing"},

		"source not allowed": {sendAlert(49), "sni_route", Fail, "source address"},
		"TLS 1.3 required":   {all(onTLS12, func(s *rig) { s.MinTLS13 = true }), "sni_route", Fail, "no TLS version"},
		"hung up on": {func(s *rig) { s.options.Address = listen(s.t, nil, func(net.Conn) {}) },
			"sni_route", Fail, "hung up"},
		"OpenShift, unknown host": {defaultSite("ingress-operator@1700000000", "*.apps.example.com", "503 Service Unavailable"),
			"sni_route", Fail, "OpenShift router answered with its default certificate"},
		"OpenShift, edge route": {defaultSite("ingress-operator@1700000000", "*.apps.example.com", "400 Bad Request"),
			"tls_passthrough", Fail, "terminated by the OpenShift router"},
		"ingress-nginx, unknown host": {defaultSite("fake", "Kubernetes Ingress Controller Fake Certificate", "404 Not Found"),
			"sni_route", Fail, "ingress-nginx answered"},
		"unknown terminator": {defaultSite("public CA", meshName, "502 Bad Gateway"), "tls_passthrough", Fail, `signed by "public CA"`},
		"termination allowed": {all(answerAsHop("HTTP/1.1 502 Bad Gateway\r\nServer: lb\r\nContent-Length: 0\r\n\r\n"),
			func(s *rig) { s.options.AllowTermination = true }), "websocket", Fail, "502"},
		"ws-listener without TLS": {func(s *rig) { s.startHop(testkit.HopOptions{}) }, "tls_passthrough", Fail, "plain HTTP"},
		"tcp-listener without TLS": {func(s *rig) { s.startHop(testkit.HopOptions{Framed: true}) },
			"tls_passthrough", Fail, "tcp-listener without TLS"},
		"another service": {func(s *rig) { s.options.Address = listen(s.t, nil, reply("SSH-2.0\r\n")) }, "tls_passthrough", Fail, `"SSH-2"`},

		"CA file holds a key": {func(s *rig) { s.CA = s.Key }, "hop_certificate", Fail, "no certificate"},
		"no rootcas":          {all(fromConfig, func(s *rig) { s.CA = "" }), "hop_certificate", Fail, "system's CAs"},
		"insecureskipverify":  {all(fromConfig, func(s *rig) { s.CA, s.SkipVerify = "", true }), "receptor", Pass, `"hop"`},
		"wrong pin":           {func(s *rig) { s.Pins = [][]byte{make([]byte, sha256.Size)} }, "hop_certificate", Fail, "pinnedservercert"},
		"right pin": {func(s *rig) {
			sum := sha256.Sum256(s.hopCert.TLS.Leaf.Raw)
			s.Pins = [][]byte{sum[:]}
		}, "hop_certificate", Pass, `signed by "mesh CA"`},

		"another's key": {func(s *rig) { s.Key = testkit.CertFiles(s.t, s.hopCert).Key }, "client_certificate", Fail, "not a certificate and its key"},
		"not yet valid": {func(s *rig) { s.use(s.ca.Issue(pki.Request{NotBefore: time.Now().Add(day)})) },
			"client_certificate", Fail, "not valid until"},
		"foreign CA on TLS 1.2": {all(onTLS12, foreignClient), "client_certificate", Fail, `accepts only "mesh CA"`},
		"foreign CA of the same name": {func(s *rig) { s.use(testkit.NewCA(s.t, "mesh CA").Node("exec").Trusting(s.ca.CA)) },
			"client_certificate", Fail, "rejected the client certificate"},
		"foreign CA, and the alert is lost": {all(foreignClient, func(s *rig) {
			config := &tls.Config{Certificates: []tls.Certificate{s.hopCert.TLS}, ClientAuth: tls.RequestClientCert}
			s.options.Address = listen(s.t, config, func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) })
		}), "client_certificate", Fail, "rejected the client certificate"},
		"a CA that may not sign": {all(reissued(func(ca, _ *x509.Certificate) { ca.KeyUsage = x509.KeyUsageDigitalSignature }), serve),
			"hop_certificate", Fail, "cannot sign this kind of certificate"},
		"a critical extension": {all(reissued(critical), serve), "hop_certificate", Fail, "unhandled critical extension"},
		"a name that the CA may not sign": {all(reissued(func(ca, _ *x509.Certificate) { ca.PermittedDNSDomains = []string{"example.org"} }), serve),
			"hop_certificate", Fail, "not permitted by any constraint"},
		"a critical extension in ours": {reissued(critical), "client_certificate", Fail, "unhandled critical extension"},
		"for servers only": {func(s *rig) { s.use(s.ca.Issue(pki.Request{NodeIDs: []string{"exec"}, ServerOnly: true})) },
			"client_certificate", Fail, "incompatible key usage"},
		"the hop pins another": {func(s *rig) {
			config := s.hopCert.ServerConfig()
			config.VerifyConnection = func(tls.ConnectionState) error { return errors.New("not pinned") }
			s.startHop(testkit.HopOptions{TLS: config})
		}, "client_certificate", Fail, "this node finds no fault"},
		"no node ID":             {withoutNodeID, "client_certificate", Fail, "no Receptor node ID"},
		"no node ID, on purpose": {all(withoutNodeID, func(s *rig) { s.SkipNodeID = true }), "client_certificate", Pass, "no node ID"},
		"another node's":         {func(s *rig) { s.NodeID = "exec-2" }, "client_certificate", Fail, `this node is "exec-2"`},
		"none in the config":     {all(fromConfig, func(s *rig) { s.Cert = "" }), "client_certificate", Fail, "gives this peer none"},

		"upgrade refused":    {answerAsHop("HTTP/1.1 403 Forbidden\r\nContent-Length: 6\r\n\r\ndenied"), "websocket", Fail, `403 Forbidden, saying "denied"`},
		"upgrade malformed":  {answerAsHop("HTTP/1.1 101 OK\r\n\r\n"), "websocket", Fail, "malformed"},
		"upgrade in garbage": {answerAsHop("+PONG +PONG"), "websocket", Fail, "other than HTTP"},
		"endless head":       {answerAsHop("HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2*maxReceived)), "websocket", Fail, "other than HTTP"},
		"not Receptor":       {afterUpgrade(websocket.TextMessage, []byte("hello")), "receptor", Fail, "not a Receptor hop"},
		"closed by a relay": {afterUpgrade(websocket.CloseMessage, websocket.FormatCloseMessage(1008, "node_denied")),
			"receptor", Fail, `saying "node_denied"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newRig(t)
			test.change(s)
			expect(t, s.run(), test.step, test.result, test.detail)
		})
	}
}
