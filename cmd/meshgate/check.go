package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/app"
	"github.com/meshgate/meshgate/internal/config"
)

func init() {
	register(command{
		name:    "check",
		summary: "Validate the configuration and print the effective routes",
		about: `Take the flags of serve, validate the configuration with its certificates, and print the
listeners and routes that would be served. It binds nothing, so it is safe beside a running
gateway. The exit code is 2 for a mistake, and 0 for a valid configuration, even with warnings.`,
		examples: `
meshgate check --config /etc/meshgate/meshgate.yaml
meshgate check --kubernetes --kubeconfig ~/.kube/config --namespace awx --json`,
		bind: func(set *pflag.FlagSet) action {
			asJSON := set.Bool("json", false, "print every setting and warning as JSON")
			flags := config.BindFlags(set)
			return func(ctx context.Context, _ []string) error { return check(ctx, flags, *asJSON) }
		},
	})
}

func check(ctx context.Context, flags *config.Flags, asJSON bool) error {
	settings, err := app.Check(ctx, flags)
	switch {
	case errors.As(err, new(app.ConfigError)):
		return badUsage(err)
	case err != nil:
		return err
	case asJSON:
		return settings.WriteJSON(os.Stdout)
	}
	if err := settings.WriteTables(os.Stdout); err != nil {
		return err
	}
	for _, warning := range settings.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
	_, err = fmt.Println("\nThe configuration is valid.")
	return err
}
