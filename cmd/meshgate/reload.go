package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/admin"
)

func reloadCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "reload",
		Short: "Have the running gateway read its configuration again",
		Long: `Have the running gateway read its configuration again, and wait for the outcome.
It is all or nothing: after a failure the gateway serves as before, and the exit code is 1.`,
		Example: `
meshgate reload
meshgate reload --control-socket /run/meshgate/control.sock`,
	}, askGateway(admin.Client.Reload))
}

// askGateway makes a command of a request whose answer is a message to print.
func askGateway(request func(admin.Client, context.Context) (string, error)) func(*pflag.FlagSet) action {
	return func(flags *pflag.FlagSet) action {
		client := bindControlClient(flags)
		return func(ctx context.Context, _ []string) error {
			message, err := request(*client, ctx)
			if err == nil {
				fmt.Println(message)
			}
			return err
		}
	}
}
