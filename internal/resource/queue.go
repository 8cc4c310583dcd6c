package resource

import (
	"container/list"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

const (
	// maxWaiting bounds the handshakes that have yet to start.
	maxWaiting = 10_000
	// maxUnderWay bounds those that have, each of which holds about memoryEach.
	// They may have an eighth of a container's memory.
	maxUnderWay, minUnderWay = 1024, 64
	memoryEach               = 64 << 10
	// evictAfter is how long a handshake may wait for its peer while others wait for room.
	evictAfter = 2 * time.Second

	// quotaShare is the part of a quota up to which handshakes fill the process's use.
	// Tunnels may fill more of it, since open links wait for them.
	quotaShare, tunnelShare = 0.6, 0.9
	// maxCharge bounds what a slot is charged, as a multiple of its length, so
	// that handshakes go on while traffic alone uses the whole quota.
	maxCharge = 3
	// restSlack lets short rests add up, as timers are too coarse for each alone.
	restSlack = 5 * time.Millisecond
)

// The errors of a queue that is overloaded.
var (
	ErrFull    = errors.New("too many handshakes are waiting")
	ErrEvicted = errors.New("too many handshakes are under way, and this peer had been silent the longest")
)

// Queue hands out slots, each the right to compute for a moment. A process has one, [Handshakes].
type Queue struct {
	maxSlots, maxUnderWay int
	// cores is the CPU quota within which the queue rests, or 0 if it never does.
	cores   float64
	cpuTime func() time.Duration

	// mu guards the rest, and the queue's part of each Handshake. No other lock is taken under it.
	mu              sync.Mutex
	slots, underWay int
	// resuming holds the handshakes under way that want a slot, and silent
	// those that wait for their peer. Both are oldest first.
	resuming, silent list.List
	// rotation holds the sources with handshakes yet to start, the next to be served first.
	rotation list.List
	sources  map[Source]*sourceLine
	waiting  int
	// These two count the places that [Queue.AdmitTunnel] has given.
	tunnels         int
	tunnelsBySource map[Source]int

	charged   time.Duration // the process's CPU time at the end of the last slot
	restUntil time.Time
	timer     *time.Timer
}

// sourceLine is one source's handshakes that have yet to start.
type sourceLine struct {
	from    Source
	waiting list.List
	entry   *list.Element
}

// Handshakes returns the process's queue.
var Handshakes = sync.OnceValue(func() *Queue {
	// GOMAXPROCS may be above the cores, as `serve` doubles it.
	return newQueue(min(runtime.NumCPU(), runtime.GOMAXPROCS(0)), OwnLimits(), processTime)
})

func newQueue(cores int, limits Limits, cpuTime func() time.Duration) *Queue {
	q := &Queue{maxUnderWay: maxUnderWay, cpuTime: cpuTime, sources: map[Source]*sourceLine{}, tunnelsBySource: map[Source]int{}}
	if limits.CPU > 0 && limits.CPU < float64(cores) {
		cores, q.cores = int(limits.CPU), limits.CPU
	}
	q.maxSlots = max(cores/2, 1)
	if limits.Memory > 0 {
		q.maxUnderWay = int(min(max(limits.Memory/8/memoryEach, minUnderWay), maxUnderWay))
	}
	return q
}

// acquire returns once h has a slot, or else with an error and none.
func (q *Queue) acquire(h *Handshake) error {
	granted, err := q.enter(h)
	if granted || err != nil {
		return err
	}
	if h.observer != nil {
		h.observer.Queued()
	}
	select {
	case <-h.granted:
	case <-h.ctx.Done():
		err = context.Cause(h.ctx)
	}
	if h.observer != nil {
		if gone := h.observer.Resumed(); err == nil {
			err = gone
		}
	}
	if err != nil {
		q.leave(h, err)
	}
	return err
}

func (q *Queue) enter(h *Handshake) (granted bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case h.err != nil:
		return false, h.err
	case h.started:
		q.move(h, &q.resuming)
	case q.waiting >= maxWaiting:
		return false, ErrFull
	default:
		h.source = q.sources[h.from]
		if h.source == nil {
			h.source = &sourceLine{from: h.from}
			h.source.entry = q.rotation.PushBack(h.source)
			q.sources[h.from] = h.source
		}
		q.move(h, &h.source.waiting)
		q.waiting++
		if h.isTunnel {
			h.list.MoveToFront(h.entry)
		}
	}
	q.dispatch()
	select {
	case <-h.granted:
		return true, nil
	default:
		return false, nil
	}
}

