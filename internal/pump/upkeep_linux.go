package pump

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
)

// upkeep is the state of a socket that has been busy or backed up.
type upkeep struct {
	buffers
	// unansweredSince is zero while the other side answers.
	unansweredSince instant
}

func newUpkeep(fd int, memory *resource.Budget) *upkeep {
	return &upkeep{buffers: newBuffers(fd, memory)}
}

// allowance is how much a flow toward the socket may take from the kernel at once.
func (u *upkeep) allowance() int {
	if u == nil {
		return smallMove
	}
	return int(u.move)
}

// inspect gives back the leases that a socket has stopped using, and judges
// whether its other end is dead. Held counts the bytes that wait to be written to it.
func (u *upkeep) inspect(fd, held int, unsent bool, unresponsive time.Duration, now instant) (dead bool) {
	info := tcpInfo(fd)
	u.near = isNear(&info)
	u.reviewReceive(fd, now)
	u.reviewSend(fd, held, max(int(u.move), smallMove), now)
	if !unsent {
		u.unansweredSince = 0
		return false
	}
	return u.isDead(&info, unresponsive, now)
}

func (p *pair) upkeepOf(side Side) *upkeep {
	leg := &p.legs[side]
	if leg.upkeep == nil {
		leg.upkeep = newUpkeep(leg.fd, p.loop.engine.memory)
	}
	return leg.upkeep
}

// reviewBuffers follows a read of n bytes that brought the flow to smallMove or more.
func (p *pair) reviewBuffers(from Side, n int) {
	source, now := &p.legs[from], p.loop.now
	in, out := p.upkeepOf(from), p.upkeepOf(from.other())
	wanted := copyBufferSize
	if source.spliceCredit > 0 {
		wanted = moveSize
	}
	if int(out.move) == wanted && source.unreviewed < out.move/2 {
		return // The lease covers this much.
	}
	source.unreviewed = 0
	in.receive.noteTraffic(n, now)
	in.reviewReceive(source.fd, now)
	out.send.noteTraffic(n, now)
	out.reviewSend(p.legs[from.other()].fd, source.held(), wanted, now)
	if in.leased() || out.leased() {
		p.inspectBy(nextInspection(true, p.loop.timeouts.Unresponsive, now))
	}
}

// inspectSoon follows every write.
func (p *pair) inspectSoon() {
	if p.inspectAt == 0 {
		p.inspectBy(nextInspection(false, p.loop.timeouts.Unresponsive, p.loop.now))
	}
}

func (p *pair) inspectBy(at instant) {
	p.inspectAt = earliest(p.inspectAt, at)
	p.loop.checkBy(p, p.inspectAt)
}

func (p *pair) inspect() {
	unresponsive, now := p.loop.timeouts.Unresponsive, p.loop.now
	p.inspectAt = 0
	for side := range sides {
		leg := &p.legs[side]
		unsent := !p.broken[side] && backedUp(leg.fd, unresponsive)
		if unsent { // After an upgrade, that is how a stalled flow is found.
			p.upkeepOf(side.other())
		} else if leg.upkeep == nil {
			continue
		}
		if p.upkeepOf(side).inspect(leg.fd, p.legs[side.other()].held(), unsent, unresponsive, now) {
			p.noteBroken(side, unix.ETIMEDOUT, now)
			shutdown(leg.fd, unix.SHUT_RD) // Reads now end after what has come.
			p.loop.enqueue(p)
		}
		if unsent || leg.upkeep.leased() {
			p.inspectAt = nextInspection(true, unresponsive, now)
		}
	}
}
