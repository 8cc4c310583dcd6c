package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/ports"
)

const (
	steadyHost     = "steady.soak.test"
	restartingHost = "restarting.soak.test"
	relayHost      = "relay.soak.test"
	drainingHost   = "draining.soak.test"

	dialBatch            = 100
	handshakeTurns       = 64
	streamBytesPerSecond = 2_000_000
	// patience bounds every wait. Only a failing run uses it up.
	patience = 90 * time.Second
)

var (
	idle      = traffic.Pattern{Heartbeat: traffic.Heartbeat}
	streaming = traffic.Pattern{BytesPerSecond: streamBytesPerSecond}
)

// soak is one run. One goroutine drives it, step by step.
type soak struct {
	options
	progress io.Writer
	start    time.Time
	report   report

	ca      *pki.CA
	gateway *gateway
	// steady serves the peers that must live through the whole run.
	steady, restarting, relayed *traffic.Backend
	// live holds every swarm whose figures are not yet in the report.
	live map[*traffic.Swarm]bool
	// restartingPeers are those of the route whose backend each round restarts.
	restartingPeers *traffic.Swarm
}

// run returns the figures as far as it got, with any error among the failures.
func run(ctx context.Context, o options, progress io.Writer) *report {
	s := &soak{options: o, progress: progress, start: time.Now(), live: map[*traffic.Swarm]bool{}}
	s.report = report{Peers: o.peers, Streams: o.streams, Failures: []string{}}
	if o.sitesOnly {
		s.report.Peers, s.report.Streams = 0, 0
	}
	if err := s.setUpAndRun(ctx); err != nil {
		s.report.Failures = append(s.report.Failures, "the run ended early: "+err.Error())
	}
	s.report.Seconds = time.Since(s.start).Seconds()
	s.report.judge()
	return &s.report
}

func (s *soak) setUpAndRun(ctx context.Context) (err error) {
	if s.ca, err = pki.NewCA("meshgate soak"); err != nil {
		return err
	}
	if s.steady, err = s.startBackend("127.0.0.1:0"); err != nil {
		return err
	}
	defer s.steady.Close()
	port, err := ports.Reserve()
	if err != nil {
		return err
	}
	defer port.Release()
	// Outgoing connections use 127.0.0.1, so none takes this port while it is free.
	if s.restarting, err = s.startBackend(fmt.Sprintf("127.0.0.2:%d", port.Port)); err != nil {
		return err
	}
	defer func() { s.restarting.Close() }()
	if s.relayed, err = s.startBackend("127.0.0.1:0"); err != nil {
		return err
	}
	defer s.relayed.Close()
	if !s.sitesOnly {
		if err := s.runMainGateway(ctx); err != nil {
			return err
		}
	}
	return s.runFleet(ctx)
}

func (s *soak) runMainGateway(ctx context.Context) (err error) {
	var group *cgroup
	if s.memoryLimit > 0 {
		var memory *memoryGroup
		if memory, err = newMemoryGroup(s.cgroupParent, s.memoryLimit); err != nil {
			return err
		}
		group = memory.cgroup
		defer func() {
			use, closeErr := memory.close()
			s.report.Cgroup, err = &use, errors.Join(err, closeErr)
		}()
	}
	if s.gateway, err = s.startGateway(ctx, group); err != nil {
		return err
	}
	defer s.gateway.close()

	if err := s.checkRoom(ctx); err != nil {
		return err
	}
	err = s.runPhases(ctx)
	s.wrapUp(ctx, s.gateway, err)
	return err
}

// wrapUp ends the swarms that are left, and keeps the gateway's logs if anything went wrong.
func (s *soak) wrapUp(ctx context.Context, g *gateway, err error) {
	for swarm := range s.live {
		s.settle(swarm, swarm.Abort())
	}
	if ctx.Err() == nil && (err != nil || len(s.report.Errors) > 0) {
		g.keepFiles = true
		s.say("the logs are kept in %s", g.dir)
	}
}

// checkRoom speaks for this process too: it has the gateway's descriptor limit,
// and also needs two descriptors for each connection.
func (s *soak) checkRoom(ctx context.Context) error {
	limit, err := s.gateway.sumMetric(ctx, "meshgate_connections_limit")
	round := s.extras() + s.stalledReaders() + s.largeSenders() // These have gone before the relay storm.
	if needed := s.peers + 2*s.streams + s.extras() + max(round, s.relayPeers) + probes; err == nil && int(limit) < needed {
		err = fmt.Errorf("it needs %d connections and the descriptor limit allows %.0f; raise `ulimit -Hn` or lower --peers", needed, limit)
	}
	return err
}

func (s *soak) runPhases(ctx context.Context) (err error) {
	peers := s.newSwarm(ctx, steadyHost, idle)
	if err := s.measureCosts(ctx, peers); err != nil {
		return err
	}
	streams, err := s.connect(ctx, steadyHost, streaming, s.streams)
	if err != nil {
		return err
	}
	site, err := s.startSite(ctx, s.gateway, "site")
	if err != nil {
		return err
	}
	defer site.close()
	s.report.ResumableStreams = s.streams
	resumable, err := s.connectThrough(ctx, site, streaming, s.streams)
	if err != nil {
		return err
	}
	if s.restartingPeers, err = s.connect(ctx, restartingHost, idle, s.extras()); err != nil {
		return err
	}
	if err := s.runRounds(ctx); err != nil {
		return err
	}
	if err := s.relayStorm(ctx); err != nil {
		return err
	}
	s.finish(streams, resumable, s.restartingPeers, peers)
	return s.redialStorm(ctx)
}

