package pump

import (
	"time"

	"golang.org/x/sys/unix"
)

// In an idle mesh, every node's route update is written to every other link.
// Nobody waits for those messages, and waking for each is most of their cost.
//
// So the socket of a flow that trickles and gets no answers is watched by a
// second epoll instance. At its first message the loop ignores that instance
// for gatherTime, and then takes all that has come in one go.
// A single byte the other way ends this for the link, so a job waits only for its
// first packet. A close or a reset is never delayed.
const (
	gatherTime = 40 * time.Millisecond
	// A flow trickles if it stays under these rates a second for two windows in
	// a row. The updates of 5,000 nodes do.
	trickleWindow              = 50 * time.Millisecond
	trickleReads, trickleBytes = 1000, 128 << 10
	trickleWindows             = 2
	// gatherChunk is how many flows are read between two looks at the other sockets.
	gatherChunk = 32
	// A wait that gathers one message is only a delay, so the next is put off, up to this long.
	longestGatherPause = 2 * time.Second
)

// trickleMeter watches one flow's reads.
type trickleMeter struct {
	since instant
	bytes uint32
	reads uint16
	// windows counts those in a row in which the flow trickled.
	windows uint8
	// gathered says that the flow's socket is in the second instance.
	gathered bool
}

// observe counts a read, and reports whether the flow trickles.
func (m *trickleMeter) observe(n int, now instant) bool {
	m.reads++
	m.bytes += uint32(n)
	elapsed := now - m.since
	allowed := min(max(elapsed, 2*trickleWindow), time.Second).Seconds()
	switch {
	case float64(m.reads) > trickleReads*allowed || float64(m.bytes) > trickleBytes*allowed || n >= smallMove:
		m.windows = 0
	case elapsed < trickleWindow:
		return m.windows == trickleWindows
	case m.since != 0:
		m.windows = min(m.windows+1, trickleWindows)
	}
	m.since, m.reads, m.bytes = now, 0, 0
	return m.windows == trickleWindows
}

// answered takes one window back, so that a node's own heartbeat costs little.
func (m *trickleMeter) answered(now instant) {
	m.since, m.reads, m.bytes, m.windows = now, 0, 0, max(m.windows, 1)-1
}

// gatherer is a loop's second epoll instance.
type gatherer struct {
	epoll
	// due is set while the loop ignores the instance.
	due instant
	// left bounds the flows still to be read now that it is due.
	left int
	// reads counts those since the wait began, where one of several messages counts as two.
	reads int
	// smallest is the least that a read has brought, and so stands for one message.
	smallest    int
	pause       time.Duration
	pausedUntil instant
	events      [gatherChunk]unix.EpollEvent
}

func (g *gatherer) noteRead(n int) {
	g.reads++
	if g.smallest == 0 || n < g.smallest {
		g.smallest = n
	} else if n >= 2*g.smallest {
		g.reads++
	}
}

func (p *pair) considerGathering(from Side, n int) {
	other, now := &p.legs[from.other()], p.loop.now
	other.trickle.answered(now)
	p.setGathered(from.other(), false)
	if p.legs[from].trickle.gathered {
		p.loop.gatherer.noteRead(n)
	}
	p.setGathered(from, p.legs[from].trickle.observe(n, now))
}

func (p *pair) setGathered(side Side, gathered bool) {
	leg, l := &p.legs[side], p.loop
	switch {
	case leg.trickle.gathered == gathered:
		return
	case !gathered:
		l.gatherer.remove(leg.fd)
	case l.gatherer.add(leg.fd, unix.EPOLLIN|unix.EPOLLET, p.token(side), leg.tag) != nil:
		return
	}
	leg.trickle.gathered = gathered
	p.rewatch(side)
}

// readGathered reports whether there may be more.
func (l *loop) readGathered() bool {
	events := l.gatherer.poll(l.gatherer.events[:], 0)
	for _, event := range events {
		l.dispatch(event)
	}
	return len(events) == gatherChunk
}

// beginGathering reads nothing unless waits are paused, since the first send
// after a silence finds the caches cold, and once for each burst is enough.
func (l *loop) beginGathering() {
	g := &l.gatherer
	if l.now < g.pausedUntil {
		l.readGathered()
		return
	}
	g.due, g.left, g.reads = l.now+gatherTime, len(l.slots), 0
	l.poller.change(int(g.epoll), 0, gatherToken, 0)
}

// endGathering runs in each round from when the wait is due until all is read.
func (l *loop) endGathering() {
	g := &l.gatherer
	g.left -= gatherChunk
	if l.readGathered() && g.left > 0 {
		return
	}
	g.pause = min(2*g.pause+gatherTime, longestGatherPause)
	if g.reads > 1 {
		g.pause = 0
	}
	g.due, g.pausedUntil = 0, l.now+g.pause-gatherTime
	l.poller.change(int(g.epoll), unix.EPOLLIN, gatherToken, 0)
}
