package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/resource"
)

const (
	// acceptPeriod lets a load balancer see /readyz fail before the port closes.
	acceptPeriod = 2 * time.Second
	pollInterval = 200 * time.Millisecond
)

func (p *process) shutDown() {
	p.notify(daemon.SdNotifyStopping)
	p.extendStopTimeout()
	p.log.Info("shutting down; a second signal stops at once",
		"connections", p.proxy.Stats().Admitted, "drain", p.settings.Proxy.Timeouts.Drain)
	if !p.flags.Successor && p.admin.observed.Process().OldProcessDraining {
		// Closing first would lock every node out for as long as an upload there takes.
		p.log.Info("serving on until the process that an upgrade replaced has no links")
		p.await(func() { p.awaitPredecessor(p.signals.abort) })
		p.extendStopTimeout()
	}
	// Nothing can watch /readyz without the metrics listener, and someone who
	// presses Ctrl-C is no load balancer. Nor is there one before a site.
	watched := p.admin.web != nil && p.site == nil && !errors.Is(context.Cause(p.signals.stop), errInterrupted)
	p.await(func() {
		if watched {
			resource.Sleep(p.signals.abort, acceptPeriod)
		}
		p.drain(p.signals.abort)
		p.awaitPredecessor(p.signals.abort)
	})
}

// awaitPredecessor waits for the process that this one replaced to finish its drain.
// Whoever sees this one exit takes the stop to be over, and systemd then kills the rest
// of the unit. A process that has been replaced itself waits too, to pass on its reports.
func (p *process) awaitPredecessor(ctx context.Context) {
	if old := p.inherited.Predecessor; old != nil {
		select {
		case <-old.Drained.Done():
		case <-ctx.Done():
		}
	}
}

func (p *process) drain(ctx context.Context) {
	began := time.Now()
	_ = p.proxy.Shutdown(ctx) // Its only error is that ctx has ended.
	if end := p.tunnels.end.Load(); end != nil {
		end.Drain(ctx, began) // The rest of the time is for the bytes that the proxy has finished with.
	}
}

// close releases whatever start got as far as making.
func (p *process) close() {
	p.stopRunning()
	if p.proxy != nil {
		_ = p.proxy.Close() // There is no one left to tell.
	}
	p.closeTunnel()
	if p.site != nil {
		p.site.Close()
	}
	timeout := lastRepliesTimeout
	if p.successor != nil {
		timeout = clusterReadyTimeout + 2*freezeTimeout // for a forwarded upgrade
	}
	p.admin.close(p.signals.abort, timeout)
	if p.certs != nil {
		p.certs.Close()
	}
	p.background.Wait()
	if p.successor == nil {
		removePIDFile(p.flags.PIDFile)
	}
}

// restart leaves the listeners and the connections with systemd, for the next
// process. If it returns false nothing has changed, and the caller drains.
func (p *process) restart() bool {
	if p.flags.Engine == portableEngine {
		p.log.Warn("the portable engine cannot keep connections through a restart, so they are drained")
		return false
	}
	p.log.Info("restarting", "connections", p.proxy.Stats().Admitted)
	p.extendStopTimeout()
	p.restarting.Store(true)
	p.await(func() {
		p.awaitPredecessor(p.signals.abort)
		p.proxy.DrainUnmovable(p.signals.abort)
	})
	p.restarting.Store(false)
	if p.signals.abort.Err() != nil {
		return false
	}
	listening, release, err := p.listeningSockets()
	defer release()
	var stored int
	if err == nil {
		stored, err = handover.Store(listening, p.state())
	}
	if err != nil {
		p.log.Warn("the connections cannot be kept through this restart, so they are drained", "error", err)
		return false
	}
	p.log.Info("left the connections with systemd", "connections", stored)
	return true
}
