package handover

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/systemd"
)

// Store leaves the sockets and the state in systemd's descriptor store, for the
// next process of this unit, and returns how many connections it left. After an
// error this process serves as before, with nothing lost.
func Store(listening []Socket, state State) (int, error) {
	if err := state.canMove(); err != nil {
		return 0, err
	}
	spool, err := newSpool()
	if err != nil {
		return 0, err
	}
	defer spool.Close()
	// systemd passes its own sockets again, and deletes the control socket's file.
	listening = slices.DeleteFunc(listening, func(s Socket) bool { return s.Role == RoleActivated || s.Role == RoleControl })
	fds := make([]int, len(listening))
	for i, socket := range listening {
		fds[i] = socket.FD
	}
	err = send(spool, message{Step: stepOffer, Protocol: protocolVersion, Sockets: listening, Parts: state.names()})
	if err := errors.Join(err, writeDescriptors(spool, fds)); err != nil {
		return 0, err
	}
	stored, frozen, err := state.save(spool, state.names())
	if err == nil {
		err = spool.Pack(func(fd int) error { return systemd.Notify("FDSTORE=1\nFDNAME="+StoreName, fd) })
	}
	if err != nil {
		spool.Keep()
	}
	frozen.done(err == nil)
	if errors.Is(err, errDropped) {
		err = errors.New("systemd did not keep them; the unit needs FileDescriptorStoreMax=2 and NotifyAccess=all")
	}
	return stored, err
}

// restart is a predecessor that has exited, and left its state in a spool.
type restart struct {
	spool *spool
	parts []string
	// expiry resets the links if this process is slow to start, so that their peers redial.
	expiry *time.Timer
}

// unpack empties the descriptor that systemd kept. From here on the links end if
// this process does. It returns the listening sockets, and nil for an empty store.
func unpack(packed int, timeout time.Duration) (*restart, []Socket, error) {
	spool, err := unpackSpool(packed)
	// Should this fail, the next process finds the descriptor empty.
	_ = systemd.Notify("FDSTOREREMOVE=1\nFDNAME=" + StoreName)
	if errors.Is(err, errEmpty) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	var fds []int
	offer, err := receive(spool, stepOffer)
	if err == nil {
		fds, err = readDescriptors(spool, len(offer.Sockets))
	}
	if err != nil {
		spool.Close()
		return nil, nil, err
	}
	spool.Keep() // It must not hold a port that the new configuration gives up.
	for i, fd := range fds {
		offer.Sockets[i].FD = fd
	}
	return &restart{spool, offer.Parts, time.AfterFunc(timeout, spool.Close)}, offer.Sockets, nil
}

// load calls start even if it fails: the links are then reset, and their peers redial.
func (r *restart) load(state State, start func()) (int, error) {
	if !r.expiry.Stop() {
		start()
		return 0, fmt.Errorf("this process took over %s to start", storedTimeout)
	}
	defer r.spool.Close()
	taken, parts, err := state.load(r.spool, r.parts)
	if err == nil {
		r.spool.Keep()
	}
	start()
	parts.done(err == nil)
	return taken, err
}

func (r *restart) close() {
	if r.expiry.Stop() {
		r.spool.Close()
	}
}
