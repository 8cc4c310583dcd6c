package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

type backendMode struct {
	listen, certs string
	duration      time.Duration
	identity      *pki.Leaf
}

func (m *backendMode) bind(flags *pflag.FlagSet) {
	flags.StringVar(&m.listen, "listen", "", "`HOST:PORT` to listen on (required)")
	bindCerts(flags, &m.certs)
	flags.DurationVar(&m.duration, "duration", 30*time.Minute, "stop after this long")
}

func (m *backendMode) prepare() (err error) {
	if _, _, err := net.SplitHostPort(m.listen); err != nil {
		return errors.New("--listen HOST:PORT is required")
	}
	m.identity, err = readCerts(m.certs)
	return errors.Join(err, checkDuration(m.duration))
}

func (m *backendMode) run(ctx context.Context, out console) error {
	backend, err := traffic.StartBackend(m.listen, m.identity.ServerConfig())
	if err != nil {
		return err
	}
	defer backend.Close()
	fmt.Fprintf(out.progress, "listening on %s for %v\n", backend.Address(), m.duration)
	start := time.Now()
	rate := meter{time: start}
	watchFor(ctx, func() {
		if links, megabits := backend.Links(), rate.megabits(backend.Bytes()); links > 0 {
			fmt.Fprintf(out.progress, "%5.0fs  %d links  %.1f Mbit/s\n", time.Since(start).Seconds(), links, megabits)
		}
	}, m.duration)
	_, err = fmt.Fprintf(out.results, "Echoed %d bytes.\n", backend.Bytes())
	return err
}
