package soak

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const (
	// keyBits is the size of the relay's and the tunnel's keys. It is what AWX issues, and the dearest to sign with.
	keyBits = 4096
	// largeStall is how long the hop takes nothing while the large messages pile up.
	largeStall = 2 * time.Second
)

// relayRoute writes the relay's certificate in dir, and returns its route.
func relayRoute(ca *pki.CA, dir, backend string) (string, error) {
	leaf, err := ca.Issue(pki.Request{CommonName: relayHost, Hosts: []string{relayHost}, RSABits: keyBits})
	if err != nil {
		return "", err
	}
	files, err := leaf.WriteFiles(dir, "relay")
	return fmt.Sprintf("  - {host: %s, backends: [%q], relay: {cert: %q, key: %q, client_ca: %q, backend_server_name: %s}}\n",
		relayHost, backend, files.Cert, files.Key, files.CA, relayHost), err
}

// largeSenders is how many peers send the largest message at once.
func (s *soak) largeSenders() int { return max(4, min(160, s.peers/10)) }

// sendLargeMessages has relay peers send the largest message to a hop that takes
// nothing, and checks that all come back once it resumes.
func (s *soak) sendLargeMessages(ctx context.Context) error {
	stall, resume := context.WithCancel(ctx)
	defer resume()
	s.relayed.Stall(stall.Done())
	swarm, err := s.connect(ctx, relayHost, traffic.Pattern{Size: traffic.MaxMessage, Messages: 1, ReadAfter: stall.Done()}, s.largeSenders())
	if err != nil {
		return err
	}
	if err := sleep(ctx, largeStall); err != nil {
		return err
	}
	resume()
	s.finish(swarm)
	s.report.LargeMessages += swarm.Counts().MessagesChecked
	return nil
}

// relayStorm has relay peers dial in the same instant, and times open links and /readyz meanwhile.
func (s *soak) relayStorm(ctx context.Context) error {
	s.say("%d relay peers dial at once", s.relayPeers)
	links, err := s.connect(ctx, steadyHost, traffic.Pattern{Heartbeat: 5 * probeInterval}, probes)
	if err != nil {
		return err
	}
	var probing sync.WaitGroup
	var slowest time.Duration
	var notReady error
	storming, calm := context.WithCancel(ctx)
	probing.Go(func() {
		for notReady == nil && sleep(storming, 10*probeInterval) == nil {
			began := time.Now()
			_, notReady = s.gateway.get(ctx, "/readyz")
			slowest = max(slowest, time.Since(began))
		}
	})
	result, err := s.storm(ctx, relayHost, s.relayPeers, func() {
		calm()
		probing.Wait()
		s.finish(links)
	})
	s.report.RelayStorm = &relayStorm{storm: result, LinkWait: links.Counts().RoundTrips.Max, ReadyWait: slowest.Seconds() * 1000}
	return errors.Join(err, notReady)
}
