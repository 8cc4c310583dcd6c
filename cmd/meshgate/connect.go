package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/site"
)

// hostsTimeout is ample for the hosts file, which is all that the look-up of a peer's name is after.
const hostsTimeout = 500 * time.Millisecond

func connectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "connect",
		Short: "Run the site end of the tunnel",
		Long: `Carry a site's Receptor peers to the gateway over TLS or QUIC, so that their links
outlive anything between the two. Peers dial --listen with TLS, or with HTTP CONNECT.

SIGUSR2 hands the links to the binary now on disk, as meshgate upgrade does.`,
		Example: `
# On a node from AWX's bundle, with a hosts entry that sends the mesh's name to 127.0.0.1
meshgate connect --receptor-config /etc/receptor/receptor.conf

meshgate connect --gateway gateway.example.com:443 --ca mesh-ca.crt --cert node.crt --key node.key`,
		Annotations: map[string]string{ownsSignals: "true"},
	}
	flags := cmd.Flags()
	o := daemon.Options{Site: &site.Options{}, Flags: &config.Flags{}, Workers: 1}
	flags.StringVar(&o.Site.Gateway, "gateway", "", "dial the gateway at `HOST:PORT`, over UDP and TCP, or each of a list with commas")
	flags.StringVar(&o.Site.Listen, "listen", "127.0.0.1:27199", "accept local peers on `ADDR`")
	receptorConfig := flags.String("receptor-config", "",
		"take the gateway, the port to listen on and the certificates from the peer in `FILE`")
	flags.StringVar(&o.Site.CA, "ca", "", "trust the mesh CA in `FILE`")
	flags.StringVar(&o.Site.Cert, "cert", "", "show the node's certificate in `FILE`")
	flags.StringVar(&o.Site.Key, "key", "", "read the certificate's key from `FILE`")
	flags.StringVar(&o.Site.ServerName, "server-name", "",
		"send `NAME` as the SNI, and expect it in the gateway's certificate (default the gateway's host)")
	flags.StringVar(&o.Site.Transport, "transport", "auto",
		"use `TRANSPORT`: tls, quic, tcp for plain passthrough, or auto to try them in that order")
	flags.StringVar(&o.Site.Proxy, "proxy", "", "reach the gateway's TCP port through the proxy at `URL`, or none (default HTTPS_PROXY)")
	flags.DurationVar(&o.Site.Unresponsive, "unresponsive", 0,
		"close a tunnel that has been silent for `DURATION` (default the gateway's timeouts.unresponsive)")
	flags.StringVar(&o.Site.CongestionControl, "congestion-control", "auto",
		"send over TCP with `NAME`, such as bbr; system for the host's default, or auto for BBR where it helps")
	memory := flags.String("max-buffer-memory", "", "keep the links' large buffers within `SIZE` (default as for the gateway)")
	flags.StringVar(&o.Flags.MetricsListen, "metrics-listen", "", "serve /metrics, /healthz and /readyz on `ADDR`")
	flags.StringVar(&o.Flags.ControlSocket, "control-socket", "",
		"answer status, wait and upgrade at `PATH` (default beside the gateway's, as connect.sock)")
	flags.StringVar(&o.Flags.PIDFile, "pid-file", "", "keep the serving process's ID in `FILE`")
	check := flags.Bool("check", false, "only validate the flags and the certificates; bind and dial nothing")
	o.Flags.BindLog(flags)

	return define(cmd, func(ctx context.Context, _ []string) (err error) {
		o.Log = logging.Stderr(o.Flags.LogFormat, o.Flags.LogLevel)
		defer o.Log.Close()
		if *memory != "" {
			if o.Site.MaxBufferMemory, err = config.ParseMemory(*memory); err != nil {
				return usagef("--max-buffer-memory: %w", err)
			}
		}
		if *receptorConfig != "" {
			if err := followReceptor(ctx, &o, *receptorConfig, flags.Changed("listen")); err != nil {
				return usagef("--receptor-config: %w", err)
			}
		}
		if *check {
			return daemon.CheckSite(o)
		}
		resource.LimitHeap()
		o.Version, o.Flags.Listen = buildVersion(), []string{o.Site.Listen}
		return daemon.Run(o)
	})
}

