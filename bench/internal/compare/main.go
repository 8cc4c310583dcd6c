// Package compare measures meshgate beside other proxies, and judges each of its
// targets. Times on a shared machine drift, so it runs the proxies in short,
// shuffled rounds, and judges by the ratios within each round.
package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/bench/internal/rig"
)

type options struct {
	rounds, idle int
	extraTime    time.Duration
	peers, only  []string
	binary, page string
	asNobody     bool
}

const help = `Usage: go run ./bench compare [flags]

Starts meshgate beside NGINX, HAProxy and Traefik, and prints each target with its
ratio and verdict. It needs Linux, two cores and a quiet machine, and takes under
seven minutes. The real jobs need receptor and ansible-runner on PATH.

  go run ./bench compare --only bulk,idle --extra-time 1m
  go run ./bench compare --peer haproxy=/opt/haproxy/sbin/haproxy --write docs/performance.md

`

// Main runs the command and returns its exit code.
func Main(args []string) int {
	opts, err := parseFlags(args)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench compare:", err)
		return 2
	}
	if code, done := rig.Isolate(); done {
		return code
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, opts); err != nil {
		fmt.Fprintln(os.Stderr, "bench compare:", err)
		if errors.Is(err, errBadPeer) {
			return 2
		}
		return 1
	}
	return 0
}

func parseFlags(args []string) (opts options, err error) {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	flags := pflag.NewFlagSet("compare", pflag.ContinueOnError)
	flags.StringSliceVar(&opts.only, "only", nil, "workloads to run, of "+strings.Join(names, ", "))
	flags.StringArrayVar(&opts.peers, "peer", nil, "a build to use in place of PATH's, as nginx=PATH, haproxy=PATH or traefik=PATH; repeatable")
	flags.DurationVar(&opts.extraTime, "extra-time", 0, "more time for each workload, while a verdict is unclear")
	flags.IntVar(&opts.rounds, "rounds", 1000, "most rounds of a workload")
	flags.IntVar(&opts.idle, "idle-connections", 8000, "connections in the memory and upgrade workloads")
	flags.StringVar(&opts.binary, "binary", "", "meshgate binary to measure, in place of a fresh build")
	flags.StringVar(&opts.page, "write", "", "also put the results between the marks in this Markdown file")
	flags.BoolVar(&opts.asNobody, "unprivileged", false, "when started as root, run the proxies as user 65534")
	flags.Usage = func() { fmt.Print(help, flags.FlagUsagesWrapped(120)) }
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	for _, name := range opts.only {
		if !slices.Contains(names, name) {
			return opts, fmt.Errorf("--only %q is not one of %s", name, strings.Join(names, ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case opts.rounds < 1:
		return opts, errors.New("--rounds must be at least 1")
	case opts.extraTime < 0 || opts.extraTime > time.Hour:
		return opts, errors.New("--extra-time must be from 0s to 1h")
	case opts.idle < 1 || opts.idle > 25_000:
		return opts, errors.New("--idle-connections must be from 1 to 25000")
	case opts.page != "" && len(opts.only) > 0:
		return opts, errors.New("--write replaces every row, so it cannot go with --only")
	case opts.page != "":
		_, _, err = splitPage(opts.page)
	}
	return opts, err
}

// run goes on past a workload that fails, so that one fault does not cost a whole run.
func run(ctx context.Context, opts options) error {
	lab, err := newLab(ctx, opts)
	if err != nil {
		return err
	}
	defer lab.close()
	var rows []row
	var failures []error
	for _, w := range workloads {
		if len(opts.only) > 0 && !slices.Contains(opts.only, w.name) || ctx.Err() != nil {
			continue
		}
		t, err := lab.try(w)
		if skip, ok := errors.AsType[cannotRun](err); ok {
			fmt.Fprintf(os.Stderr, "%s: left out, since %s\n", w.name, skip)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
		}
		for _, g := range w.goals {
			rows = append(rows, t.row(g))
		}
		fmt.Fprintf(os.Stderr, "%s: %d rounds in %s\n", w.name, len(t.rounds), time.Since(t.began).Round(time.Second))
	}
	if len(rows) == 0 {
		return errors.New("no workload can run on this system")
	}
	results := lab.describe() + "\n\n" + table(rows)
	fmt.Print(results)
	if err := errors.Join(append(failures, ctx.Err())...); err != nil || opts.page == "" {
		return err
	}
	return writePage(opts.page, results)
}
