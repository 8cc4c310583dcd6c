package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/proxy"
)

const (
	minRounds       = 8
	longestRound    = 30 * time.Second
	reloadsPerRound = 3
	// One round in eventEvery has a drain, and in the first half another has a restart.
	eventEvery = 4
	// downloadBytes is what a stalled reader takes first, enough for the kernel to grow its buffers.
	downloadBytes = 4 << 20
	// longestStall keeps a long round's readers from being stalled all the time.
	longestStall = 30 * time.Second

	// Probes time an upgrade's pause, to within their interval.
	probes        = 4
	probeInterval = 2 * time.Millisecond
)

// runRounds upgrades in the first half only: a new process starts with fresh
// memory, which would hide a leak.
func (s *soak) runRounds(ctx context.Context) error {
	rounds := max(minRounds, int(s.duration/longestRound))
	length := s.duration / time.Duration(rounds)
	start := time.Now()
	for i := range rounds {
		replaced := i < rounds/2
		if err := s.disturb(ctx, length*2/3, replaced, replaced && i%eventEvery == 1); err != nil {
			return err
		}
		if i%eventEvery == 2 {
			if err := s.drainRoute(ctx); err != nil {
				return err
			}
		}
		if err := s.awaitOnly(ctx, s.peers+2*s.streams+s.extras()); err != nil {
			return err
		}
		if err := sleep(ctx, time.Until(start.Add(time.Duration(i+1)*length))); err != nil {
			return err
		}
		usage, err := s.gateway.usage()
		if err != nil {
			return err
		}
		s.report.Samples = append(s.report.Samples, sample{
			Seconds: time.Since(start).Seconds(), PID: s.gateway.pid, ResidentBytes: usage.Resident, Descriptors: usage.Descriptors,
		})
		lost, checked := s.report.Lost, s.report.BytesChecked
		for swarm := range s.live {
			counts := swarm.Counts()
			lost, checked = lost+counts.Lost, checked+counts.BytesChecked
		}
		s.say("round %d of %d: %d lost, %.0f MiB checked, %.1f MiB resident, %d descriptors",
			i+1, rounds, lost, mebibytes(checked), mebibytes(usage.Resident), usage.Descriptors)
	}
	return nil
}

// disturb reloads and upgrades at the worst moment: with full buffers, clients
// in mid-hello, and peers held for a backend that is down.
func (s *soak) disturb(ctx context.Context, hold time.Duration, upgrade, restart bool) error {
	silent, err := dialSilently(s.gateway.address(), s.extras())
	defer silent.close()
	if err != nil {
		return err
	}
	start := time.Now()
	stall, resume := context.WithTimeout(ctx, longestStall)
	defer resume()
	stalled, err := s.stallReaders(ctx, stall.Done())
	if err != nil {
		return err
	}
	// An upgrade closes relay links, so they come before it. It also clears the heap that they grew.
	if upgrade {
		if err := s.sendLargeMessages(ctx); err != nil {
			return err
		}
	}
	err = s.restartBackend(ctx, func() error {
		for range reloadsPerRound {
			if err := s.gateway.reload(ctx); err != nil {
				return err
			}
			s.report.Reloads++
		}
		if restart {
			if err := s.gateway.restart(ctx); err != nil {
				return err
			}
			s.report.Restarts++
		}
		if !upgrade {
			return nil
		}
		return s.timeUpgrade(ctx)
	})
	if err != nil {
		return err
	}
	upgraded := time.Now()
	if err := sleep(ctx, hold-time.Since(start)); err != nil {
		return err
	}
	resume()
	s.finish(stalled)
	s.report.StalledReaders += s.stalledReaders()
	s.report.SilentClients += len(silent)
	if time.Since(upgraded) > proxy.DefaultTimeouts().Hello*3/2 {
		return silent.checkDropped()
	}
	return nil
}

// stalledReaders is how many peers stop reading in a fast download.
func (s *soak) stalledReaders() int { return max(2, min(30, s.peers/40)) }

// stallReaders returns once the readers' writes have stopped getting through.
func (s *soak) stallReaders(ctx context.Context, resume <-chan struct{}) (*traffic.Swarm, error) {
	swarm, err := s.connect(ctx, steadyHost, traffic.Pattern{ReadFirst: downloadBytes, ReadAfter: resume}, s.stalledReaders())
	if err != nil {
		return nil, err
	}
	var sent int64
	return swarm, await(ctx, "back-pressure to stop the stalled readers' writes", func() bool {
		before := sent
		sent = swarm.Counts().BytesSent
		return sent > int64(s.stalledReaders())*downloadBytes && sent == before
	})
}

// restartBackend calls meanwhile while the backend is down and new peers are held.
func (s *soak) restartBackend(ctx context.Context, meanwhile func() error) error {
	old := s.restartingPeers
	s.settle(old, old.Counts()) // From here on, its losses are the backend's doing.
	s.restarting.Close()
	err := await(ctx, "peers to learn that their backend is gone", func() bool { return old.Counts().Connected == 0 })
	old.Abort()
	if err != nil {
		return err
	}
	s.restartingPeers = s.newSwarm(ctx, restartingHost, idle)
	if err := s.restartingPeers.Add(s.extras(), 0); err != nil {
		return err
	}
	if err := s.gateway.awaitMetric(ctx, "meshgate_connections_held", s.extras()); err != nil {
		return err
	}
	if err := meanwhile(); err != nil {
		return err
	}
	backend, err := s.startBackend(s.restarting.Address())
	if err != nil {
		return err
	}
	s.restarting = backend
	s.report.BackendRestarts++
	return awaitConnected(ctx, s.restartingPeers)
}

// timeUpgrade takes the pause to be the longest round trip of any probe.
func (s *soak) timeUpgrade(ctx context.Context) error {
	swarm, err := s.connect(ctx, steadyHost, traffic.Pattern{Heartbeat: probeInterval}, probes)
	if err != nil {
		return err
	}
	if err := s.gateway.upgrade(ctx); err != nil {
		return err
	}
	s.finish(swarm)
	s.report.UpgradePauses = append(s.report.UpgradePauses, swarm.Counts().RoundTrips.Max)
	return nil
}

// silentClients never finish a hello. Every other one starts it.
type silentClients []net.Conn

func dialSilently(address string, count int) (clients silentClients, err error) {
	startOfHello := []byte{22, 3, 1, 1, 0, 1, 0}
	for i := range count {
		conn, err := net.DialTimeout("tcp", address, patience)
		if err != nil {
			return clients, err
		}
		clients = append(clients, conn)
		if _, err := conn.Write(startOfHello[:i%2*len(startOfHello)]); err != nil {
			return clients, err
		}
	}
	return clients, nil
}

func (clients silentClients) checkDropped() error {
	for _, conn := range clients {
		_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the silent client %s outlived the hello timeout", conn.LocalAddr())
		}
	}
	return nil
}

func (clients silentClients) close() {
	for _, conn := range clients {
		_ = conn.Close()
	}
}
