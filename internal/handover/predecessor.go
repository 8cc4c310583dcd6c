package handover

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/fdstream"
)

// releaseTimeout keeps an old process that hangs from holding up the tunnels.
const releaseTimeout = 10 * time.Second

// Predecessor is the old process, as the new one sees it.
type Predecessor struct {
	offer   message
	channel *net.UnixConn
	drained chan struct{}
}

func readOffer(channel *net.UnixConn) (p *Predecessor, err error) {
	p = &Predecessor{channel: channel, drained: make(chan struct{})}
	if p.offer, err = receive(channel, stepOffer); err != nil {
		p.Refuse(err)
		return nil, err
	}
	return p, nil
}

// Detached is [Plan.Detach]. The first release never sets it.
func (p *Predecessor) Detached() bool { return p.offer.Detached }

// Refuse tells the old process why this one cannot take over.
func (p *Predecessor) Refuse(reason error) {
	_ = send(p.channel, failure(reason)) // The old process also notices an exit.
	p.channel.Close()
}

// takeOver sets no deadline, because the old process keeps the time.
func (p *Predecessor) takeOver(version string, state State, start func()) (int, error) {
	ready := message{Step: stepReady, Protocol: protocolVersion, PID: os.Getpid(), Version: version, Parts: state.known(p.offer.Parts)}
	ready.Precopy = p.offer.Precopy && state.canPrecopy()
	err := send(p.channel, ready)
	if err != nil {
		return 0, fmt.Errorf("the old process went away: %w", err)
	}
	if ready.Precopy {
		if state, err = state.receivePrecopy(fdstream.Over(p.channel)); err != nil {
			return 0, err
		}
	}
	taken, parts, err := state.load(fdstream.Over(p.channel), ready.Parts, p.awaitCommit)
	if err != nil {
		parts.done(false)
		return 0, err
	}
	start()
	parts.done(true)
	joinGroup(p.offer.ProcessGroup)
	_ = send(p.channel, message{Step: stepServing}) // Only a dead process would not hear it.
	return taken, nil
}

func (p *Predecessor) awaitCommit() error {
	err := send(p.channel, message{Step: stepAck})
	if err == nil {
		_, err = receive(p.channel, stepCommit)
	}
	if hungUp(err) {
		return nil // The old process died, and this one has everything.
	}
	return err
}

// AwaitRelease waits until the old process has stopped using the sockets.
func (p *Predecessor) AwaitRelease() {
	_ = p.channel.SetDeadline(time.Now().Add(releaseTimeout))
	_, _ = receive(p.channel, stepReleased) // If it died or hangs, it does not use them either.
	_ = p.channel.SetDeadline(time.Time{})
	go func() {
		defer close(p.drained)
		defer p.channel.Close()
		_, _ = io.Copy(io.Discard, p.channel) // An error ends the wait as well.
	}()
}

// Drained is closed, after [Predecessor.AwaitRelease], once the old process has no links left.
func (p *Predecessor) Drained() <-chan struct{} { return p.drained }
