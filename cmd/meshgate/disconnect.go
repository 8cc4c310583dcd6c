package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func disconnectCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "disconnect ID",
		Short: "Close one connection",
		Long: `Close one connection, by its ID in 'meshgate status'.
A job that is uploading over it fails, and the peer is free to redial.`,
		Example: `
meshgate status --peer 203.0.113.7
meshgate disconnect 42`,
	}, bindDisconnect)
}

func bindDisconnect(flags *pflag.FlagSet) action {
	client := bindControlClient(flags)
	return func(ctx context.Context, operands []string) error {
		if len(operands) != 1 {
			return badUsage(errors.New("disconnect takes one connection ID; 'meshgate status' lists them"))
		}
		id, err := strconv.ParseUint(operands[0], 10, 64)
		if err != nil {
			return badUsage(fmt.Errorf("%.100q is not a connection ID; 'meshgate status' lists them", operands[0]))
		}
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		if err := client.Disconnect(ctx, id); err != nil {
			return err
		}
		_, err = fmt.Printf("closed connection %d\n", id)
		return err
	}
}
