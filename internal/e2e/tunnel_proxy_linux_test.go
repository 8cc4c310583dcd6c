package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// Both proxies want user and p@ss, and lead only to gateway.test:443, which no resolver knows.
func admitCONNECT(client net.Conn) bool {
	asked, err := http.ReadRequest(bufio.NewReader(client))
	ok := err == nil && asked.Method == http.MethodConnect && asked.Host == "gateway.test:443" && asked.Header.Get("Proxy-Authorization") == "Basic dXNlcjpwQHNz"
	fmt.Fprintf(client, "HTTP/1.1 %s\r\n\r\n", map[bool]string{true: "200 OK", false: "407 No"}[ok])
	return ok
}

// admitSOCKS follows RFC 1928 and RFC 1929.
func admitSOCKS(client net.Conn) bool {
	for _, step := range []struct{ want, yes, no string }{
		{"\x05\x02\x00\x02", "\x05\x02", "\x05\xff"},
		{"\x01\x04user\x04p@ss", "\x01\x00", "\x01\x01"},
		{"\x05\x01\x00\x03\x0cgateway.test\x01\xbb", "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00", "\x05\x02\x00\x01\x00\x00\x00\x00\x00\x00"},
	} {
		got := make([]byte, 512)
		if n, _ := client.Read(got); !bytes.Equal(got[:n], []byte(step.want)) {
			fmt.Fprint(client, step.no)
			return false
		}
		fmt.Fprint(client, step.yes)
	}
	return true
}

// serveProxy returns a function that cuts the flows so far.
func serveProxy(t *testing.T, listener net.Listener, admit func(net.Conn) bool, gateway string) (cut func()) {
	var running sync.WaitGroup
	flows := make(chan net.Conn, 1000)
	t.Cleanup(func() { listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(t.Context(), func() { client.Close() })
			running.Go(func() {
				defer client.Close()
				if !admit(client) {
					return
				}
				if server, err := net.Dial("tcp", gateway); err == nil {
					flows <- client
					running.Go(func() { _, _ = io.Copy(server, client); server.Close() })
					_, _ = io.Copy(client, server)
				}
			})
		}
	})
	return func() {
		for range len(flows) {
			(<-flows).Close()
		}
	}
}

func TestASiteGoesThroughHTTPSAndSOCKSProxies(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"https", "socks5"} {
		t.Run(scheme, func(t *testing.T) {
			r := newTunnelRig(t)
			r.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, r.ca, r.address, fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr))})
			listener, admit := must.Get(net.Listen("tcp", "127.0.0.1:0")), admitSOCKS
			cert := testkit.NewCA(t, "company").Node("proxy", "127.0.0.1")
			if scheme == "https" {
				config := cert.ServerConfig()
				config.ClientAuth = tls.NoClientCert
				listener, admit = tls.NewListener(listener, config), admitCONNECT
			}
			cut, trusted := serveProxy(t, listener, admit, r.address), testkit.CertFiles(t, cert).CA
			start := func(transport, user, roots string) *process.Process {
				r.listen = testkit.FreeAddr(t)
				site := testkit.StartCommand(t, process.Command(append(tunnelConnectArgs(t, "gateway.test", r.node),
					"--control-socket", testkit.ShortDir(t)+"/site.sock", "--listen", r.listen, "--transport", transport, "--proxy", scheme+"://"+user+listener.Addr().String()), []string{"SSL_CERT_FILE=" + roots}))
				tunnelWaitLog(t, site, "ready", 1)
				return site
			}

			start("tls", "user:p%40ss@", trusted)
			link := r.echo(r.peer())
			cut()
			must.Succeed(t, link.Echo(1<<20))
			link.Close()
			if line := r.gateway.WaitLog("connection closed", "transport", "tls"); line.Int("resumes") == 0 {
				t.Error(line)
			}
			testkit.Eventually(t, "the hop to let the node go", func() bool { return len(r.hop.Nodes()) == 0 })
			start("tcp", "user:p%40ss@", trusted)
			r.echo(r.peer()).Close()
			r.gateway.WaitLog("connection closed", "transport", "tcp", "route", "mesh.test")

			tunnelWaitLog(t, start("tls", "", trusted), "wants credentials", 1)
			wrong := start("tls", "user:secret@", trusted)
			if tunnelWaitLog(t, wrong, "refused the credentials", 1); strings.Contains(wrong.Log(), "secret") {
				t.Error("the password is in the log")
			}
			if scheme == "https" {
				tunnelWaitLog(t, start("tls", "user:p%40ss@", testkit.CertFiles(t, r.node).CA), "the proxy "+listener.Addr().String()+": tls: failed to verify", 1)
			}
		})
	}
}
