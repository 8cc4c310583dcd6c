package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/doctor"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/tunnel/site"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [URL]",
		Short: "Diagnose the path from this machine to a mesh ingress",
		Long: `Dial a mesh ingress as a Receptor node would, and name the first thing that is
wrong, with its fix. Run it on the node. It works through any ingress, obeys
HTTPS_PROXY, and never joins the mesh, so it is safe beside a running node.`,
		Example: `meshgate doctor --receptor-config /etc/receptor/receptor.conf
meshgate doctor wss://mesh.example.com --ca mesh-ca.crt --cert node.crt --key node.key
meshgate doctor wss://mesh.example.com --address 203.0.113.7:443 --json
meshgate doctor --receptor-config /etc/receptor/receptor.conf --gateway mesh.example.com:443`,
	}
	var d doctorFlags
	flags := cmd.Flags()
	flags.StringVar(&d.nodeConfig, "receptor-config", "", "take the peers and certificates from Receptor's config `FILE`")
	flags.StringVar(&d.ca, "ca", "", "trust the mesh CA in `FILE`")
	flags.StringVar(&d.cert, "cert", "", "show the node's certificate in `FILE`")
	flags.StringVar(&d.key, "key", "", "read the certificate's key from `FILE`")
	flags.StringVar(&d.options.Address, "address", "", "dial `HOST:PORT` instead of the URL's host")
	flags.StringVar(&d.tunnel.Gateway, "gateway", "", "also open each of the tunnel's carriers to `HOST:PORT`, as connect would")
	flags.StringVar(&d.tunnel.ServerName, "server-name", "", "with --gateway, expect `NAME` in the tunnel's certificate")
	flags.StringVar(&d.tunnel.Proxy, "proxy", "",
		"with --gateway, reach its TCP port through the proxy at `URL`, or none (default HTTPS_PROXY)")
	flags.DurationVar(&d.options.Timeout, "timeout", doctor.DefaultTimeout, "wait up to `DURATION` for each step")
	flags.BoolVar(&d.options.AllowTermination, "allow-termination", false, "accept a load balancer that ends TLS in front of a relay")
	flags.Func("min-validity", "fail if a certificate expires within `DURATION`, such as 14d", func(text string) (err error) {
		d.options.MinValidity, err = config.ParseDuration(text)
		return err
	})
	flags.BoolVar(&d.json, "json", false, "print JSON")
	return define(cmd, d.run)
}

type doctorFlags struct {
	nodeConfig, ca, cert, key string
	options                   doctor.Options
	tunnel                    site.Options
	json                      bool
}

func (d *doctorFlags) run(ctx context.Context, operands []string) error {
	if err := d.check(); err != nil {
		return usageError{doctor.WithFix(err)}
	}
	peers, err := d.peers(ctx, operands)
	for i := range peers {
		p := &peers[i]
		p.CA, p.Cert, p.Key = cmp.Or(d.ca, p.CA), cmp.Or(d.cert, p.Cert), cmp.Or(d.key, p.Key)
	}
	if err == nil && d.tunnel.Gateway != "" {
		err = d.checkCarriers(ctx, peers)
	}
	if err != nil {
		return usageError{doctor.WithFix(err)}
	}
	report, err := doctor.Run(ctx, peers, d.options)
	if err != nil {
		return errors.New("interrupted")
	}
	write := report.WriteText
	if d.json {
		write = report.WriteJSON
	}
	if err := write(os.Stdout); err != nil || report.OK {
		return err
	}
	return errReported
}

// checkCarriers shows the certificate of the first peer that has one, unless the flags give one.
func (d *doctorFlags) checkCarriers(ctx context.Context, peers []receptor.Peer) (err error) {
	o := d.tunnel
	o.Transport, o.CA, o.Cert, o.Key = "auto", d.ca, d.cert, d.key
	if i := slices.IndexFunc(peers, func(t receptor.Peer) bool { return t.Cert != "" }); i >= 0 {
		o.CA, o.Cert, o.Key, o.NameForAddresses = peers[i].CA, peers[i].Cert, peers[i].Key, peers[i].URL.Hostname()
	}
	// A hosts entry may send the gateway's name to the site end, which is then not the gateway.
	var listening netip.AddrPort
	if d.nodeConfig != "" && len(peers) > 0 {
		peer, local := peerForTunnel(ctx, peers)
		listening, _ = netip.ParseAddrPort(net.JoinHostPort(local.String(), cmp.Or(peer.URL.Port(), "443"))) // Invalid stands for none.
	}
	d.options.Carriers, err = site.CheckCarriers(ctx, o, listening)
	return err
}

func (d *doctorFlags) check() (err error) {
	if d.tunnel.Gateway == "" && d.tunnel != (site.Options{}) {
		return errors.New("--server-name and --proxy need --gateway")
	}
	if d.options.Timeout <= 0 {
		return errors.New("--timeout must be positive")
	}
	if (d.cert == "") != (d.key == "") {
		return errors.New("--cert and --key go together; they may name the same file")
	}
	for _, file := range []struct{ flag, path string }{{"ca", d.ca}, {"cert", d.cert}, {"key", d.key}} {
		if _, err := os.Stat(file.path); file.path != "" && err != nil {
			return fmt.Errorf("--%s: %w", file.flag, err)
		}
	}
	if d.options.Address != "" {
		if d.options.Address, err = receptor.ParseAddress(d.options.Address); err != nil {
			return fmt.Errorf("--address: %w", err)
		}
	}
	return nil
}

func (d *doctorFlags) peers(ctx context.Context, operands []string) (_ []receptor.Peer, err error) {
	node := &receptor.Config{}
	if d.nodeConfig != "" {
		if node, err = receptor.ReadConfig(d.nodeConfig); err != nil {
			return nil, fmt.Errorf("--receptor-config: %w", err)
		}
		d.options.Node, d.options.Release = node, receptor.AskRelease(ctx, "receptor")
	}
	switch {
	case len(operands) > 1:
		return nil, fmt.Errorf("doctor takes one URL, but got %d", len(operands))
	case len(operands) == 1:
		url, err := receptor.ParseURL(operands[0])
		if err != nil {
			return nil, err
		}
		peer, err := node.PeerFor(url)
		return []receptor.Peer{peer}, err
	case d.nodeConfig == "" && d.tunnel.Gateway != "":
		return nil, nil
	case d.nodeConfig == "":
		return nil, errors.New("doctor needs a URL, such as wss://mesh.example.com, or --receptor-config")
	case len(node.Peers) == 0 && !slices.ContainsFunc(node.Check(d.options.Release, nil), func(f receptor.Finding) bool { return f.Fatal }):
		return nil, fmt.Errorf("%s has no ws-peer or tcp-peer; give the URL to check as well", d.nodeConfig)
	default:
		return node.Peers, nil
	}
}
