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

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/daemon"
	"github.com/meshgate/meshgate/internal/logging"
)

const (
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
	// A command exits by itself when it fails, so this is cobra's refusal of the command line.
	if cmd, err := rootCommand().ExecuteC(); err != nil {
		exit(usagef("%s\nSee '%s --help'", strings.TrimSpace(err.Error()), cmd.CommandPath()))
	}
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

// define completes cmd, whose flags are declared. It calls run once the command line and
// the environment have set them. The command takes operands only if cmd.Use shows some.
func define(cmd *cobra.Command, run func(ctx context.Context, operands []string) error) *cobra.Command {
	cmd.Example = "  " + strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n", "\n  ")
	if cmd.Use == cmd.Name() {
		cmd.Args = noOperands
	}
	cmd.Flags().SortFlags = false
	completeFlagValues(cmd)

	cmd.PreRunE = func(*cobra.Command, []string) error { return config.ApplyEnv(cmd.Flags()) }
	cmd.Run = func(_ *cobra.Command, operands []string) {
		ctx := cmd.Context()
		if cmd.Annotations[ownsSignals] == "" {
			var stop context.CancelFunc
			ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal then ends the process.
		}
		if err := run(ctx, operands); err != nil {
			exit(err)
		}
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

// usageError is bad usage or configuration.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exit prints err, unless that has been done, and ends the process with its code.
func exit(err error) {
	if errors.Is(err, daemon.ErrRestart) {
		os.Exit(exitRestart)
	}
	if !errors.Is(err, errReported) && !errors.Is(err, daemon.ErrLogged) {
		logging.PrintError("meshgate: " + err.Error())
	}
	if errors.As(err, new(usageError)) || errors.As(err, new(daemon.ConfigError)) {
		os.Exit(exitUsage)
	}
	os.Exit(exitFailure)
}
