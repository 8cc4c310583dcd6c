package e2e

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/testkit"
)

func TestARelaysLinksStayInViewWhileAnOldProcessDrainsThem(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	config := relayConfig(testkit.CertFiles(t, ca.Node("relay", relayHost)), hop.Addr, "") + "nodes: [busy]\n"
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--status-page"}, Config: config})
	peer := testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: ca.Node("busy")}
	link, stop, stopped := peer.Connect(t), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for link.Echo(200_000) == nil {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	testkit.Eventually(t, "the transfer", func() bool { return statusOf(t, gateway).Transfers == 1 })

	// After the second, the link is two processes back.
	for range 2 {
		if result := gateway.Control("upgrade"); result.Code != 0 {
			t.Fatal(result)
		}
		status := statusOf(t, gateway)
		if len(status.Problems) > 0 || status.Transfers != 1 || len(status.Connections) != 1 || !status.Connections[0].OldProcess ||
			status.Routes[0].Active != 1 || status.Routes[0].Backends[0].Active != 1 {
			t.Fatalf("got %+v", status)
		}
		if n := nodesOf(t, gateway)["busy"]; n.State != nodes.Connected || !n.Draining || n.Activity != "transfer" {
			t.Errorf("got %+v", n)
		}
		_, page := gateway.Get("/")
		for _, view := range []string{page, gateway.Control("status").Stdout} {
			testkit.WantText(t, view, "1 link is transferring (busy).", "1 link is draining in the process that an upgrade replaced.")
		}
		if gateway.Metric("meshgate_node_up", "node", "busy") != 1 || gateway.Metric("meshgate_connections_active") != 1 ||
			gateway.Metric("meshgate_activity_connections_active", "activity", "transfer") != 1 {
			t.Error("a metric lacks the link")
		}
		carried := gateway.Metric("meshgate_bytes_total", "direction", "to_peer")
		testkit.Eventually(t, "its bytes", func() bool { return gateway.Metric("meshgate_bytes_total", "direction", "to_peer") > carried })
		refused := gateway.Control("disconnect", strconv.FormatUint(status.Connections[0].ID, 10))
		if refused.Code != 1 || !strings.Contains(refused.Stderr, "an upgrade replaced") {
			t.Error(refused)
		}
	}

	close(stop)
	<-stopped
	link.Close()
	testkit.Eventually(t, "the old processes to end", func() bool { return !statusOf(t, gateway).OldProcessDraining })
	if n := nodesOf(t, gateway)["busy"]; n.State != nodes.Absent || n.LastReason != "peer_closed" || statusOf(t, gateway).Transfers != 0 {
		t.Errorf("got %+v", n)
	}
	gateway.WaitMetric(1, "meshgate_connections_closed_total", "reason", "peer_closed")
	relayEcho(t, peer.Connect(t))
	if n := nodesOf(t, gateway)["busy"]; n.State != nodes.Connected || n.Draining || n.Reconnects != 1 {
		t.Errorf("got %+v", n)
	}
}

func TestTheDoctorLeavesNoMarkOnARelayNode(t *testing.T) {
	r := startRelayRig(t, "")
	relayEcho(t, r.peer("exec", relayHost).Connect(t))
	files := testkit.CertFiles(t, r.ca.Node("exec"))
	doctor := testkit.Run(t, "doctor", "wss://"+relayHost, "--address", r.Addr(), "--ca", files.CA, "--cert", files.Cert, "--key", files.Key)
	if doctor.Code != 0 {
		t.Fatal(doctor)
	}
	unmarked := func(state nodes.State, reason string) {
		t.Helper()
		all := nodesOf(t, r.Gateway)
		if n := all["exec"]; len(all) != 1 || n.State != state || n.LastCause != "" || string(n.LastReason) != reason || n.Failures > 0 {
			t.Errorf("got %+v", all)
		}
	}
	unmarked(nodes.Connected, "")
	if result := r.Control("upgrade"); result.Code != 0 {
		t.Fatal(result)
	}
	testkit.Eventually(t, "the old process to end", func() bool { return !statusOf(t, r.Gateway).OldProcessDraining })
	unmarked(nodes.Absent, "shutdown")
	relayEcho(t, r.peer("exec", relayHost).Connect(t))
	unmarked(nodes.Connected, "shutdown")
}

func TestAStopServesOnUntilAnOldProcessHasEndedItsTransfer(t *testing.T) {
	t.Parallel()
	ca := testkit.NewCA(t, "mesh")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	config := strings.Replace(relayConfig(testkit.CertFiles(t, ca.Node("relay", relayHost)), hop.Addr, ""), "drain: 4s", "drain: 0s", 1)
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: config})
	link := testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: ca.Node("busy")}.Connect(t)
	cut := make(chan struct{})
	go func() {
		defer close(cut)
		for link.Echo(200_000) == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	testkit.Eventually(t, "the transfer", func() bool { return statusOf(t, gateway).Transfers == 1 })
	serveExpect(t, gateway.Control("upgrade"), 0, "1 relay connection")

	gateway.Signal(syscall.SIGTERM)
	time.Sleep(4 * time.Second) // Past the time for load balancers, and the drain.
	other := testkit.Peer{Address: gateway.Addr(), Host: relayHost, Cert: ca.Node("other")}.Connect(t)
	relayEcho(t, other)
	serveExpect(t, gateway.Control("wait", "--timeout", "0"), 1, "busy")
	if refused := gateway.Control("upgrade"); refused.Code != 1 || strings.Contains(refused.Stderr, "keeps serving") {
		t.Errorf("an upgrade during the stop: %v", refused)
	}
	select {
	case <-cut:
		t.Error("the transfer was cut")
	default:
	}

	link.Close()
	<-cut
	if code := relayCloseCode(other); code != websocket.CloseGoingAway {
		t.Errorf("close code %d", code)
	}
}
