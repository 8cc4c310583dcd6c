package soak

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/config"
)

const (
	minPeers, maxPeers = 10, 25_000 // above that, loopback runs out of source ports
	maxRelayPeers      = 8000       // what a gateway queues
	maxSites           = 1000
	maxStreams         = 64
	minDuration        = time.Second
	maxDuration        = 7 * 24 * time.Hour
)

type options struct {
	peers, streams, relayPeers, sites int
	cpuLimit                          float64
	cpuLimitGiven, sitesOnly          bool
	memoryLimit                       int64
	cgroupParent                      string
	duration                          time.Duration
	binary, siteBinary                string
	json                              bool
}

// Main runs the command and returns its exit code.
func Main(args []string) int {
	o, err := parseOptions(args, os.Stdout)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench soak:", err)
		return 2
	}
	if code, done := rig.Isolate(); done {
		return code
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	result := run(ctx, o, os.Stderr)
	if o.json {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	} else {
		err = result.writeText(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench soak:", err)
	}
	if err != nil || len(result.Failures) > 0 {
		return 1
	}
	return 0
}

func parseOptions(args []string, help io.Writer) (o options, err error) {
	flags := pflag.NewFlagSet("bench soak", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.IntVar(&o.peers, "peers", 8000, "idle peers that must live through the run")
	flags.IntVar(&o.streams, "streams", 4, "checksummed bulk streams that must too")
	flags.IntVar(&o.relayPeers, "relay-peers", 0, "relay peers that dial at once (default 1000, or half of --peers if that is less)")
	flags.IntVar(&o.sites, "sites", 0, "sites that share one small gateway (default 100, or one for each 40 peers if that is less)")
	flags.Float64Var(&o.cpuLimit, "cpu-limit", 0.25, "hold the sites' gateway to this many `CORES`, which needs root; 0 is no limit")
	flags.BoolVar(&o.sitesOnly, "sites-only", false, "run only the step with the sites")
	flags.DurationVar(&o.duration, "duration", 20*time.Minute, "how long to keep disturbing the gateway")
	flags.Func("memory-limit", "run the gateway in a memory cgroup of its own, of `SIZE` such as 512MiB", func(text string) (err error) {
		o.memoryLimit, err = config.ParseMemory(text)
		return err
	})
	flags.StringVar(&o.cgroupParent, "cgroup-parent", "", "make the cgroups inside `DIR` (default: this process's cgroup)")
	flags.StringVar(&o.binary, "binary", "", "the meshgate `FILE` to test (default: build it)")
	flags.StringVar(&o.siteBinary, "site-binary", "", "run the sites from `FILE`, such as an earlier release (default: as --binary)")
	flags.BoolVar(&o.json, "json", false, "print the result as JSON")
	flags.Usage = func() {
		fmt.Fprintf(help, "Soak a gateway on this machine, and exit 1 if it loses anything.\n\nFlags:\n%s", flags.FlagUsages())
	}
	err = flags.Parse(args)
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.peers < minPeers || o.peers > maxPeers:
		err = fmt.Errorf("--peers must be between %d and %d", minPeers, maxPeers)
	case o.relayPeers < 0 || o.relayPeers > maxRelayPeers:
		err = fmt.Errorf("--relay-peers must be between 1 and %d", maxRelayPeers)
	case o.sites < 0 || o.sites > maxSites:
		err = fmt.Errorf("--sites must be between 1 and %d", maxSites)
	case o.cpuLimit != 0 && (o.cpuLimit < 0.01 || o.cpuLimit > 1024):
		err = errors.New("--cpu-limit must be 0, or between 0.01 and 1024")
	case o.streams < 0 || o.streams > maxStreams:
		err = fmt.Errorf("--streams must be between 0 and %d", maxStreams)
	case o.duration < minDuration || o.duration > maxDuration:
		err = fmt.Errorf("--duration must be between %v and %v", minDuration, maxDuration)
	}
	o.relayPeers = cmp.Or(o.relayPeers, min(1000, o.peers/2))
	o.sites = cmp.Or(o.sites, min(100, max(1, o.peers/40)))
	o.cpuLimitGiven = flags.Changed("cpu-limit")
	return o, err
}
