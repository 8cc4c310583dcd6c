// Command meshgate is a gateway into an Ansible Receptor mesh.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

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

	defaultCommand = "serve"
)

// command is one subcommand. Its own file registers it from init.
type command struct {
	name string
	// operands is how the usage line shows the arguments after the flags, such
	// as "URL". Without it, the command is given none.
	operands string
	// summary is the command's line in the list of commands.
	summary string
	// about opens the command's own help, in place of the summary.
	about string
	// examples are shell lines, which the help indents.
	examples string
	// ownsSignals keeps SIGINT and SIGTERM from cancelling the context.
	ownsSignals bool
	// bind declares the flags and returns what to run once they are parsed.
	bind func(flags *pflag.FlagSet) action
}

// action runs a command. An error is printed, and the exit code is 1 unless
// it comes from [badUsage].
type action func(ctx context.Context, operands []string) error

var commands = map[string]command{}

func register(c command) { commands[c.name] = c }

// errReported exits 1 silently: the command has already said what went wrong.
var errReported = errors.New("failure already reported")

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// badUsage marks err as bad usage or configuration, which exits 2.
func badUsage(err error) error { return usageError{err} }

func main() {
	err := dispatch(os.Args[1:])
	if err != nil && !errors.Is(err, errReported) && !errors.Is(err, daemon.ErrRestart) {
		logging.PrintError("meshgate: " + err.Error())
	}
	os.Exit(exitCode(err))
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return exitSuccess
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, daemon.ErrRestart):
		return exitRestart
	default:
		return exitFailure
	}
}

func dispatch(args []string) error {
	name, named := defaultCommand, len(args) > 0 && !strings.HasPrefix(args[0], "-")
	switch {
	case named:
		name, args = args[0], args[1:]
	case len(args) == 1 && args[0] == "--version":
		name, args = "version", nil
	}
	if name == "help" {
		if len(args) == 0 || args[0] == "help" || strings.HasPrefix(args[0], "-") {
			printOverview(os.Stdout)
			return nil
		}
		name, args = args[0], []string{"--help"}
	}
	c, known := commands[name]
	if !known {
		return badUsage(fmt.Errorf("unknown command %.100q; the commands are %s", name, strings.Join(commandNames(), ", ")))
	}
	err := c.run(args)
	if !errors.Is(err, pflag.ErrHelp) {
		return err
	}
	if named {
		c.printHelp(os.Stdout)
	} else {
		printOverview(os.Stdout)
	}
	return nil
}

func (c command) flags() (*pflag.FlagSet, action) {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	return flags, c.bind(flags)
}

func (c command) run(args []string) error {
	flags, act := c.flags()
	if err := flags.Parse(args); err != nil {
		return badUsage(fmt.Errorf("%w\nSee 'meshgate %s --help'", err, c.name))
	}
	if c.operands == "" && flags.NArg() > 0 {
		return badUsage(c.strayOperand(flags.Arg(0)))
	}
	if err := config.ApplyEnv(flags); err != nil {
		return badUsage(err)
	}
	ctx := context.Background()
	if !c.ownsSignals {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // A second signal then ends the process.
	}
	return act(ctx, flags.Args())
}

func (c command) strayOperand(operand string) error {
	if _, isCommand := commands[operand]; isCommand && c.name == defaultCommand {
		return fmt.Errorf("the command goes before its flags: meshgate %s [flags]", operand)
	}
	return fmt.Errorf("%s takes no argument, but got %.100q\nSee 'meshgate %[1]s --help'", c.name, operand)
}
