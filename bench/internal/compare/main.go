// Package compare measures meshgate beside other proxies. Times on a shared
// machine drift, so it runs them in shuffled rounds, and judges by the ratios
// within each round.
package compare

import (
	"context"
	"encoding/json"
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

// suite is one table of the comparison.
type suite struct {
	name string
	run  func(*lab) (table, error)
}

type options struct {
	minRounds, rounds, idle int
	time, extraTime         time.Duration
	peers                   []string
	suites, only            []string
	binary, chart           string
	asJSON, asNobody        bool
}

const help = `Usage: go run ./bench compare [flags]

Starts meshgate beside every build of NGINX, HAProxy and Traefik that is on PATH
or named by --peer, and prints Markdown tables. It needs Linux, two cores and a
quiet machine. A workload ends as soon as its verdicts are clear; one that is
too close to call needs more --extra-time.

  go run ./bench compare --suite passthrough --only bulk,idle --extra-time 1m
  go run ./bench compare --peer nginx=/opt/nginx/sbin/nginx

`

// Main runs the command and returns its exit code.
func Main(args []string) int {
	if code, done := rig.ReceiveHandOver(); done {
		return code
	}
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
		if errors.Is(err, errNoSuchWorkload) || errors.Is(err, errBadPeer) {
			return 2
		}
		return 1
	}
	return 0
}

func parseFlags(args []string) (opts options, err error) {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	flags := pflag.NewFlagSet("compare", pflag.ContinueOnError)
	flags.IntVar(&opts.rounds, "rounds", 50, "most rounds of a workload")
	flags.IntVar(&opts.minRounds, "min-rounds", 3, "fewest rounds of a workload, unless --rounds is lower")
	flags.DurationVar(&opts.extraTime, "extra-time", 12*time.Second, "time for a workload's further rounds, while a verdict is unclear")
	flags.StringArrayVar(&opts.peers, "peer", nil, "another build to compare, as nginx=PATH, haproxy=PATH or traefik=PATH; repeatable")
	flags.DurationVar(&opts.time, "time", 400*time.Millisecond, "length of one measurement")
	flags.IntVar(&opts.idle, "idle-connections", 8000, "connections in the memory workloads")
	flags.StringSliceVar(&opts.suites, "suite", names, "tables to make")
	flags.StringSliceVar(&opts.only, "only", nil, "workloads to run, by the names that the progress lines show")
	flags.StringVar(&opts.binary, "binary", "", "meshgate binary to measure, in place of a fresh build")
	flags.StringVar(&opts.chart, "chart", "", "also draw the ratios into this SVG file")
	flags.BoolVar(&opts.asJSON, "json", false, "print JSON")
	flags.BoolVar(&opts.asNobody, "unprivileged", false, "when started as root, run the proxies as user 65534")
	flags.Usage = func() { fmt.Print(help, flags.FlagUsages()) }
	if err := flags.Parse(args); err != nil {
		return opts, err
	}
	for _, name := range opts.suites {
		if !slices.Contains(names, name) {
			return opts, fmt.Errorf("--suite %q is not one of %s", name, strings.Join(names, ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return opts, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case opts.rounds < 1 || opts.rounds > 99:
		return opts, errors.New("--rounds must be from 1 to 99")
	case opts.minRounds < 1 || opts.minRounds > 99:
		return opts, errors.New("--min-rounds must be from 1 to 99")
	case opts.extraTime < 0 || opts.extraTime > time.Hour:
		return opts, errors.New("--extra-time must be from 0s to 1h")
	case opts.time < 10*time.Millisecond || opts.time > time.Minute:
		return opts, errors.New("--time must be from 10ms to 1m")
	case opts.idle < 1 || opts.idle > 25_000:
		return opts, errors.New("--idle-connections must be from 1 to 25000")
	}
	return opts, nil
}

// report is the whole output.
type report struct {
	Setting  string   `json:"setting"`
	Versions []string `json:"versions"`
	NotFound []string `json:"not_found"`
	Tables   []table  `json:"tables"`
}

func run(ctx context.Context, opts options) error {
	lab, err := newLab(ctx, opts)
	if err != nil {
		return err
	}
	defer lab.close()
	chosen := slices.DeleteFunc(slices.Clone(suites), func(s suite) bool { return !slices.Contains(opts.suites, s.name) })
	if err := lab.checkOnly(chosen); err != nil {
		return err
	}
	result := report{Setting: lab.describe()}
	result.Versions, result.NotFound = lab.versions()
	if !opts.asJSON {
		fmt.Printf("%s\n%s.\n", result.Setting, strings.Join(result.Versions, ", "))
		if len(result.NotFound) > 0 {
			fmt.Printf("Not found, so not compared: %s.\n", strings.Join(result.NotFound, ", "))
		}
	}
	for _, s := range chosen {
		made, err := s.run(lab)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
		if len(made.Rows) == 0 {
			continue
		}
		if result.Tables = append(result.Tables, made); !opts.asJSON {
			fmt.Print("\n", made.markdown())
		}
	}
	if len(result.Tables) == 0 {
		return errors.New("none of these suites can run here")
	}
	if opts.chart != "" {
		if err := os.WriteFile(opts.chart, []byte(chart(result.Tables)), 0o644); err != nil {
			return err
		}
	}
	if opts.asJSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	return nil
}
