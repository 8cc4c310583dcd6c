package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the configuration and print the effective routes",
		Long: `Take the flags of serve, validate the configuration with its certificates, and print the
listeners and routes that would be served. It binds nothing, so it is safe beside a running
gateway. The exit code is 2 for a mistake, and 0 for a valid configuration, even with warnings.
With an awx block, it also warns of each route or hop that AWX and the gateway do not both have.

Where meshgate.service is installed, check without flags takes the service's flags and variables.
Run by root, it also tries every key and certificate as the service's user.`,
		Example: `
sudo meshgate check
meshgate check --config draft.yaml
meshgate check --kubernetes --kubeconfig ~/.kube/config --namespace awx --json`,
	}
	asJSON := cmd.Flags().Bool("json", false, "print every setting and warning as JSON")
	noService := cmd.Flags().Bool("no-service", false, "take no account of this machine's meshgate.service")
	flags := config.BindFlags(cmd.Flags())
	return define(cmd, func(ctx context.Context, _ []string) error {
		var given []string
		cmd.Flags().Visit(func(flag *pflag.Flag) { given = append(given, flag.Name) })
		given = slices.DeleteFunc(given, func(name string) bool { return name == "json" || name == "no-service" })
		settings, err := checkForService(ctx, flags, given, *noService)
		if err != nil {
			return err
		}
		settings.Warnings = append(settings.Warnings, awx.Check(ctx, settings)...)
		if *asJSON {
			return settings.WriteJSON(os.Stdout)
		}
		if err := settings.WriteTables(os.Stdout); err != nil {
			return err
		}
		printWarnings(settings)
		_, err = fmt.Println("\nThe configuration is valid.")
		return err
	})
}

// checkForService checks the installed service's own configuration, unless the flags given describe another.
func checkForService(ctx context.Context, flags *config.Flags, given []string, noService bool) (*config.Settings, error) {
	if noService {
		return daemon.Check(ctx, flags)
	}
	service, err := daemon.InstalledService(ctx)
	if err != nil && len(given) == 0 {
		return nil, usagef("%w\nRun it with sudo, or give --config", err)
	}
	if service == nil {
		return daemon.Check(ctx, flags)
	}
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	serviceFlags := config.BindFlags(set)
	err = set.Parse(service.Args)
	ownFile := filepath.Clean(cmp.Or(serviceFlags.Config, service.Env["MESHGATE_CONFIG"]))
	file, _ := filepath.Abs(flags.Config)
	own := len(given) == 0 || slices.Equal(given, []string{"config"}) && file == ownFile
	if own {
		fmt.Fprintln(os.Stderr, "Checking meshgate.service: meshgate", strings.Join(service.Args, " "))
		for name, value := range service.Env {
			if strings.HasPrefix(name, "MESHGATE_") || name == "KUBECONFIG" {
				os.Setenv(name, value)
			}
		}
		if err := errors.Join(err, config.ApplyEnv(set)); err != nil {
			return nil, usageError{err}
		}
		flags = serviceFlags
	}
	settings, err := daemon.Check(ctx, flags)
	if err != nil {
		return nil, err
	}
	return settings, daemon.CheckAccess(service, flags, settings, own)
}

func printWarnings(settings *config.Settings) {
	for _, warning := range settings.Warnings {
		fmt.Fprintln(os.Stderr, "warning:", warning)
	}
}
