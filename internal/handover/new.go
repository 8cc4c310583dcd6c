package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"time"
)

// ErrOffer is the failure of a process that an upgrade started, before it knew its predecessor.
var ErrOffer = errors.New("reading the offer")

// errTooOld refuses an offer without parts, which only commit decc615 makes.
var errTooOld = errors.New("the running release is too old to upgrade in place; stop meshgate between jobs, and then start it")

// releaseTimeout keeps an old process that hangs from holding up the tunnels.
const releaseTimeout = 10 * time.Second

// Inheritance is what a process was started with: by an upgrade, by systemd after
// a restart, by socket activation, or by nobody. Each is taken over in the same way.
type Inheritance struct {
	// Executable is the path to start for the next upgrade. It is empty if unknown.
	Executable string
	// Sockets belongs to the caller.
	Sockets *Sockets
	// Predecessor is nil unless this is an upgrade.
	Predecessor *Predecessor

	// loadStored is nil unless systemd kept state for this process.
	loadStored func(State) (taken int, loaded pending, err error)
	log        *slog.Logger
}

// Inherit must be the first thing that a process does. It does not return nil.
func Inherit(log *slog.Logger) (*Inheritance, error) {
	in := &Inheritance{Sockets: &Sockets{}, log: log}
	channel, err := inheritedChannel()
	if channel != nil {
		in.Predecessor, err = readOffer(channel)
	}
	if err != nil {
		return in, fmt.Errorf("%w: %w", ErrOffer, err)
	}
	if in.Predecessor != nil {
		in.Executable = in.Predecessor.offer.Executable
		return in, in.Sockets.adopt(in.Predecessor.offer.Sockets)
	}
	in.Executable, _ = executable() // Only an upgrade needs the path, and it reports a missing one.
	return in, in.fromSystemd()
}

// Restarted reports whether systemd kept state for this process.
func (in *Inheritance) Restarted() bool { return in.loadStored != nil }

// TakeOver loads the state, if there is any, and calls start once it belongs to this
// process. It fails only in an upgrade, where the old process still has everything.
// After a restart nobody does, so links that cannot be loaded are reset and logged.
func (in *Inheritance) TakeOver(version string, state State, start func()) error {
	switch {
	case in.Predecessor != nil:
		taken, err := in.Predecessor.takeOver(version, state, start)
		if err != nil {
			return fmt.Errorf("taking over the connections: %w", err)
		}
		in.log.Info("took over from the old process", "connections", taken)
	case in.Restarted():
		taken, parts, err := in.loadStored(state)
		start()
		parts.done(err == nil)
		if err != nil {
			in.reportLoss(err)
		} else {
			in.log.Info("took over from before the restart", "connections", taken)
		}
	default:
		start()
	}
	return nil
}

func (in *Inheritance) reportLoss(err error) {
	in.log.Error("the connections from before the restart were reset; their peers will redial", "error", err)
}

// Predecessor is the old process, as the new one sees it.
type Predecessor struct {
	offer   message
	channel *net.UnixConn
	// Drained ends, after [Predecessor.AwaitRelease], once the old process has no links left.
	Drained     context.Context
	markDrained context.CancelFunc
}

func readOffer(channel *net.UnixConn) (p *Predecessor, err error) {
	p = &Predecessor{channel: channel}
	p.Drained, p.markDrained = context.WithCancel(context.Background())
	p.offer, err = receive(channel, stepOffer)
	if err == nil && len(p.offer.Parts) == 0 {
		err = errTooOld
	}
	if err != nil {
		p.Refuse(err)
		return nil, err
	}
	return p, nil
}

// Refuse tells the old process why this one cannot take over.
func (p *Predecessor) Refuse(reason error) {
	_ = send(p.channel, failure(reason)) // The old process also notices an exit.
	p.channel.Close()
}

// takeOver sets no deadline, because the old process keeps the time.
func (p *Predecessor) takeOver(version string, state State, start func()) (int, error) {
	ready := message{Step: stepReady, Protocol: protocolVersion, PID: os.Getpid(), Version: version, Parts: state.known(p.offer.Parts)}
	if err := send(p.channel, ready); err != nil {
		return 0, fmt.Errorf("the old process went away: %w", err)
	}
	taken, parts, err := state.load(overChannel(p.channel), ready.Parts)
	if err == nil {
		err = p.awaitCommit()
	}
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

// AwaitRelease waits until the old process has stopped using the sockets. Then follow
// reads, in the background, what that process writes to its [Successor].
func (p *Predecessor) AwaitRelease(follow func(io.Reader)) {
	_ = p.channel.SetDeadline(time.Now().Add(releaseTimeout))
	_, _ = receive(p.channel, stepReleased) // If it died or hangs, it does not use them either.
	_ = p.channel.SetDeadline(time.Time{})
	go func() {
		defer p.markDrained()
		defer p.channel.Close()
		follow(p.channel)
		_, _ = io.Copy(io.Discard, p.channel) // An error ends the wait as well.
	}()
}
