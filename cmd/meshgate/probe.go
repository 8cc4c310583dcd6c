package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
	"github.com/meshgate/meshgate/internal/doctor"
	"github.com/meshgate/meshgate/internal/receptor"
)

func probeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "probe ADDRESS",
		Short: "Check that each route of a running gateway leads to its hop",
		Long: `Take the flags of serve, dial each route's name through the gateway at ADDRESS, and check that
a certificate for that name answers. It needs no certificate of its own; helm test runs it.`,
		Example: `
meshgate probe 127.0.0.1:443 --config /etc/meshgate/meshgate.yaml
meshgate probe 203.0.113.7:443 --kubernetes --namespace awx`,
	}
	timeout := cmd.Flags().Duration("timeout", doctor.DefaultTimeout, "try each route for up to `DURATION`")
	flags := config.BindFlags(cmd.Flags())
	return define(cmd, func(ctx context.Context, operands []string) error {
		if len(operands) != 1 || *timeout <= 0 {
			return usagef("probe takes the gateway's address, as HOST:PORT, and a --timeout above zero")
		}
		address, err := receptor.ParseAddress(operands[0])
		if err != nil {
			return usageError{err}
		}
		settings, err := daemon.Check(ctx, flags)
		if err != nil {
			return err
		}
		printWarnings(settings)
		if len(settings.Proxy.Routes) == 0 {
			return errors.New("there is no route, so no peer can reach a hop")
		}
		for _, result := range doctor.ProbeRoutes(ctx, address, settings, *timeout) {
			verdict := "pass"
			if result.Result == doctor.Fail {
				verdict = "FAIL"
				err = errReported
			}
			fmt.Printf("%s  %s: %s\n", verdict, result.Peer, result.Detail)
		}
		return err
	})
}
