package main

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/resource"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway (the default command)",
		Long: `Run the gateway: accept Receptor peers, and send each to the hop that its SNI names.
With no route, config file or cluster, everything goes to 127.0.0.1:27199.

SIGHUP reloads the configuration, and SIGUSR2 hands every connection to the binary
now on disk. SIGTERM and Ctrl-C drain and exit; a second signal stops at once.`,
		Example: `
# One hop, on port 443
meshgate --route mesh.example.com=hop:27199

# A standby hop, peers that dial by IP, and metrics
meshgate --listen :8443 --route mesh.example.com=hop-a,hop-b --route 203.0.113.7=hop-a \
  --metrics-listen 127.0.0.1:9090

# Routes from a file that is reloaded when it changes, or from the cluster
meshgate --config /etc/meshgate/meshgate.yaml
meshgate --kubernetes --namespace awx`,
		Annotations: map[string]string{ownsSignals: "true"},
	}
	flags := config.BindFlags(cmd.Flags())
	return define(cmd, func(context.Context, []string) error {
		log := logging.Stderr(flags.LogFormat, flags.LogLevel)
		defer log.Close()

		resource.LimitHeap()
		// An event loop keeps its processor while it waits in the kernel, so the
		// rest of the program needs as many again.
		workers := runtime.GOMAXPROCS(0)
		runtime.GOMAXPROCS(2 * workers)

		return daemon.Run(daemon.Options{Flags: flags, Log: log, Version: buildVersion(), Workers: workers})
	})
}
