package handover

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/systemd"
)

// storedTimeout bounds how long stored links wait for a new process that has
// begun to start. It is well under the 21 s of silence at which Receptor drops one.
const storedTimeout = 10 * time.Second

// Store leaves the sockets and the state in systemd's descriptor store, for the
// next process of this unit, and returns how many connections it left. After an
// error this process serves as before, with nothing lost.
func Store(listening []Socket, state State) (int, error) {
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

// unpack empties the descriptor that systemd kept, and returns the listening sockets.
// From here on the links end if this process does.
func (in *Inheritance) unpack(packed int) ([]Socket, error) {
	spool, err := unpackSpool(packed)
	// Should this fail, the next process finds the descriptor empty.
	_ = systemd.Notify("FDSTOREREMOVE=1\nFDNAME=" + StoreName)
	if err != nil {
		return nil, err
	}
	var fds []int
	offer, err := receive(spool, stepOffer)
	if err == nil {
		fds, err = readDescriptors(spool, len(offer.Sockets))
	}
	if err != nil {
		spool.Close()
		return nil, err
	}
	spool.Keep() // It must not hold a port that the new configuration gives up.
	for i, fd := range fds {
		offer.Sockets[i].FD = fd
	}
	// The links are reset if this process is slow to start, so that their peers redial.
	expiry := time.AfterFunc(storedTimeout, spool.Close)
	in.loadStored = func(state State) (int, pending, error) {
		if !expiry.Stop() {
			return 0, nil, fmt.Errorf("this process took over %s to start", storedTimeout)
		}
		defer spool.Close()
		taken, parts, err := state.load(spool, offer.Parts)
		if err == nil {
			spool.Keep()
		}
		return taken, parts, err
	}
	return offer.Sockets, nil
}