// move takes h off the list that it is on, and puts it last on another, if any.
func (q *Queue) move(h *Handshake, to *list.List) {
	if h.list != nil {
		h.list.Remove(h.entry)
		if line := h.source; line != nil {
			h.source = nil
			q.waiting--
			if line.waiting.Len() == 0 {
				q.rotation.Remove(line.entry)
				delete(q.sources, line.from)
			}
		}
	}
	h.list, h.since = to, time.Now()
	if to != nil {
		h.entry = to.PushBack(h)
	}
}

// release ends h's slot, as it is about to wait for the network. Unmeasured
// is the cost of work that could not be done within the slot.
func (q *Queue) release(h *Handshake, unmeasured time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.endSlot(h, unmeasured)
	if h.counted {
		q.move(h, &q.silent)
	}
	q.dispatch()
}

// leave gives back all that h holds. Its later slots fail with err.
func (q *Queue) leave(h *Handshake, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(h, err)
	if h.isTunnel {
		q.forgetTunnel(h)
	}
	q.dispatch()
}

func (q *Queue) remove(h *Handshake, err error) {
	q.endSlot(h, 0)
	q.move(h, nil)
	if h.counted {
		q.underWay--
	}
	h.counted, h.err = false, err
}

// endSlot charges the slot for all that the process has used since the last,
// because accepting, collecting garbage and traffic count against the quota too.
func (q *Queue) endSlot(h *Handshake, unmeasured time.Duration) {
	if !h.hasSlot {
		return
	}
	h.hasSlot = false
	q.slots--
	if q.cores == 0 {
		return
	}
	used := q.cpuTime()
	cost := min(used-q.charged, maxCharge*time.Since(h.since)+unmeasured)
	if earliest := h.since.Add(-restSlack); q.restUntil.Before(earliest) {
		q.restUntil = earliest
	}
	share := quotaShare
	if h.isTunnel {
		share = tunnelShare
	}
	q.charged = used
	q.restUntil = q.restUntil.Add(time.Duration(float64(cost) / (share * q.cores)))
}

// dispatch gives out the slots that are free.
func (q *Queue) dispatch() {
	for q.slots < q.maxSlots && q.resuming.Len()+q.waiting > 0 {
		if rest := time.Until(q.restUntil); rest > 0 {
			q.dispatchAfter(rest)
			return
		}
		h := q.next()
		if h == nil {
			return
		}
		q.move(h, nil)
		q.slots++
		h.hasSlot = true
		h.granted <- struct{}{}
	}
}

// next returns nil if only new handshakes are waiting, and there is no room for one.
func (q *Queue) next() *Handshake {
	if first := q.resuming.Front(); first != nil {
		return first.Value.(*Handshake)
	}
	if q.underWay >= q.maxUnderWay && !q.evict() {
		return nil
	}
	line := q.rotation.Front().Value.(*sourceLine)
	q.rotation.MoveToBack(line.entry)
	h := line.waiting.Front().Value.(*Handshake)
	h.started, h.counted = true, true
	q.underWay++
	return h
}

// evict ends the handshake whose peer has been silent the longest, if that is long enough.
func (q *Queue) evict() bool {
	first := q.silent.Front()
	if first == nil {
		return false
	}
	h := first.Value.(*Handshake)
	if left := evictAfter - time.Since(h.since); left > 0 {
		q.dispatchAfter(left)
		return false
	}
	q.remove(h, ErrEvicted)
	if h.socket != nil {
		go h.socket.SetDeadline(time.Now()) //nolint:errcheck // A closed socket needs no interrupting.
	}
	return true
}

func (q *Queue) dispatchAfter(wait time.Duration) {
	if q.timer != nil {
		q.timer.Stop()
	}
	q.timer = time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dispatch()
	})
}

// Usage counts the handshakes that have yet to start, and those that have.
func (q *Queue) Usage() (waiting, underWay int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting, q.underWay
}
