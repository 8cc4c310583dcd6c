package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/bench/internal/traffic"
)

const (
	maxPeers = 100_000
	// A slower stream would be silent for long enough to count as lost.
	minStreamMegabits, maxStreamMegabits = 0.01, 1e6
)

type peersMode struct {
	target                   traffic.Target
	certs                    string
	peers, streams, dialRate int
	streamMegabits           float64
	duration, heartbeat      time.Duration
	json                     bool
}

func (m *peersMode) bind(flags *pflag.FlagSet) {
	flags.StringVar(&m.target.Address, "target", "", "`HOST:PORT` of the gateway (required)")
	bindCerts(flags, &m.certs)
	flags.IntVar(&m.peers, "peers", 1000, "idle peers, which send only heartbeats")
	flags.IntVar(&m.streams, "streams", 4, "further peers, which each stream a job's mix of records")
	flags.Float64Var(&m.streamMegabits, "stream-mbits", 20, "Mbit/s of each stream; 0 is as fast as it goes")
	flags.IntVar(&m.dialRate, "dial-rate", 500, "new peers a second; 0 is all at once")
	flags.DurationVar(&m.heartbeat, "heartbeat", traffic.Heartbeat, "how often an idle peer speaks")
	flags.DurationVar(&m.duration, "duration", time.Minute, "how long to measure, once all have dialled")
	flags.BoolVar(&m.json, "json", false, "print the result as JSON")
}

func (m *peersMode) prepare() error {
	switch host, port, err := net.SplitHostPort(m.target.Address); {
	case err != nil || host == "" || port == "":
		return errors.New("--target HOST:PORT is required; name a gateway of your own")
	case min(m.peers, m.streams) < 0 || m.peers+m.streams < 1 || m.peers+m.streams > maxPeers:
		return fmt.Errorf("--peers and --streams must add up to between 1 and %d", maxPeers)
	case m.streamMegabits != 0 && !(m.streamMegabits >= minStreamMegabits && m.streamMegabits <= maxStreamMegabits):
		return fmt.Errorf("--stream-mbits must be 0, or between %v and %.0f", minStreamMegabits, maxStreamMegabits)
	case m.dialRate < 0:
		return errors.New("--dial-rate cannot be negative")
	case m.heartbeat < time.Millisecond || m.heartbeat > traffic.Heartbeat:
		return fmt.Errorf("--heartbeat must be between 1ms and %v", traffic.Heartbeat)
	}
	backend, err := readCerts(m.certs)
	if err != nil {
		return err
	}
	m.target.CA = backend.CA
	if certificate := backend.TLS.Leaf; len(certificate.DNSNames) > 0 {
		m.target.Host = certificate.DNSNames[0]
	} else if len(certificate.IPAddresses) > 0 {
		m.target.Host = certificate.IPAddresses[0].String()
	}
	return checkDuration(m.duration)
}

// fleet is the peers of one run.
type fleet struct {
	idle, streams *traffic.Swarm
	out           console
	start         time.Time
	rate          meter
}

func (m *peersMode) run(ctx context.Context, out console) error {
	// An interrupt ends the measuring early, and the links still finish in order.
	links := context.WithoutCancel(ctx)
	f := &fleet{
		idle:    traffic.NewSwarm(links, m.target, traffic.Pattern{Heartbeat: m.heartbeat}),
		streams: traffic.NewSwarm(links, m.target, traffic.Pattern{BytesPerSecond: int64(m.streamMegabits * 1e6 / 8)}),
		out:     out, start: time.Now(), rate: meter{time: time.Now()},
	}
	defer f.idle.Abort()
	defer f.streams.Abort()
	fmt.Fprintf(out.progress, "dialling %s as %s with %d peers and %d streams\n", m.target.Address, m.target.Host, m.peers, m.streams)
	if err := errors.Join(f.dial(ctx, f.idle, m.peers, m.dialRate), f.dial(ctx, f.streams, m.streams, m.dialRate)); err != nil {
		return err
	}
	f.idle.ResetRoundTrips()
	f.streams.ResetRoundTrips()
	before, start := f.total(), time.Now()
	if before.Connected > 0 {
		watchFor(ctx, f.showProgress, m.duration)
	}
	after, elapsed := f.total(), time.Since(start)
	streams, idle := f.streams.Finish(), f.idle.Finish()

	result := newResult(m.target, idle, streams)
	result.setRates(before, after, elapsed)
	if err := result.write(out.results, m.json); err != nil {
		return err
	}
	return result.verdict()
}

// dial waits until each of count more peers has got in or failed once.
func (f *fleet) dial(ctx context.Context, swarm *traffic.Swarm, count, perSecond int) error {
	if err := swarm.Add(count, perSecond); err != nil {
		return err
	}
	watch(ctx, f.showProgress, func() bool { return swarm.Counts().Tried == int64(count) })
	return nil
}

func (f *fleet) total() traffic.Counts { return f.idle.Counts().Plus(f.streams.Counts()) }

func (f *fleet) showProgress() {
	now := f.total()
	fmt.Fprintf(f.out.progress, "%5.0fs  %d of %d connected  %.1f Mbit/s  %d errors\n",
		time.Since(f.start).Seconds(), now.Connected, now.Peers, f.rate.megabits(now.BytesChecked), now.Lost+now.FailedDials)
}
