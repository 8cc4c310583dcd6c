//go:build unix

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// receptorConfig writes a node's file, with a tls-client and then these entries.
func (r *tunnelRig) receptorConfig(entries string) string {
	files := testkit.CertFiles(r.t, r.node)
	return testkit.WriteFile(r.t, r.dir, "receptor.conf",
		fmt.Sprintf("- node: {id: exec}\n- tls-client: {name: tls, cert: %q, key: %q, rootcas: %q}\n%s", files.Cert, files.Key, files.CA, entries))
}

func TestConnectLeavesTheNodeItsOwnPort(t *testing.T) {
	r := newTunnelRig(t)
	for entry, clashes := range map[string]bool{
		"tcp-listener: {port: %d}":                        true,
		"ws-listener: {port: %d, bindaddr: '::'}":         true,
		"ws-listener: {port: %d, bindaddr: localhost}":    true,
		"control-service: {tcplisten: '127.0.0.1:%d'}":    true,
		"tcp-listener: {port: %d, bindaddr: 192.0.2.7}":   false,
		"udp-listener: {port: %d}":                        false,
		"tcp-listener: {port: 1, allowedpeers: [node%d]}": false,
	} {
		port := testkit.Port(t, r.listen)
		conf := r.receptorConfig(fmt.Sprintf("- ws-peer: {address: 'wss://localhost:%d', tls: tls}\n- "+entry, port, port))
		args := []string{"connect", "--receptor-config", conf, "--gateway", r.address}
		result := testkit.Run(t, append(args, "--check")...)
		if !clashes {
			if result.Code != 0 {
				t.Errorf("with %s: %v", entry, result)
			}
			continue
		}
		for _, result := range []testkit.Result{result, testkit.Run(t, args...)} {
			if result.Code != 2 || !strings.Contains(result.Stderr, "bindaddr") {
				t.Errorf("with %s: %v", entry, result)
			}
		}
	}
}

func TestConnectsMetricsLeaveTheNodeItsOwnPort(t *testing.T) {
	r := newTunnelRig(t)
	conf := r.receptorConfig(fmt.Sprintf("- ws-peer: {address: 'wss://localhost:%d', tls: tls}\n- tcp-listener: {port: %d}",
		testkit.Port(t, r.listen), testkit.Port(t, r.metrics)))
	result := testkit.Run(t, "connect", "--check", "--receptor-config", conf, "--gateway", r.address, "--metrics-listen", r.metrics)
	if result.Code != 2 || !strings.Contains(result.Stderr, "had taken "+r.metrics) {
		t.Error(result)
	}
}

func TestAPeerThatDialsAnAddressIsToldAWayIntoTheTunnel(t *testing.T) {
	r := newTunnelRig(t)
	// Nothing dials this address: it is only the target of a CONNECT.
	target := fmt.Sprint("192.0.2.7:", testkit.Port(t, r.listen))
	conf := r.receptorConfig("- tcp-peer: {address: '" + target + "', tls: tls}")
	args := []string{"connect", "--receptor-config", conf, "--gateway", r.address, "--server-name", "gateway"}
	if advice := testkit.Run(t, append(args, "--check")...).Stderr; !strings.Contains(advice, "have it dial a name") {
		t.Error(advice)
	}

	r.receptorConfig("- ws-peer: {address: 'wss://" + target + "', tls: tls}")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: r.ca.Node("hop", "192.0.2.7")})
	routes := fmt.Sprintf("[{host: 192.0.2.7, backends: [%q]}]", hop.Addr)
	r.gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, r.ca, r.address, routes)})
	r.site = testkit.Start(t, slices.Concat([]string{testkit.Binary(t)}, args, r.controlFlags())...)
	tunnelWaitLog(t, r.site, "tunnel opened", 1)
	advised := regexp.MustCompile(`HTTPS_PROXY=http://(\S+)`).FindStringSubmatch(r.site.Log())
	if advised == nil || strings.Contains(r.site.Log(), "/etc/hosts") {
		t.Fatal(r.site.Log())
	}
	r.listen = advised[1]
	r.echo(testkit.Peer{Address: target, Cert: r.node, DialContext: r.viaConnect(target)})
}
