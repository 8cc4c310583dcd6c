package upgrade

import (
	"fmt"
	"net"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/sockets"
)

// releaseTimeout keeps an old process that hangs from holding up the tunnels.
const releaseTimeout = 10 * time.Second

// Predecessor is the old process, as the new one sees it.
type Predecessor struct {
	// Executable is the path to start for the next upgrade.
	Executable string
	// Sockets belong to the caller.
	Sockets []sockets.Socket

	channel      *net.UnixConn
	processGroup int
}

// Inherit returns the process that this one was started to replace, or nil.
func Inherit() (*Predecessor, error) {
	channel, err := inheritedChannel()
	if channel == nil {
		return nil, err
	}
	return readOffer(channel)
}

func readOffer(channel *net.UnixConn) (*Predecessor, error) {
	p := &Predecessor{channel: channel}
	offer, err := receive(channel, stepOffer)
	if err != nil {
		p.Refuse(err)
		return nil, fmt.Errorf("reading the offer: %w", err)
	}
	p.Executable, p.Sockets, p.processGroup = offer.Executable, offer.Sockets, offer.ProcessGroup
	return p, nil
}

// Refuse tells the old process why this one cannot take over. It does nothing
// once [Predecessor.AwaitRelease] has returned.
func (p *Predecessor) Refuse(reason error) {
	_ = send(p.channel, failure(reason)) // The old process also notices an exit.
	p.channel.Close()
}

// TakeOver receives the connections and calls start once they belong to this
// process. It sets no deadline, because the old process keeps the time.
func (p *Predecessor) TakeOver(version string, connections Connections, start func()) (int, error) {
	ready := message{Step: stepReady, Protocol: protocolVersion, PID: os.Getpid(), Version: version}
	if err := send(p.channel, ready); err != nil {
		return 0, fmt.Errorf("the old process went away: %w", err)
	}
	taken, err := connections.TakeOver(p.channel, p.awaitCommit)
	if err != nil {
		return 0, fmt.Errorf("taking over the connections: %w", err)
	}
	start()
	joinGroup(p.processGroup)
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
	p.channel.Close()
}
