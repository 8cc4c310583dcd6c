package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/admin"
)

// These commands change a running gateway, through its control socket.

func upgradeCommand() *cobra.Command {
	return askGateway(&cobra.Command{
		Use:   "upgrade",
		Short: "Move the running gateway's connections to the binary now on disk",
		Long: `Have the running gateway start the binary that is now at its path, and hand it the
listeners, every passthrough connection and every resumable link. Relay peers redial.
It works on meshgate connect too.
After a failure the old process serves as before, and the exit code is 1.`,
		Example: `
sudo install meshgate /usr/bin/ && sudo meshgate upgrade
meshgate upgrade --control-socket /run/meshgate/control.sock`,
	}, admin.Client.Upgrade)
}

func reloadCommand() *cobra.Command {
	return askGateway(&cobra.Command{
		Use:   "reload",
		Short: "Have the running gateway read its configuration again",
		Long: `Have the running gateway read its configuration again, and wait for the outcome.
It is all or nothing: after a failure the gateway serves as before, and the exit code is 1.`,
		Example: `
meshgate reload
meshgate reload --control-socket /run/meshgate/control.sock`,
	}, admin.Client.Reload)
}

// askGateway makes a command of a request whose answer is a message to print.
func askGateway(cmd *cobra.Command, request func(admin.Client, context.Context) (string, error)) *cobra.Command {
	client := bindControlClient(cmd)
	return define(cmd, func(ctx context.Context, _ []string) error {
		message, err := request(*client, ctx)
		if err == nil {
			fmt.Println(message)
		}
		return err
	})
}

func disconnectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "disconnect ID",
		Short: "Close one connection",
		Long: `Close one connection, by its ID in 'meshgate status'.
A job that is uploading over it fails, and the peer is free to redial.`,
		Example: `
meshgate status --peer 203.0.113.7
meshgate disconnect 42`,
	}
	client := bindControlClient(cmd)
	return define(cmd, func(ctx context.Context, operands []string) error {
		if len(operands) != 1 {
			return usagef("disconnect takes one connection ID; 'meshgate status' lists them")
		}
		id, err := strconv.ParseUint(operands[0], 10, 64)
		if err != nil {
			return usagef("%.100q is not a connection ID; 'meshgate status' lists them", operands[0])
		}
		if err := client.Disconnect(ctx, id); err != nil {
			return err
		}
		_, err = fmt.Printf("closed connection %d\n", id)
		return err
	})
}
