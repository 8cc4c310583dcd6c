package soak

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
)

const (
	// fleetRoundEvery is the part of --duration for which the fleet gets one more round.
	fleetRoundEvery = 2 * time.Minute
	scrapePause     = 450 * time.Millisecond
	// upgradedSites is how many sites a round upgrades.
	upgradedSites = 5
	// While a site is upgraded, resetters open links and reset them, resetPause apart, and lateLinks open to stay.
	resetters, resetPause = 4, 20 * time.Millisecond
	lateLinks             = 4
)

// fleet is how many sites fared on one small gateway.
type fleet struct {
	Sites int `json:"sites"`
	// CPULimit is the gateway's quota in cores, or 0 if it had none.
	CPULimit float64 `json:"cpu_limit"`
	// Resumes has, for each upgrade of the gateway, the seconds until the last link had resumed.
	Resumes      []float64 `json:"resume_seconds"`
	SiteUpgrades int       `json:"site_upgrades"`
	Resets       int64     `json:"links_reset"`
}

// runFleet has a gateway of its own, since the other steps would not fit in its CPU limit.
func (s *soak) runFleet(ctx context.Context) (err error) {
	s.report.Fleet = &fleet{Sites: s.sites}
	var group *cgroup
	if s.cpuLimit > 0 {
		group, err = newCPUGroup(s.cgroupParent, s.cpuLimit)
		switch {
		case err == nil:
			s.report.Fleet.CPULimit = s.cpuLimit
			defer func() { err = errors.Join(err, group.remove()) }()
		case s.cpuLimitGiven:
			return err
		default:
			s.say("the sites' gateway runs unlimited: %v", err)
		}
	}
	g, err := s.startGateway(ctx, group)
	if err != nil {
		return err
	}
	defer g.close()
	var sites []*site
	defer func() {
		s.wrapUp(ctx, g, err)
		for _, each := range sites {
			each.close()
		}
	}()
	for i := range s.sites {
		started, err := s.startSite(ctx, g, fmt.Sprint("site", i))
		if err != nil {
			return err
		}
		sites = append(sites, started)
	}
	return s.upgradeFleet(ctx, g, sites)
}

func (s *soak) upgradeFleet(ctx context.Context, g *gateway, sites []*site) error {
	var lasting []*traffic.Swarm
	for _, each := range sites {
		swarm, err := s.connectThrough(ctx, each, idle, 1)
		if err != nil {
			return err
		}
		lasting = append(lasting, swarm)
	}
	result := s.report.Fleet
	for round := range max(2, int(s.duration/fleetRoundEvery)) {
		// A link that had fallen back to passthrough would cross the upgrade without resuming.
		if err := g.awaitMetric(ctx, "meshgate_tunnel_streams_active", len(sites)); err != nil {
			return err
		}
		began := time.Now()
		if err := g.upgrade(ctx); err != nil {
			return err
		}
		if err := awaitResumed(ctx, g); err != nil {
			return err
		}
		result.Resumes = append(result.Resumes, time.Since(began).Seconds())
		s.say("the links of %d sites resumed within %.1f s of an upgrade", len(sites), result.Resumes[round])
		for range min(upgradedSites, len(sites)) {
			if err := s.upgradeBusySite(ctx, sites[result.SiteUpgrades%len(sites)]); err != nil {
				return err
			}
			result.SiteUpgrades++
		}
	}
	s.finish(lasting...)
	return nil
}

// awaitResumed looks seldom, since each scrape comes out of the gateway's CPU limit.
func awaitResumed(ctx context.Context, g *gateway) error {
	var failure error
	err := await(ctx, "every link to resume", func() bool {
		time.Sleep(scrapePause)
		var waiting float64
		waiting, failure = g.sumMetric(ctx, "meshgate_tunnel_links_waiting")
		return failure != nil || waiting == 0
	})
	return errors.Join(err, failure)
}

// upgradeBusySite upgrades a site while its links are opening and being reset.
func (s *soak) upgradeBusySite(ctx context.Context, busy *site) error {
	identity, err := s.ca.Node("resetter")
	if err != nil {
		return err
	}
	resetting, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	var resets atomic.Int64
	failures := make([]error, resetters)
	for i := range failures {
		running.Go(func() {
			for failures[i] == nil && sleep(resetting, resetPause) == nil {
				failures[i] = openAndReset(ctx, busy.port.Address(), identity.ClientConfig(steadyHost))
				resets.Add(1)
			}
		})
	}
	late := s.newSwarmAt(ctx, busy.port.Address(), steadyHost, idle)
	err = await(ctx, "links to be reset", func() bool { return resets.Load() >= resetters })
	err = errors.Join(err, late.Add(lateLinks, 10*lateLinks), busy.upgrade(ctx), awaitConnected(ctx, late))
	stop()
	running.Wait()
	s.finish(late)
	s.report.Fleet.Resets += resets.Load()
	return errors.Join(slices.Concat([]error{err}, failures)...)
}

func openAndReset(ctx context.Context, address string, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		err = errors.Join(tls.Client(socket, config).HandshakeContext(ctx), socket.(*net.TCPConn).SetLinger(0))
		socket.Close()
	}
	if err != nil {
		return fmt.Errorf("a link did not open while its site was upgraded: %w", err)
	}
	return nil
}
