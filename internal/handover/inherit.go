package handover

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/meshgate/meshgate/internal/sockets"
)

// storedTimeout bounds how long stored links wait for a new process that has
// begun to start. It is well under the 21 s of silence at which Receptor drops one.
const storedTimeout = 10 * time.Second

// ErrOffer is the failure of a process that an upgrade started, before it knew its predecessor.
var ErrOffer = errors.New("reading the offer")

// Inheritance is what a process was started with: by an upgrade, by systemd after
// a restart, by socket activation, or by nobody. Each is taken over in the same way.
type Inheritance struct {
	// Executable is the path to start for the next upgrade. It is empty if unknown.
	Executable string
	// Sockets belongs to the caller.
	Sockets *sockets.Set
	// Predecessor is nil unless this is an upgrade.
	Predecessor *Predecessor

	restart *restart
	log     *slog.Logger
}

// Inherit must be the first thing that a process does. It does not return nil.
func Inherit(log *slog.Logger) (*Inheritance, error) {
	in := &Inheritance{Sockets: &sockets.Set{}, log: log}
	passed, err := in.passedSockets()
	if err == nil {
		err = in.Sockets.Adopt(passed)
	}
	return in, err
}

func (in *Inheritance) passedSockets() ([]sockets.Socket, error) {
	if channel, err := inheritedChannel(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrOffer, err)
	} else if channel != nil {
		if in.Predecessor, err = readOffer(channel); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrOffer, err)
		}
		in.Executable = in.Predecessor.offer.Executable
		return in.Predecessor.offer.Sockets, nil
	}
	in.Executable, _ = executable() // Only an upgrade needs the path, and it reports a missing one.
	passed, stored, err := sockets.FromSystemd()
	for _, packed := range stored { // All but one at most are empty.
		if restart, listening, err := unpack(packed, storedTimeout); err != nil {
			in.reportLoss(err)
		} else if restart != nil {
			in.Close()
			in.restart, passed = restart, append(passed, listening...)
		}
	}
	return passed, err
}

// Restarted reports whether systemd kept state for this process.
func (in *Inheritance) Restarted() bool { return in.restart != nil }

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
	case in.restart != nil:
		if taken, err := in.restart.load(state, start); err != nil {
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

// Close resets the stored links, unless they have been taken over.
func (in *Inheritance) Close() {
	if in.restart != nil {
		in.restart.close()
	}
}
