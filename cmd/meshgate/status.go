package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/admin"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show routes, backends, live connections and recent refusals",
		Long: `Show a running gateway's routes, backends, live connections and recent refusals.
Filters narrow the connections and the refusals; all of those given must match.`,
		Example: `
meshgate status
meshgate status --route mesh.example.com --state held
meshgate status --activity transfer               # who would lose a job to a cut?
meshgate status --backend-local 10.42.0.9:51234   # who is this, in the hop's log?
meshgate status --json | jq '.connections[].peer'`,
	}
	flags := cmd.Flags()
	var filter admin.Filter
	flags.StringVar(&filter.Route, "route", "", "only the route with this `HOST`")
	flags.StringVar(&filter.SNI, "sni", "", "only this SNI, or a `PATTERN` such as '*.example.com'")
	flags.StringVar(&filter.Node, "node", "", "only this node ID, or a `PATTERN` such as 'exec-*'")
	flags.StringVar(&filter.Peer, "peer", "", "only peers at this `ADDR`: an IP, a CIDR range or IP:port")
	flags.StringVar(&filter.Backend, "backend", "", "only connections to this `BACKEND`")
	flags.StringVar(&filter.BackendLocal, "backend-local", "", "only connections that the hop sees as coming from this `ADDR`")
	flags.StringVar(&filter.State, "state", "", "only this `STATE`: hello, dialing, held or open")
	flags.StringVar(&filter.Activity, "activity", "", "only this `ACTIVITY`: idle, job or transfer")
	flags.StringVar(&filter.Search, "search", "", "only those with this `TEXT` in a name or an address")
	flags.IntVar(&filter.Limit, "limit", 0, "list at most `N` connections, oldest first (default all)")
	asJSON := flags.Bool("json", false, "print JSON")
	client := bindControlClient(cmd)

	return define(cmd, func(ctx context.Context, _ []string) error {
		if err := checkFilter(&filter); err != nil {
			return err
		}
		answer, err := client.Status(ctx, filter)
		if err != nil {
			return err
		}
		if *asJSON {
			return admin.WriteJSON(os.Stdout, answer)
		}
		return admin.WriteText(os.Stdout, answer)
	})
}

func checkFilter(filter *admin.Filter) error {
	// Beside a gateway, MESHGATE_ROUTE holds its HOST=BACKEND and is no filter.
	if strings.Contains(filter.Route, "=") && filter.Route == strings.TrimSpace(os.Getenv("MESHGATE_ROUTE")) {
		filter.Route = ""
	}
	if err := filter.Validate(); err != nil {
		return usagef("--%s", strings.ReplaceAll(err.Error(), "\n", "\n--"))
	}
	return nil
}

// bindControlClient declares --control-socket for a command that talks to a gateway.
func bindControlClient(cmd *cobra.Command) *admin.Client {
	client := new(admin.Client)
	cmd.Flags().StringVar(&client.Socket, "control-socket", "",
		"use the control socket at `PATH` (default this user's, then the systemd service's)")
	return client
}
