package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func (r *tunnelRig) startGateway() {
	routes := fmt.Sprintf("[{host: mesh.test, backends: [%q]}]", r.hop.Addr)
	r.gateway = testkit.StartGatewayWith(r.t, testkit.GatewayOptions{Config: tunnelConfig(r.t, r.ca, r.address, routes)})
}

func (r *tunnelRig) startSite(transport string, prefix ...string) {
	flags := []string{"--listen", r.listen, "--metrics-listen", r.metrics, "--transport", transport}
	r.site = testkit.Start(r.t, slices.Concat(prefix, tunnelConnectArgs(r.t, r.address, r.node), flags, r.controlFlags())...)
	r.t.Cleanup(r.stopSite)
	tunnelWaitLog(r.t, r.site, "ready", 1)
}

func (r *tunnelRig) awaitSiteStatus(text string, times int) {
	r.t.Helper()
	testkit.Eventually(r.t, "the site's status to have "+text, func() bool {
		return strings.Count(r.control("status", "--json").Stdout, text) == times
	})
}

func TestASiteThatIsStoppedWaitsForAnUpload(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"tls", "quic", "tcp"} {
		t.Run(transport, func(t *testing.T) {
			r := newTunnelRig(t).start(transport, "")
			link, stop, uploaded := r.echo(r.peer()), make(chan struct{}), make(chan error)
			go func() {
				for {
					select {
					case <-stop:
						uploaded <- nil
						return
					case <-time.After(50 * time.Millisecond):
					}
					if err := link.Echo(64 << 10); err != nil {
						uploaded <- err
						return
					}
				}
			}()
			r.awaitSiteStatus(`"activity": "transfer"`, 1)
			must.Succeed(t, r.site.Signal(syscall.SIGTERM))
			time.Sleep(4 * time.Second)
			close(stop)
			must.Succeed(t, <-uploaded)
			if code := r.site.ExitCode(); code != 0 || strings.Contains(r.site.Log(), "was cut") {
				t.Errorf("exit code %d:\n%s", code, r.site.Log())
			}
			r.gateway.WaitLog("connection closed", "reason", "peer_closed")
		})
	}
}

func TestAnIdleSiteStopsWithinSeconds(t *testing.T) {
	r := newTunnelRig(t).start("tls", "")
	r.peer().Connect(t)
	r.awaitSiteStatus(`"activity": "idle"`, 1)
	began := time.Now()
	must.Succeed(t, r.site.Signal(syscall.SIGTERM))
	if code := r.site.ExitCode(); code != 0 || time.Since(began) > 10*time.Second {
		t.Errorf("exit code %d after %s", code, time.Since(began))
	}
	r.gateway.WaitLog("connection closed", "reason", "peer_closed")
}

func TestAHeldPeerMovesInAnUpgradeOfItsSite(t *testing.T) {
	r := newTunnelRig(t)
	r.startSite("tls")
	raw, proxied := r.peer(), r.peer()
	proxied.DialContext = r.viaConnect("mesh.test:443")
	var links [2]*testkit.Link
	var errs [2]error
	var dialling sync.WaitGroup
	for i, peer := range []testkit.Peer{raw, proxied} {
		dialling.Go(func() { links[i], errs[i] = peer.Dial() })
	}
	r.awaitSiteStatus(`"state": "held"`, 2)
	if result := r.control("upgrade"); !strings.Contains(result.Stdout, "moved 2 connections") {
		t.Fatal(result)
	}
	if code := r.site.ExitCode(); code != 0 {
		t.Fatalf("the old process ended with %d", code)
	}
	r.startGateway()
	dialling.Wait()
	for i, link := range links {
		must.Succeed(t, errs[i])
		must.Succeed(t, link.Echo(256<<10))
		defer link.Close()
	}
}

func TestNoLinkThatIsOpeningIsLostInAnUpgradeOfItsSite(t *testing.T) {
	r := newTunnelRig(t)
	r.startGateway()
	r.startSite("tls")
	var links []*testkit.Link
	for range 5 {
		upgraded := make(chan testkit.Result, 1)
		go func() { upgraded <- r.control("upgrade") }()
		for i := 0; len(upgraded) == 0 && i < 100; i++ {
			links = append(links, r.peer().Connect(t))
		}
		if result := <-upgraded; result.Code != 0 || strings.Contains(result.Stdout, "cannot") {
			t.Fatal(result)
		}
	}
	for _, link := range links {
		must.Succeed(t, link.Echo(100))
		link.Close()
	}
}

func TestASiteWithFewDescriptorsRefusesPeersAndCanStillRedial(t *testing.T) {
	r := newTunnelRig(t)
	r.startGateway()
	r.startSite("tls", testkit.Program(t, "prlimit"), "--nofile=128")
	link := r.echo(r.peer())
	defer link.Close()
	refused := 0
	for range 140 {
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: testkit.Patience}, "tcp", r.listen, r.node.ClientConfig("mesh.test"))
		if err == nil {
			defer conn.Close()
		} else if refused++; !strings.Contains(err.Error(), "internal error") {
			t.Fatal(err)
		}
	}
	for range 140 { // These say nothing.
		conn := must.Get(net.Dial("tcp", r.listen))
		defer conn.Close()
	}
	// Its upgrade ends every carrier.
	if result := r.gateway.Control("upgrade"); result.Code != 0 {
		t.Fatal(result)
	}
	must.Succeed(t, link.Echo(256<<10))
	_, exposition := testkit.Get(t, "http://"+r.metrics+"/metrics")
	counted := testkit.SumMetric(t, exposition, "meshgate_connect_refused_total", "reason", "over_limit")
	if refused == 0 || int(counted) < refused || strings.Contains(r.site.Log(), "too many open files") {
		t.Errorf("%d were refused, and %v counted:\n%s", refused, counted, r.site.Log())
	}
}

func TestASiteRefusesAnUpgradeThatLeavesItsLinksNoCarrier(t *testing.T) {
	r := newTunnelRig(t)
	r.startGateway()
	installed := testkit.WriteFile(t, r.dir, "meshgate", string(must.Get(os.ReadFile(testkit.Binary(t)))))
	must.Succeed(t, os.Chmod(installed, 0o700))
	flags := slices.Concat(tunnelConnectArgs(t, r.address, r.node)[1:], []string{"--listen", r.listen}, r.controlFlags())
	r.site = testkit.Start(t, append([]string{installed}, flags...)...)
	t.Cleanup(r.stopSite)
	tunnelWaitLog(t, r.site, "ready", 1)
	link := r.echo(r.peer())

	must.Succeed(t, os.Remove(installed))
	testkit.WriteFile(t, r.dir, "meshgate", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\" --transport tcp --cert ''\n", testkit.Binary(t)))
	must.Succeed(t, os.Chmod(installed, 0o700))
	if result := r.control("upgrade"); result.Code != 1 || !strings.Contains(result.Stderr, "would be cut") {
		t.Error(result)
	}
	must.Succeed(t, link.Echo(256<<10))

	link.Close()
	r.awaitSiteStatus(`"state": "open"`, 0)
	if result := r.control("upgrade"); result.Code != 0 {
		t.Error("without links:", result)
	}
}
