package pump

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/meshgate/meshgate/internal/resource"
)

// calmLoad is few enough links for one core to carry all their jobs at once.
const calmLoad = 128

// tuned is the engine for Linux: event loops over raw descriptors. An idle
// pair costs two descriptors, and no goroutine, buffer or pipe.
type tuned struct {
	loops   []*loop
	started atomic.Bool
	frozen  atomic.Bool
	running sync.WaitGroup

	// The loops share these limits.
	memory    *resource.Budget
	pipesLeft atomic.Int32
	lingering atomic.Int32

	listeners      sync.Map // tag to *tunedListener
	lastListenerID atomic.Int32
}

// NewTuned returns an engine with the given number of loops, which waits for
// Start. At most maxPipes pipes, of two descriptors each, are open at once.
func NewTuned(loops, maxPipes int, memory *resource.Budget) (Movable, error) {
	e := &tuned{memory: memory}
	e.pipesLeft.Store(int32(maxPipes))
	for range loops {
		l, err := newLoop(e, runtime.GOMAXPROCS(0) > loops)
		if err != nil {
			e.Close()
			return nil, err
		}
		e.loops = append(e.loops, l)
	}
	growDescriptorTable(e.loops[0].poller.wakeFD)
	return e, nil
}

func (e *tuned) Start() {
	e.started.Store(true)
	for _, l := range e.loops {
		e.running.Go(l.run)
	}
}

func (e *tuned) Ping(ctx context.Context) error {
	for _, l := range e.loops {
		if !e.started.Load() || e.frozen.Load() {
			break
		}
		select {
		case <-l.ping():
		case <-ctx.Done():
			if !e.frozen.Load() {
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

func (e *tuned) SetTimeouts(timeouts Timeouts) {
	for _, l := range e.loops {
		l.post(func() { l.setTimeouts(timeouts) })
	}
}

func (e *tuned) Close() {
	for _, l := range e.loops {
		l.post(func() { l.stopping = true })
	}
	e.running.Wait()
	for _, l := range e.loops {
		l.close()
	}
}

// choose returns the loop for a new pair. A mesh's update wakes every loop that
// has a link, so calm loops fill one by one. After that the least loaded wins,
// and near among equals, as handing a socket to another loop costs a wake-up.
func (e *tuned) choose(near *loop) *loop {
	best, bestLoad := near, near.load.Load()
	for _, l := range e.loops {
		if load := l.load.Load(); load < calmLoad && !l.busy.Load() {
			return l
		} else if load < bestLoad {
			best, bestLoad = l, load
		}
	}
	return best
}
