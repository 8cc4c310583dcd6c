package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/doctor"
)

func init() {
	register(command{
		name:     "doctor",
		operands: "[URL]",
		summary:  "Diagnose the path from this machine to a mesh ingress",
		about: `Dial a mesh ingress as a Receptor node would, and name the first thing that is
wrong, with its fix. Run it on the node. It works through any ingress, obeys
HTTPS_PROXY, and never joins the mesh, so it is safe beside a running node.`,
		examples: `meshgate doctor --receptor-config /etc/receptor/receptor.conf
meshgate doctor wss://mesh.example.com --ca mesh-ca.crt --cert node.crt --key node.key
meshgate doctor wss://mesh.example.com --address 203.0.113.7:443 --json`,
		bind: func(flags *pflag.FlagSet) action {
			var d doctorFlags
			flags.StringVar(&d.nodeConfig, "receptor-config", "", "take the peers and certificates from Receptor's config `FILE`")
			flags.StringVar(&d.ca, "ca", "", "trust the mesh CA in `FILE`")
			flags.StringVar(&d.cert, "cert", "", "show the node's certificate in `FILE`")
			flags.StringVar(&d.key, "key", "", "read the certificate's key from `FILE`")
			flags.StringVar(&d.address, "address", "", "dial `HOST:PORT` instead of the URL's host")
			flags.DurationVar(&d.options.Timeout, "timeout", doctor.DefaultTimeout, "wait up to `DURATION` for each step")
			flags.BoolVar(&d.options.AllowTermination, "allow-termination", false, "accept a load balancer that ends TLS in front of a relay")
			flags.BoolVar(&d.json, "json", false, "print JSON")
			return d.run
		},
	})
}

type doctorFlags struct {
	nodeConfig, ca, cert, key, address string
	options                            doctor.Options
	json                               bool
}

func (d *doctorFlags) run(ctx context.Context, operands []string) error {
	if err := d.check(); err != nil {
		return badUsage(err)
	}
	targets, err := d.targets(operands)
	if err != nil {
		return badUsage(err)
	}
	for i := range targets {
		t := &targets[i]
		t.Address, t.CA, t.Cert, t.Key = d.address, cmp.Or(d.ca, t.CA), cmp.Or(d.cert, t.Cert), cmp.Or(d.key, t.Key)
	}
	report, err := doctor.Run(ctx, targets, d.options)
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

func (d *doctorFlags) check() (err error) {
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
	if d.address != "" {
		if d.address, err = doctor.ParseAddress(d.address); err != nil {
			return fmt.Errorf("--address: %w", err)
		}
	}
	return nil
}

func (d *doctorFlags) targets(operands []string) (_ []doctor.Target, err error) {
	node := &doctor.NodeConfig{}
	if d.nodeConfig != "" {
		if node, err = doctor.ReadNodeConfig(d.nodeConfig); err != nil {
			return nil, fmt.Errorf("--receptor-config: %w", err)
		}
	}
	switch {
	case len(operands) > 1:
		return nil, fmt.Errorf("doctor takes one URL, but got %d", len(operands))
	case len(operands) == 1:
		url, err := doctor.ParseURL(operands[0])
		if err != nil {
			return nil, err
		}
		target, err := node.Target(url)
		return []doctor.Target{target}, err
	case d.nodeConfig == "":
		return nil, errors.New("doctor needs a URL, such as wss://mesh.example.com, or --receptor-config")
	case len(node.Peers) == 0:
		return nil, fmt.Errorf("%s has no ws-peer or tcp-peer; give the URL to check as well", d.nodeConfig)
	default:
		return node.Peers, nil
	}
}
