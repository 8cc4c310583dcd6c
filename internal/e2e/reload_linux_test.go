package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// reloadRoutes is a config file's routes, all to one backend.
func reloadRoutes(backend string, hosts ...string) string {
	text := "routes:\n"
	for _, host := range hosts {
		text += fmt.Sprintf("- {host: %s, backends: [%q]}\n", host, backend)
	}
	return text
}

func reloadListeners(addresses ...string) string {
	return "listeners:\n- address: " + strings.Join(addresses, "\n- address: ") + "\n"
}

func reloadRouted(t *testing.T, address, name string) bool {
	conn, hello := serveDial(t, address), serveHello(name)
	defer conn.Close()
	return serveTrade(conn, hello, hello) == nil
}

func reloadRefused(address string) bool {
	conn, err := net.Dial("tcp", address)
	if err == nil {
		conn.Close()
	}
	return err != nil
}

func Test100ReloadsLoseNothingAndLeakNothing(t *testing.T) {
	t.Parallel()
	backend, address, extra := serveEcho(t, "127.0.0.1:0"), testkit.FreeAddr(t), testkit.FreeAddr(t)
	base := reloadListeners(address) + reloadRoutes(backend, serveHost)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: base})
	serveExpect(t, gateway.Control("reload"), 0)
	descriptors := serveDescriptors(gateway.PID())
	goroutines := gateway.Metric("go_goroutines")
	finish := serveStreams(t, address, 3)

	for i := range 100 {
		hosts := []string{serveHost}
		for j := range 200 {
			hosts = append(hosts, fmt.Sprintf("h%d-%d.example.com", i, j))
		}
		gateway.WriteConfig(reloadListeners([]string{address, extra}[:1+i%2]...) + reloadRoutes(backend, hosts...))
		if message, err := (admin.Client{Socket: gateway.ControlSocket}).Reload(t.Context()); !strings.Contains(message, "201 routes") {
			t.Fatalf("reload %d: %q, %v", i, message, err)
		}
	}
	serveOpen(t, extra, "h99-0.example.com").Close()
	gateway.WriteConfig(base)
	serveExpect(t, gateway.Control("reload"), 0, "1 route on 1 listener")
	finish()

	// The slack is for the watcher's own descriptors, which may open after the first count.
	testkit.Eventually(t, "descriptors, goroutines and routes to be as before", func() bool {
		_, metrics := gateway.Get("/metrics")
		return serveDescriptors(gateway.PID()) <= descriptors+2 &&
			testkit.SumMetric(t, metrics, "go_goroutines") <= goroutines+5 && !strings.Contains(metrics, "h50-0.example.com")
	})
	// The collector's goal is twice the heap that was live when it last ran. Scraping makes it run again.
	testkit.Eventually(t, "the heap to be small again", func() bool {
		goal := gateway.Metric("go_memstats_next_gc_bytes")
		return goal > 0 && goal <= 16<<20
	})
	if reloads := gateway.Metric("meshgate_config_reloads_total", "result", "success"); reloads < 102 {
		t.Errorf("counted %.0f reloads", reloads)
	}
}

