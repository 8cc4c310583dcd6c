package main

import (
	"context"
	"os"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/demo"
)

func init() {
	register(command{
		name:    "demo",
		summary: "Send traffic from built-in peers through a real gateway to a built-in hop",
		about: `Start a stand-in for a Receptor hop, a real gateway and a few peers on free
loopback ports, send checked traffic through, and show one refusal. Then kill a
proxy under a tunnelled transfer, and show that no byte is lost. It needs no
root, no files and no network.`,
		examples: "meshgate demo",
		bind: func(*pflag.FlagSet) action {
			return func(ctx context.Context, _ []string) error { return demo.Run(ctx, os.Stdout) }
		},
	})
}
