package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/demo"
)

func demoCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "demo",
		Short: "Send traffic from built-in peers through a real gateway to a built-in hop",
		Long: `Start a stand-in for a Receptor hop, a real gateway and a few peers on free
loopback ports, send checked traffic through, and show one refusal. Then kill a
proxy under a tunnelled transfer, and show that no byte is lost. It needs no
root, no files and no network.`,
		Example: "meshgate demo",
	}, func(ctx context.Context, _ []string) error { return demo.Run(ctx, os.Stdout) })
}