func TestEveryTriggerReloads(t *testing.T) {
	t.Parallel()
	backend, dir := serveEcho(t, "127.0.0.1:0"), testkit.ShortDir(t)
	// This is how Kubernetes mounts a ConfigMap.
	publish := func(version string) {
		must.Succeed(t, os.Mkdir(filepath.Join(dir, version), 0o755))
		testkit.WriteFile(t, filepath.Join(dir, version), "meshgate.yaml", reloadRoutes(backend, serveHost, version))
		must.Succeed(t, os.Symlink(version, filepath.Join(dir, "..next")))
		must.Succeed(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	}
	publish("first")
	file := filepath.Join(dir, "meshgate.yaml")
	must.Succeed(t, os.Symlink("..data/meshgate.yaml", file))
	gateway := testkit.StartGateway(t, "--config", file)
	conn := serveOpen(t, gateway.Addr(), serveHost)
	routed := func(name string) {
		testkit.Eventually(t, "the route "+name, func() bool { return reloadRouted(t, gateway.Addr(), name) })
		servePing(t, conn)
	}

	publish("swapped")
	routed("swapped")
	gateway.WriteConfig(reloadRoutes(backend, serveHost, "renamed"))
	routed("renamed")
	must.Succeed(t, os.WriteFile(file, []byte(reloadRoutes(backend, serveHost, "rewritten")), 0o644))
	routed("rewritten")
	gateway.Signal(syscall.SIGHUP)
	gateway.WaitLog("reloaded", "trigger", "signal")
	servePing(t, conn)
}

func TestAFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	backend, address, free := serveEcho(t, "127.0.0.1:0"), testkit.FreeAddr(t), testkit.FreeAddr(t)
	files := testkit.CertFiles(t, testkit.NewCA(t, "mesh").Node("gateway", "localhost"))
	tunnel := func(address, key string) string {
		return fmt.Sprintf("tunnel: {address: %q, cert: %q, key: %q, client_ca: %q}\n", address, files.Cert, key, files.CA)
	}
	takenUDP, err := net.ListenPacket("udp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer takenUDP.Close()
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: reloadListeners(address) + reloadRoutes(backend, serveHost)})
	conn := serveOpen(t, address, serveHost)

	next := reloadListeners(free) + reloadRoutes(backend, "next.example.com")
	for _, c := range []struct{ config, want string }{
		{"", "empty"},
		{"{}", "cut short"},
		{reloadListeners(address), "cut short"},
		{"routes: [", "meshgate.yaml"},
		{next + "timeout: {}\n", "timeout"},
		{reloadListeners(free, backend) + reloadRoutes(backend, "next.example.com") + tunnel(free, files.Key), backend},
		{next + tunnel(takenUDP.LocalAddr().String(), files.Key), takenUDP.LocalAddr().String()},
		{next + tunnel(free, "absent.key"), "absent.key"},
		{next + fmt.Sprintf("- {host: relay, backends: [127.0.0.1], relay: {cert: absent.crt, key: %q, client_ca: %q}}\n", files.Key, files.CA), "absent.crt"},
	} {
		gateway.WriteConfig(c.config)
		serveExpect(t, gateway.Control("reload"), 1, c.want)
		servePing(t, conn)
		if !reloadRouted(t, address, serveHost) || reloadRouted(t, address, "next.example.com") {
			t.Fatalf("the routes changed after %q", c.config)
		}
	}
	if failures := gateway.Metric("meshgate_config_reloads_total", "result", "failure"); failures < 9 {
		t.Errorf("counted %.0f failures", failures)
	}
	if _, metrics := gateway.Get("/metrics"); strings.Contains(metrics, files.Cert) {
		t.Error("a certificate of a refused configuration is still exported")
	}

	// No failure has kept the TCP or the UDP port.
	gateway.WriteConfig(reloadListeners(free) + reloadRoutes(backend, serveHost) + tunnel(free, files.Key))
	serveExpect(t, gateway.Control("reload"), 0)
	gateway.WaitLog("listening", "protocol", "quic", "address", free)
	serveOpen(t, free, serveHost)
	testkit.Eventually(t, "the removed listener to close", func() bool { return reloadRefused(address) })
	servePing(t, conn)

	// The tunnel moves on its own port in one reload, or not at all.
	everywhere := tunnel(strings.TrimPrefix(free, "127.0.0.1"), files.Key)
	gateway.WriteConfig(reloadListeners(free, backend) + reloadRoutes(backend, serveHost) + everywhere)
	serveExpect(t, gateway.Control("reload"), 1, backend)
	for _, moved := range []string{everywhere, tunnel(free, files.Key)} {
		gateway.WriteConfig(reloadListeners(free) + reloadRoutes(backend, serveHost) + moved)
		serveExpect(t, gateway.Control("reload"), 0)
	}

	gateway.WriteConfig(reloadListeners(free) + reloadRoutes(backend, serveHost))
	serveExpect(t, gateway.Control("reload"), 0)
	testkit.Eventually(t, "the tunnel to have left three sockets", func() bool { return len(gateway.Logs("stopped listening", "protocol", "quic")) == 3 })
}

func TestAConfigFromAPipeRefusesReloadsAndUpgrades(t *testing.T) {
	t.Parallel()
	pipe := filepath.Join(testkit.ShortDir(t), "pipe")
	must.Succeed(t, syscall.Mkfifo(pipe, 0o600))
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Prefix: serveShell(fmt.Sprintf(`{ echo 'routes: []' >%[1]q & } && export MESHGATE_CONFIG=%[1]q`, pipe)),
	})
	serveExpect(t, gateway.Control("reload"), 1, "read only once")
	serveExpect(t, gateway.Control("upgrade"), 1, "read only once")
}

func TestOnlyTheConnectionsOfARemovedRouteClose(t *testing.T) {
	t.Parallel()
	backend := serveEcho(t, "127.0.0.1:0")
	const drain = "timeouts: {drain: 200ms}\n"
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: drain + reloadRoutes(backend, "stays", "goes")})
	stays, goes := serveOpen(t, gateway.Addr(), "stays"), serveOpen(t, gateway.Addr(), "goes")
	gateway.WriteConfig(drain + reloadRoutes(backend, "stays"))
	serveRest(t, goes)
	gateway.WaitLog("connection closed", "route", "goes", "reason", "route_removed")
	servePing(t, stays)
}
