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

	link         *net.UnixConn
	processGroup int
}

// Inherit returns the process that this one was started to replace, or nil.
func Inherit() (*Predecessor, error) {
	link, err := inheritedLink()
	if link == nil {
		return nil, err
	}
	return greet(link)
}

func greet(link *net.UnixConn) (*Predecessor, error) {
	p := &Predecessor{link: link}
	offer, err := receive(link, stepOffer)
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
	_ = send(p.link, failure(reason)) // The old process also notices an exit.
	p.link.Close()
}

// TakeOver receives the connections and calls start once they belong to this
// process. It sets no deadline, because the old process keeps the time.
func (p *Predecessor) TakeOver(version string, connections Connections, start func()) (int, error) {
	ready := message{Step: stepReady, Protocol: protocolVersion, PID: os.Getpid(), Version: version}
	if err := send(p.link, ready); err != nil {
		return 0, fmt.Errorf("the old process went away: %w", err)
	}
	taken, err := connections.TakeOver(p.link, p.awaitCommit)
	if err != nil {
		return 0, fmt.Errorf("taking over the connections: %w", err)
	}
	start()
	joinGroup(p.processGroup)
	_ = send(p.link, message{Step: stepServing}) // Only a dead process would not hear it.
	return taken, nil
}

func (p *Predecessor) awaitCommit() error {
	err := send(p.link, message{Step: stepAck})
	if err == nil {
		_, err = receive(p.link, stepCommit)
	}
	if hungUp(err) {
		return nil // The old process died, and this one has everything.
	}
	return err
}

// AwaitRelease waits until the old process has stopped using the sockets.
func (p *Predecessor) AwaitRelease() {
	_ = p.link.SetDeadline(time.Now().Add(releaseTimeout))
	_, _ = receive(p.link, stepReleased) // If it died or hangs, it does not use them either.
	p.link.Close()
}