// followReceptor fills in what the flags left out, from the peer that is to use the tunnel.
func followReceptor(ctx context.Context, o *daemon.Options, path string, listenGiven bool) error {
	node, err := receptor.ReadConfig(path)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this with sudo, or give the unit SupplementaryGroups= with the file's group", err)
	} else if err != nil {
		return err
	}
	peers := slices.DeleteFunc(node.Peers, func(peer receptor.Peer) bool { return !peer.UsesTLS() })
	if len(peers) == 0 {
		return fmt.Errorf("%s has no ws-peer or tcp-peer with TLS", path)
	}
	peer, local := peerForTunnel(ctx, peers)
	host, port := peer.URL.Hostname(), cmp.Or(peer.URL.Port(), "443")
	if !listenGiven {
		o.Site.Listen = net.JoinHostPort(cmp.Or(local, netip.MustParseAddr("127.0.0.1")).String(), port)
	}
	if err := cmp.Or(checkPortIsFree(node, o.Site.Listen), checkPortIsFree(node, o.Flags.MetricsListen)); err != nil {
		return err
	}
	if !local.IsValid() {
		o.Log.Warn("the peer's address does not lead here, so Receptor passes the tunnel by unless HTTPS_PROXY sends it",
			slog.String("peer", peer.URL.String()), slog.String("fix", wayIntoTunnel(peer, o.Site.Listen)))
	}
	site := o.Site
	site.Gateway = cmp.Or(site.Gateway, net.JoinHostPort(host, port))
	site.CA, site.Cert, site.Key = cmp.Or(site.CA, peer.CA), cmp.Or(site.Cert, peer.Cert), cmp.Or(site.Key, peer.Key)
	site.NameForAddresses = host
	if site.Transport != "tcp" && (site.CA == "" || site.Cert == "") {
		return fmt.Errorf("the tls-client of %s lacks rootcas, cert or key; give --ca, --cert and --key", peer.URL)
	}
	return nil
}

// checkPortIsFree refuses a port that Receptor needs, since the site starts first and would keep it from starting.
func checkPortIsFree(node *receptor.Config, listen string) error {
	host, port, _ := net.SplitHostPort(listen) // A later check explains a bad address.
	for _, listener := range node.Listeners {
		itsHost, itsPort, _ := net.SplitHostPort(listener)
		if port != "" && itsPort == port && overlap(host, itsHost) {
			return fmt.Errorf("the node listens on port %s too, so Receptor could not start once this had taken %s; "+
				"in %s, set that listener's bindaddr to the address at which other nodes dial this one, or give it another port",
				port, listen, node.File)
		}
	}
	return nil
}

// overlap reports whether two hosts cannot both be bound on one port.
func overlap(a, b string) bool {
	every := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	plain := strings.NewReplacer("localhost", "127.0.0.1").Replace
	return every(a) || every(b) || plain(a) == plain(b)
}

// wayIntoTunnel says how to make a peer dial the site. A hosts entry works only for a name.
func wayIntoTunnel(peer receptor.Peer, listen string) string {
	switch host := peer.URL.Hostname(); {
	case net.ParseIP(host) == nil:
		return "add to /etc/hosts: 127.0.0.1 " + host
	case peer.URL.Scheme == "wss":
		return "set HTTPS_PROXY=http://" + listen + " in Receptor's environment, and list in NO_PROXY the hosts that jobs reach over HTTPS"
	default:
		return "a tcp-peer ignores HTTPS_PROXY, so have it dial a name that the hop's certificate and the gateway's routes have, " +
			"lead that name to 127.0.0.1 in /etc/hosts, and give --gateway " + peer.URL.Host
	}
}

// peerForTunnel prefers a peer whose name leads to this host, and returns that address too.
func peerForTunnel(ctx context.Context, peers []receptor.Peer) (receptor.Peer, netip.Addr) {
	for _, peer := range peers {
		ctx, cancel := context.WithTimeout(ctx, hostsTimeout)
		addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", peer.URL.Hostname()) // Without any, it does not lead here.
		cancel()
		addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool { return !address.IsLoopback() })
		if len(addresses) > 0 {
			// IPv4 first, which every dialer tries.
			return peer, slices.MinFunc(addresses, func(a, b netip.Addr) int { return a.Unmap().Compare(b.Unmap()) }).Unmap()
		}
	}
	return peers[0], netip.Addr{}
}
