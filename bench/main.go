// Bench measures meshgate: beside other proxies, under load, and over time.
package main

import (
	"fmt"
	"io"
	"os"

	"github.com/meshgate/meshgate/bench/internal/compare"
	"github.com/meshgate/meshgate/bench/internal/load"
	"github.com/meshgate/meshgate/bench/internal/recording"
	"github.com/meshgate/meshgate/bench/internal/soak"
)

var commands = []struct {
	name, summary string
	run           func(args []string) int
}{
	{"compare", "measure meshgate beside NGINX, HAProxy and Traefik", compare.Main},
	{"load", "size a gateway of your own with Receptor-like peers", load.Main},
	{"record", "tap a live Receptor mesh, for the replays of compare", recording.Main},
	{"soak", "reload, upgrade and lean on a busy gateway, and check that it loses nothing", soak.Main},
}

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	if len(args) == 0 {
		usage(os.Stderr)
		return 2
	}
	for _, command := range commands {
		if command.name == args[0] {
			return command.run(args[1:])
		}
	}
	if args[0] == "help" || args[0] == "-h" || args[0] == "--help" {
		usage(os.Stdout)
		return 0
	}
	fmt.Fprintf(os.Stderr, "bench: unknown command %q\n\n", args[0])
	usage(os.Stderr)
	return 2
}

func usage(out io.Writer) {
	fmt.Fprint(out, "Usage: go run ./bench COMMAND [flags]\n\n")
	for _, command := range commands {
		fmt.Fprintf(out, "  %-8s %s\n", command.name, command.summary)
	}
	fmt.Fprint(out, "\nEach command explains its flags with --help.\n")
}
