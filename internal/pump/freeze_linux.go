package pump

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func (e *tuned) Freeze() ([]Frozen, func(moved bool), error) {
	if !e.started.Load() {
		return nil, nil, errors.New("the engine has not started")
	}
	e.frozen.Store(true)
	var parked sync.WaitGroup
	thawed := make(chan struct{})
	for _, l := range e.loops {
		parked.Add(1)
		if !l.post(func() { parked.Done(); <-thawed; l.now = clock() }) {
			parked.Done()
		}
	}
	parked.Wait()
	thaw := func(moved bool) {
		if moved {
			for _, l := range e.loops {
				l.releaseMoved()
			}
		}
		close(thawed)
		e.frozen.Store(false)
	}

	var load int32
	for _, l := range e.loops {
		load += l.load.Load()
	}
	frozen := make([]Frozen, 0, load)
	for _, l := range e.loops {
		l.now = clock()
		l.runMailbox() // Another loop may have sent it a socket since it parked.
		l.stopBatching()
		for _, p := range l.slots {
			if p == nil || p.phase == refusing {
				continue
			}
			snapshot, err := p.freeze()
			if err != nil {
				thaw(false)
				return nil, nil, err
			}
			frozen = append(frozen, snapshot)
		}
	}
	return frozen, thaw, nil
}

// freeze leaves a dial in progress behind: nothing has been sent on it, so the
// next process can dial afresh.
func (p *pair) freeze() (Frozen, error) {
	now := p.loop.now
	frozen := Frozen{Owner: p.owner, Sockets: []int{p.legs[Peer].fd}, State: State{
		Paused:     p.phase == paused,
		Forwarding: p.phase == forwarding,
		Uncounted:  p.uncounted,
		Finished:   p.finished,
		Broken:     p.broken,
		Ending:     p.ending,
	}}
	if p.phase == forwarding {
		frozen.Sockets = append(frozen.Sockets, p.legs[Backend].fd)
		frozen.State.Silence = now - p.lastActive
	}
	if p.deadline != 0 {
		frozen.State.DeadlineIn = max(p.deadline-now, 1)
	}
	for side := range p.legs {
		if err := p.emptyPipe(&p.legs[side]); err != nil {
			return Frozen{}, err
		}
		frozen.State.Pending[side] = p.legs[side].backlog.bytes()
	}
	return frozen, nil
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
func (l *loop) releaseMoved() {
	for _, p := range l.slots {
		if p == nil {
			continue
		}
		for side := range p.legs {
			if p.legs[side].tag != 0 {
				l.poller.remove(p.legs[side].fd)
			}
			if p.legs[side].trickle.gathered {
				l.gatherer.remove(p.legs[side].fd)
			}
		}
		p.release()
	}
}

func (e *tuned) Adopt(frozen []Frozen, own func(int, Pair) Owner) error {
	pairs := make([]*pair, len(frozen))
	for i := range frozen {
		pairs[i] = e.choose(e.loops[0]).adopt(&frozen[i])
	}
	// Traffic stands still meanwhile, and this is the longest step.
	var watching errgroup.Group
	for _, l := range e.loops {
		watching.Go(func() error { return l.watchAdopted(pairs) })
	}
	if err := watching.Wait(); err != nil {
		for _, p := range pairs {
			p.release()
		}
		return err
	}
	for i, p := range pairs {
		p.owner = own(i, p)
		p.arm()
	}
	return nil
}

func (l *loop) adopt(frozen *Frozen) *pair {
	l.load.Add(1)
	l.now = clock()
	p, state := l.newPair(), &frozen.State
	for side, fd := range frozen.Sockets {
		p.assign(Side(side), fd)
	}
	switch {
	case state.Forwarding:
		p.phase = forwarding
	case state.Paused:
		p.phase = paused
	}
	p.uncounted, p.finished, p.broken, p.ending = state.Uncounted, state.Finished, state.Broken, state.Ending
	p.lastActive = l.now - state.Silence
	if state.DeadlineIn != 0 {
		p.deadline = l.now + state.DeadlineIn
	}
	for side := range p.legs {
		p.legs[side].backlog = p.legs[side].backlog.extended(state.Pending[side])
		p.orderly[side] = state.Broken[side] && state.Ending == PeerClosed+Ending(side)
	}
	if p.drained = state.Finished; state.Forwarding {
		p.inspectAt = l.now + busyInspection // What the sockets hold joins this process's budget then.
	}
	return p
}

func (l *loop) watchAdopted(pairs []*pair) error {
	for _, p := range pairs {
		for side := range p.legs {
			if p.loop != l || p.legs[side].tag == 0 {
				continue
			}
			if err := p.watch(Side(side)); err != nil {
				return err
			}
		}
	}
	return nil
}
