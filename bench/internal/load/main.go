// Package load is `bench load`, with which users size a gateway of their own.
package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

const (
	maxDuration      = 24 * time.Hour
	progressInterval = 2 * time.Second

	usage = `Size your own gateway with Receptor-like traffic. The modes can run on different hosts.

  bench load certs   --certs DIR --host load.example.com     make throwaway certificates; copy DIR to each host
  bench load backend --certs DIR --listen 10.0.0.5:27199     stand in for the hop
  meshgate --route load.example.com=10.0.0.5                 the gateway under test
  bench load peers   --certs DIR --target GATEWAY:443        dial in, send, and report

'bench load MODE --help' lists a mode's flags.
`
)

// console is where results and progress go.
type console struct{ results, progress io.Writer }

// mode is one of the sub-commands. An error from prepare is bad usage.
type mode interface {
	bind(flags *pflag.FlagSet)
	prepare() error
	run(ctx context.Context, out console) error
}

// Main runs the command and returns its exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal then ends the process.
	return execute(ctx, args, console{results: os.Stdout, progress: os.Stderr})
}

func execute(ctx context.Context, args []string, out console) int {
	name := ""
	if len(args) > 0 {
		name = args[0]
	}
	chosen := map[string]mode{"certs": new(certsMode), "backend": new(backendMode), "peers": new(peersMode)}[name]
	switch {
	case name == "-h" || name == "--help" || name == "help":
		fmt.Fprint(out.results, usage)
		return 0
	case chosen == nil:
		fmt.Fprint(out.progress, "bench load: name a mode: certs, backend or peers\n\n"+usage)
		return 2
	}
	flags := pflag.NewFlagSet("bench load "+name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	chosen.bind(flags)
	err := flags.Parse(args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprintf(out.results, "Flags of %s:\n%s", flags.Name(), flags.FlagUsages())
		return 0
	case err == nil && flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case err == nil:
		err = chosen.prepare()
	}
	code := 2
	if err == nil {
		code, err = 1, chosen.run(ctx, out)
	}
	if err != nil {
		fmt.Fprintf(out.progress, "%s: %v\n", flags.Name(), err)
		return code
	}
	return 0
}

func checkDuration(duration time.Duration) error {
	if duration <= 0 || duration > maxDuration {
		return fmt.Errorf("--duration must be above zero and at most %v", maxDuration)
	}
	return nil
}

// watch calls show at intervals, until done returns true or ctx ends.
func watch(ctx context.Context, show func(), done func() bool) {
	progress, poll := time.Tick(progressInterval), time.Tick(20*time.Millisecond)
	for !done() {
		select {
		case <-progress:
			show()
		case <-poll:
		case <-ctx.Done():
			return
		}
	}
}

// watchFor is watch for a fixed time.
func watchFor(ctx context.Context, show func(), duration time.Duration) {
	start := time.Now()
	watch(ctx, show, func() bool { return time.Since(start) >= duration })
}

// meter turns a growing count of bytes into the rate since it was last asked.
type meter struct {
	bytes int64
	time  time.Time
}

func (m *meter) megabits(bytes int64) float64 {
	rate := float64(bytes-m.bytes) * 8 / 1e6 / time.Since(m.time).Seconds()
	*m = meter{bytes, time.Now()}
	return rate
}
