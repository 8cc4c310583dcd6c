package pump

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

func (e *tuned) Freeze(visit func(Frozen)) (func(moved bool), error) {
	if !e.started.Load() {
		return nil, errors.New("the engine has not started")
	}
	e.frozen.Store(true)
	var parked sync.WaitGroup
	thawed := make(chan struct{})
	for _, l := range e.loops {
		parked.Add(1)
		park := func() {
			parked.Done()
			<-thawed
			l.now = clock()
		}
		if !l.post(park) {
			parked.Done()
		}
	}
	parked.Wait()
	thaw := func(moved bool) {
		if moved {
			for _, l := range e.loops {
				for p := range l.pairs {
					p.releaseMoved()
				}
			}
		}
		close(thawed)
		e.frozen.Store(false)
	}

	for _, l := range e.loops {
		l.now = clock()
		l.runMailbox() // Another loop may have sent it a socket since it parked.
		for _, p := range l.batched {
			p.stopBatching()
		}
		l.batched, l.nextFlush = nil, 0
		for p := range l.pairs {
			if p.phase == refusing {
				continue
			}
			if err := errors.Join(p.emptyPipe(&p.legs[Peer]), p.emptyPipe(&p.legs[Backend])); err != nil {
				thaw(false)
				return nil, err
			}
			visit(p.describe())
		}
	}
	return thaw, nil
}

// describe leaves a dial in progress behind: nothing has been sent on it, so the
// next process can dial afresh.
func (p *pair) describe() Frozen {
	now := p.loop.now
	frozen := Frozen{Owner: p.owner, Sockets: [2]int{p.legs[Peer].fd, p.legs[Backend].fd}, State: State{
		Paused:     p.phase == paused,
		Forwarding: p.phase == forwarding,
		Pending:    [2][]byte{p.legs[Peer].backlog.bytes(), p.legs[Backend].backlog.bytes()},
		Uncounted:  p.uncounted,
		Finished:   p.finished,
		Broken:     p.broken,
		Ending:     p.ending,
		Discarded:  p.discarded,
	}}
	if p.phase == forwarding {
		frozen.State.Silence = now - p.lastActive
	}
	if p.deadline != 0 {
		frozen.State.DeadlineIn = max(p.deadline-now, 1)
	}
	return frozen
}

// emptyPipe moves a pipe's bytes to the backlog, which is delivered first, so
// their order holds even if this stops half-way.
func (p *pair) emptyPipe(leg *leg) error {
	if leg.pipe == nil {
		return nil
	}
	if leg.backlog == nil {
		leg.backlog = newBacklog(leg.pipe.held)
	}
	for leg.pipe.held > 0 {
		n, err := unix.Read(leg.pipe.readFD, p.loop.buffer[:])
		if err != nil {
			return fmt.Errorf("emptying a pipe: %w", os.NewSyscallError("read", err))
		}
		leg.backlog = leg.backlog.extended(p.loop.buffer[:n])
		leg.pipe.held -= n
	}
	p.loop.pipes.giveBack(leg.pipe, p.loop.now)
	leg.pipe = nil
	return nil
}

// releaseMoved closes sockets that live on in another process. Epoll would go on
// reporting them, as it watches the socket and not the descriptor.
func (p *pair) releaseMoved() {
	for side := range p.legs {
		if p.legs[side].tag != 0 {
			p.loop.poller.remove(p.legs[side].fd)
		}
		if p.legs[side].trickle.gathered {
			p.loop.gatherer.remove(p.legs[side].fd)
		}
	}
	p.release()
}

func (e *tuned) Adopt(frozen []Frozen, own func(int, Pair) Owner) error {
	pairs := make([]*pair, len(frozen))
	var failure error
	for i := range frozen {
		var err error
		pairs[i], err = e.choose(e.loops[0]).adopt(&frozen[i])
		failure = cmp.Or(failure, err)
	}
	if failure != nil {
		for _, p := range pairs {
			p.release()
		}
		return failure
	}
	for i, p := range pairs {
		p.owner = own(i, p)
		p.arm()
	}
	return nil
}

// adopt returns a pair that has the sockets, even if it fails.
func (l *loop) adopt(frozen *Frozen) (*pair, error) {
	l.load.Add(1)
	l.now = clock()
	p, state := l.newPair(), &frozen.State
	err := p.attach(Peer, frozen.Sockets[Peer])
	switch {
	case state.Forwarding:
		p.phase = forwarding
		err = errors.Join(err, p.attach(Backend, frozen.Sockets[Backend]))
	case state.Paused:
		p.phase = paused
	}
	p.uncounted, p.finished, p.broken, p.ending = state.Uncounted, state.Finished, state.Broken, state.Ending
	p.lastActive, p.discarded = l.now-state.Silence, state.Discarded
	if state.DeadlineIn != 0 {
		p.deadline = l.now + state.DeadlineIn
	}
	for side := range p.legs {
		p.legs[side].backlog = p.legs[side].backlog.extended(state.Pending[side])
		p.orderly[side] = state.Broken[side] && state.Ending == PeerClosed+Ending(side)
	}
	p.drained = state.Finished
	if state.Forwarding {
		p.inspectAt = l.now + busyInspection // What the sockets hold joins this process's budget then.
	}
	return p, err
}
