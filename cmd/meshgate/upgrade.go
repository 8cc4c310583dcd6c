package main

import (
	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/admin"
)

func upgradeCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "upgrade",
		Short: "Move the running gateway's connections to the binary now on disk",
		Long: `Have the running gateway start the binary that is now at its path, and hand it the
listeners, every passthrough connection and every resumable link. Relay peers redial.
It works on meshgate connect too.
After a failure the old process serves as before, and the exit code is 1.`,
		Example: `
sudo install meshgate /usr/bin/ && sudo meshgate upgrade
meshgate upgrade --control-socket /run/meshgate/control.sock`,
	}, askGateway(admin.Client.Upgrade))
}
