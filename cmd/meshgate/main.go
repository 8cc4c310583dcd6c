// Command meshgate is a gateway into an Ansible Receptor mesh.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
	"github.com/meshgate/meshgate/internal/logging"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
	// exitRestart is EX_TEMPFAIL. The unit counts it as a success, and starts the service again.
	exitRestart = 75

	// ownsSignals is the annotation that keeps SIGINT and SIGTERM from cancelling a command's context.
	ownsSignals = "ownsSignals"
)

const helpFooter = `
Every flag can be set in the environment: --some-flag is MESHGATE_SOME_FLAG.
Exit codes: 0 success, 1 failure at run time, 2 bad usage or configuration.
`

func main() {
	cmd, err := rootCommand().ExecuteC()
	if err != nil && !errors.As(err, new(actionError)) {
		err = badUsage(fmt.Errorf("%s\nSee '%s --help'", strings.TrimSpace(err.Error()), cmd.CommandPath()))
	}
	if err != nil && !isSilent(err) {
		logging.PrintError("meshgate: " + err.Error())
	}
	os.Exit(exitCode(err))
}

func rootCommand() *cobra.Command {
	// Without a command, meshgate serves.
	root := serveCommand()
	root.Use, root.Args = "meshgate", nil
	root.Short = "A gateway into an Ansible Receptor mesh"
	root.Long = "meshgate is a gateway into an Ansible Receptor mesh. Without a command, it runs serve."
	root.SilenceErrors, root.SilenceUsage = true, true
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsagesWrapped 100") + helpFooter)

	root.Version = describeBuild()
	root.SetVersionTemplate("{{.Version}}\n")
	root.Flags().Bool("version", false, "print the version") // Cobra's own would also take -v.

	cobra.EnableCommandSorting = false
	root.AddCommand(
		serveCommand(),
		connectCommand(),
		checkCommand(),
		statusCommand(),
		nodesCommand(),
		reloadCommand(),
		upgradeCommand(),
		waitCommand(),
		disconnectCommand(),
		doctorCommand(),
		probeCommand(),
		sidecarCommand(),
		initSidecarCommand(),
		demoCommand(),
		versionCommand(),
		completionCommand(root),
		manCommand(root),
	)

	// Left alone, cobra exits 0 when asked for help on a command that does not exist.
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, names []string) error {
		_, _, err := root.Find(names)
		return err
	}
	return root
}

// action runs a command. An error is printed, and the exit code is 1 unless
// it comes from [badUsage].
type action func(ctx context.Context, operands []string) error

// define completes cmd. bind declares its flags, and returns what to run once the
// command line and the environment have set them. It takes operands only if cmd.Use shows some.
func define(cmd *cobra.Command, bind func(*pflag.FlagSet) action) *cobra.Command {
	cmd.Example = "  " + strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n", "\n  ")
	if cmd.Use == cmd.Name() {
		cmd.Args = noOperands
	}
	cmd.Flags().SortFlags = false
	act := bind(cmd.Flags())
	completeFlagValues(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) error { return config.ApplyEnv(cmd.Flags()) }
	cmd.RunE = func(_ *cobra.Command, operands []string) error {
		ctx := cmd.Context()
		if cmd.Annotations[ownsSignals] == "" {
			var stop context.CancelFunc
			ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal then ends the process.
		}
		if err := act(ctx, operands); err != nil {
			return actionError{err}
		}
		return nil
	}
	return cmd
}

func noOperands(cmd *cobra.Command, operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("%s takes no argument, but got %.100q", cmd.Name(), operands[0])
	}
	return nil
}

// errReported exits 1 silently: the command has already said what went wrong.
var errReported = errors.New("failure already reported")

func isSilent(err error) bool {
	return errors.Is(err, errReported) || errors.Is(err, daemon.ErrLogged) || errors.Is(err, daemon.ErrRestart)
}

// actionError tells a command's own failure from cobra's refusal of the command line.
type actionError struct{ error }

func (e actionError) Unwrap() error { return e.error }

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// badUsage marks err as bad usage or configuration, which exits 2.
func badUsage(err error) error { return usageError{err} }

func exitCode(err error) int {
	switch {
	case err == nil:
		return exitSuccess
	case errors.As(err, new(usageError)), errors.As(err, new(daemon.ConfigError)):
		return exitUsage
	case errors.Is(err, daemon.ErrRestart):
		return exitRestart
	default:
		return exitFailure
	}
}
