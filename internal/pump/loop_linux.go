package pump

import (
	"container/heap"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
)

// loop runs its pairs on one goroutine. Being on that goroutine is having
// their turn.
type loop struct {
	engine *tuned
	// load counts the loop's pairs, and the sockets on their way to it.
	load atomic.Int32
	busy atomic.Bool

	mu      sync.Mutex
	mailbox []func()
	closed  bool
	// pong is the answer to the ping that is in the mailbox, if there is one.
	pong chan struct{}

	// The rest belongs to the loop's goroutine.
	poller      poller
	now         instant
	gatherer    gatherer
	lastMessage instant
	timeouts    Timeouts
	stopping    bool
	slots       []*pair
	freeSlots   []int32
	// lastTag tells a socket's events from those of its slot's earlier sockets.
	lastTag int32
	timers  timerHeap
	// graceUntil puts the timers off after the process has stood still.
	graceUntil instant
	// ready holds the pairs that have more to move, each due one move.
	ready []*pair
	// spliced counts the bytes of the current round.
	spliced   int
	batched   []*pair
	nextFlush instant
	resting   []*tunedListener
	restUntil instant
	pipes     pipePool
	buffer    [copyBufferSize]byte
}

func newLoop(engine *tuned, mayHoldP bool) (*loop, error) {
	l := &loop{engine: engine, now: clock(), timeouts: initialTimeouts}
	l.poller.mayHoldP, l.pipes.budget = mayHoldP, &engine.pipesLeft
	var err error
	l.gatherer.epoll, err = newEpoll()
	if err = errors.Join(err, l.poller.open()); err == nil {
		err = l.poller.add(int(l.gatherer.epoll), unix.EPOLLIN, gatherToken, 0)
	}
	if err != nil {
		l.close()
	}
	return l, err
}

func (l *loop) run() {
	l.now = clock()
	l.runMailbox()
	for !l.stopping {
		events := l.poller.wait(l.nextWake(), l.now)
		l.now = clock()
		if busy := l.poller.busy; busy != l.busy.Load() {
			l.busy.Store(busy)
		}
		woken := false
		for _, event := range events {
			switch event.Fd {
			case wakeToken:
				woken = true
			case timerToken:
			case gatherToken:
				l.beginGathering()
			case listenerToken:
				l.acceptFrom(event.Pad, len(events)+len(l.ready))
			default:
				l.dispatch(event)
			}
		}
		l.runReady()
		if events != nil { // A wait that was interrupted has not shown what came.
			l.runTimers()
		}
		// Last, since a freeze must not come between an event and its handling.
		if woken {
			l.runMailbox()
		}
	}
}

// nextWake is zero if only an event can give the loop work.
func (l *loop) nextWake() instant {
	if len(l.ready) > 0 {
		return l.now
	}
	next := earliest(earliest(l.nextFlush, l.gatherer.due), earliest(l.restUntil, l.pipes.trimAt))
	if len(l.timers) > 0 {
		next = earliest(next, max(l.timers[0].checkAt, l.graceUntil))
	}
	return next
}

func (l *loop) dispatch(event unix.EpollEvent) {
	side := Side(event.Fd & 1)
	if p := l.slots[event.Fd>>1]; p != nil && p.legs[side].tag == event.Pad {
		p.handle(side, event.Events)
	}
}

func (l *loop) enqueue(p *pair) {
	if !p.queued {
		p.queued = true
		l.ready = append(l.ready, p)
	}
}

// runReady stops after a move's worth of bulk, so that how long an event waits
// does not grow with the number of streams. Those left out go first next time.
func (l *loop) runReady() {
	due, served := len(l.ready), 0
	for l.spliced = 0; served < due && l.spliced < moveSize; served++ {
		p := l.ready[served]
		p.queued = false
		p.advance()
	}
	l.ready = slices.Delete(l.ready, 0, served)
}

// maxChecks keeps thousands of timers that are due together from holding up events.
const maxChecks = 128

func (l *loop) runTimers() {
	if l.gatherer.due != 0 && l.now >= l.gatherer.due {
		l.endGathering()
	}
	if l.nextFlush != 0 && l.now >= l.nextFlush {
		l.flushBatches()
	}
	if len(l.timers) > 0 && l.timers[0].checkAt <= l.now && !l.inGrace() {
		for checked := 0; checked < maxChecks && len(l.timers) > 0 && l.timers[0].checkAt <= l.now; checked++ {
			p := l.timers[0]
			l.cancelTimer(p)
			p.check()
		}
	}
	if l.restUntil != 0 && l.now >= l.restUntil {
		l.resumeAccepting()
	}
	l.pipes.trim(l.now)
}