// measureCosts connects a tenth of the peers and then the rest, and at each
// size reads what the gateway spends on them.
func (s *soak) measureCosts(ctx context.Context, peers *traffic.Swarm) error {
	empty, err := s.gateway.usage()
	if err != nil {
		return err
	}
	window := min(2*traffic.Heartbeat, s.duration/8)
	for _, size := range []int{s.peers / 10, s.peers} {
		if err := grow(ctx, peers, size); err != nil {
			return err
		}
		s.say("%d peers are in; measuring their cost for %v", size, window)
		before, errBefore := s.gateway.usage()
		start := time.Now()
		errSleep := sleep(ctx, window)
		after, errAfter := s.gateway.usage()
		if err := errors.Join(errBefore, errSleep, errAfter); err != nil {
			return err
		}
		each := float64(size)
		s.report.Costs = append(s.report.Costs, cost{
			Peers: size, Seconds: window.Seconds(),
			CPUMicroseconds: float64((after.CPU - before.CPU).Microseconds()) / time.Since(start).Seconds() / each,
			ResidentBytes:   float64(after.Anonymous-empty.Anonymous) / each,
			Descriptors:     float64(after.Descriptors-empty.Descriptors) / each,
		})
	}
	return nil
}

// redialStorm has every peer dial in the same instant, as after an outage.
func (s *soak) redialStorm(ctx context.Context) error {
	// With the old sockets still open there would not be descriptors for both.
	if err := s.awaitOnly(ctx, 0); err != nil {
		return err
	}
	if err := await(ctx, "the backend to see its links close", func() bool { return s.steady.Links() == 0 }); err != nil {
		return err
	}
	s.say("%d peers redial at once", s.peers)
	result, err := s.storm(ctx, steadyHost, s.peers, func() {})
	s.report.Storm = &result
	return err
}

// storm dials all at once, and calls over as soon as all are in or it has given up.
func (s *soak) storm(ctx context.Context, host string, peers int, over func()) (storm, error) {
	swarm := s.newSwarm(ctx, host, idle)
	err := swarm.Add(peers, 0)
	start := time.Now()
	for in := int64(0); err == nil && in < int64(peers); in = swarm.Counts().Connected {
		err = await(ctx, "more peers to get in", func() bool { return swarm.Counts().Connected > in })
	}
	in, elapsed := swarm.Counts().Connected, time.Since(start)
	over()
	s.finish(swarm)
	counts := swarm.Counts()
	return storm{Peers: peers, In: in, Seconds: elapsed.Seconds(), Retries: counts.FailedDials, Dials: counts.Dials}, err
}

// extras is how many peers the restarting route has, and how many silent
// clients a round adds.
func (s *soak) extras() int { return max(4, min(200, s.peers/40)) }

func (s *soak) startBackend(address string) (*traffic.Backend, error) {
	identity, err := s.ca.Node(traffic.BackendNode, steadyHost, restartingHost, relayHost, drainingHost)
	if err != nil {
		return nil, err
	}
	return traffic.StartBackend(address, identity.ServerConfig())
}

func (s *soak) newSwarm(ctx context.Context, host string, pattern traffic.Pattern) *traffic.Swarm {
	return s.newSwarmAt(ctx, s.gateway.address(), host, pattern)
}

func (s *soak) newSwarmAt(ctx context.Context, address, host string, pattern traffic.Pattern) *traffic.Swarm {
	target := traffic.Target{Address: address, Host: host, CA: s.ca, Turns: make(traffic.Turns, handshakeTurns)}
	swarm := traffic.NewSwarm(ctx, target, pattern)
	s.live[swarm] = true
	return swarm
}

func (s *soak) connect(ctx context.Context, host string, pattern traffic.Pattern, count int) (*traffic.Swarm, error) {
	swarm := s.newSwarm(ctx, host, pattern)
	return swarm, grow(ctx, swarm, count)
}

// grow connects a batch at a time, so it never outruns a slow machine.
func grow(ctx context.Context, swarm *traffic.Swarm, size int) error {
	for have := int(swarm.Counts().Peers); have < size; have += dialBatch {
		if err := swarm.Add(min(dialBatch, size-have), 0); err != nil {
			return err
		}
		if err := awaitConnected(ctx, swarm); err != nil {
			return err
		}
	}
	return nil
}

// finish winds swarms up in order, so every byte that they sent must return.
func (s *soak) finish(swarms ...*traffic.Swarm) {
	for _, swarm := range swarms {
		counts := swarm.Finish()
		s.report.BytesLost += counts.BytesSent - counts.BytesChecked
		s.settle(swarm, counts)
	}
}

func (s *soak) settle(swarm *traffic.Swarm, counts traffic.Counts) {
	delete(s.live, swarm)
	s.report.add(counts)
}

// awaitOnly waits until the gateway holds this many connections and no more.
func (s *soak) awaitOnly(ctx context.Context, connections int) error {
	return errors.Join(
		s.gateway.awaitMetric(ctx, "meshgate_connections_opening", 0),
		s.gateway.awaitMetric(ctx, "meshgate_connections_active", connections))
}

func (s *soak) say(format string, args ...any) {
	fmt.Fprintf(s.progress, "%5.0fs  %s\n", time.Since(s.start).Seconds(), fmt.Sprintf(format, args...))
}

func awaitConnected(ctx context.Context, swarm *traffic.Swarm) error {
	return await(ctx, "every peer to get in", func() bool {
		counts := swarm.Counts()
		return counts.Connected == counts.Peers
	})
}

func await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %v", patience))
	defer cancel()
	for !done() {
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
	return nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