// inGrace holds back timers that are due only because the process was stopped or
// starved, so that what came meanwhile is read first.
func (l *loop) inGrace() bool {
	if l.graceUntil == 0 || l.now-l.graceUntil > resource.MaxGrace {
		l.graceUntil = l.now + resource.Grace(l.now-l.timers[0].checkAt)
	}
	if l.now >= l.graceUntil {
		l.graceUntil = 0
	}
	return l.graceUntil != 0
}

// checkBy makes sure that p is checked no later than at. A timer is never
// moved back: an early check is cheaper than a heap update for every move.
func (l *loop) checkBy(p *pair, at instant) {
	if at == 0 {
		return
	}
	at = max(at, l.now+1) // Or else an overdue check that arms itself would never let the round end.
	switch {
	case p.checkAt == 0:
		p.checkAt = at
		heap.Push(&l.timers, p)
	case at < p.checkAt:
		p.checkAt = at
		heap.Fix(&l.timers, int(p.timerIndex))
	}
}

func (l *loop) cancelTimer(p *pair) {
	if p.checkAt != 0 {
		heap.Remove(&l.timers, int(p.timerIndex))
		p.checkAt = 0
	}
}

func (l *loop) setTimeouts(timeouts Timeouts) {
	if l.timeouts == timeouts {
		return
	}
	retune := l.timeouts.Unresponsive != timeouts.Unresponsive
	l.timeouts = timeouts
	for p := range l.pairs {
		if retune && p.phase == forwarding {
			p.inspectAt = l.now
		}
		p.arm()
	}
}

// post runs task on the loop, and reports false if the loop has closed.
func (l *loop) post(task func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.mailbox = append(l.mailbox, task)
	if len(l.mailbox) == 1 {
		l.poller.wake()
	}
	return true
}

// ping returns a channel that the loop closes. Callers share it, so that a loop
// which is stuck gathers no mail.
func (l *loop) ping() <-chan struct{} {
	l.mu.Lock()
	pong, first := l.pong, l.pong == nil
	if first {
		pong = make(chan struct{})
		l.pong = pong
	}
	l.mu.Unlock()
	answer := func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pong = nil
		close(pong)
	}
	if first && !l.post(answer) {
		answer()
	}
	return pong
}

// runMailbox takes one task at a time, so that a task which freezes the loop
// leaves the later ones where the freezer finds them.
func (l *loop) runMailbox() {
	for due := l.mailCount(); due > 0; due-- {
		task := l.takeTask()
		if task == nil {
			return
		}
		task()
	}
	if l.mailCount() > 0 {
		l.poller.wake()
	}
}

func (l *loop) mailCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.mailbox)
}

func (l *loop) takeTask() func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.mailbox) == 0 {
		return nil
	}
	task := l.mailbox[0]
	l.mailbox[0], l.mailbox = nil, l.mailbox[1:]
	return task
}

// newPair takes a slot for a socket that load already counts.
func (l *loop) newPair() *pair {
	p := &pair{loop: l}
	if last := len(l.freeSlots) - 1; last >= 0 {
		p.slot, l.freeSlots = l.freeSlots[last], l.freeSlots[:last]
		l.slots[p.slot] = p
	} else {
		p.slot, l.slots = int32(len(l.slots)), append(l.slots, p)
	}
	return p
}

// pairs yields the pairs that the loop has.
func (l *loop) pairs(yield func(*pair) bool) {
	for _, p := range l.slots {
		if p != nil && !yield(p) {
			return
		}
	}
}

func (l *loop) forget(p *pair) {
	l.cancelTimer(p)
	l.slots[p.slot] = nil
	l.freeSlots = append(l.freeSlots, p.slot)
	l.load.Add(-1)
}

// close runs after the loop's goroutine has ended.
func (l *loop) close() {
	l.stopping = true
	for p := range l.pairs {
		p.release()
	}
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.runMailbox() // Closes the sockets that were on their way here.
	l.pipes.closeOldest(len(l.pipes.idle))
	l.poller.close()
	closeFD(int(l.gatherer.epoll))
}

// timerHeap orders pairs by their next check.
type timerHeap []*pair

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].checkAt < h[j].checkAt }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerIndex, h[j].timerIndex = int32(i), int32(j)
}

func (h *timerHeap) Push(item any) {
	p := item.(*pair)
	p.timerIndex = int32(len(*h))
	*h = append(*h, p)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return p
}
