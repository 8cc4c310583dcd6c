package logging

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Two processes share one log during an upgrade, and a pipe keeps a write
	// whole only up to this size.
	atomicWrite = 4096
	// Resting between batches saves a wake-up and a system call for each line.
	batchInterval = 5 * time.Millisecond
	keptCapacity  = 256 << 10
)

// queue is a writer that never blocks. Each Write must be one whole line.
type queue struct {
	out io.Writer
	// direct logs to out, past the queue.
	direct  *slog.Logger
	dropped atomic.Uint64

	done chan struct{}

	mu      sync.Mutex
	wake    sync.Cond
	pending []byte
	writing int // bytes in the batch that is on its way out
	closed  bool
}

func newQueue(out io.Writer, direct *slog.Logger) *queue {
	q := &queue{out: out, direct: direct, done: make(chan struct{})}
	q.wake.L = &q.mu
	go q.run()
	return q
}

func (q *queue) Write(line []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || q.writing+len(q.pending)+len(line) > queueLimit {
		q.dropped.Add(1)
		return len(line), nil
	}
	q.pending = append(q.pending, line...)
	q.wake.Signal()
	return len(line), nil
}

func (q *queue) run() {
	defer close(q.done)
	var batch []byte
	var reported uint64
	for {
		q.mu.Lock()
		q.writing = 0
		for len(q.pending) == 0 && !q.closed {
			q.wake.Wait()
		}
		batch, q.pending = q.pending, batch[:0]
		q.writing = len(batch)
		closed := q.closed
		q.mu.Unlock()

		delivered := q.deliver(PrintableJSON(batch))
		if dropped := q.dropped.Load(); delivered && dropped > reported {
			q.direct.Error("log lines were dropped because the log's reader did not keep up", "dropped", dropped-reported)
			reported = dropped
		}
		if closed {
			return
		}
		if cap(batch) > keptCapacity {
			batch = nil
		}
		time.Sleep(batchInterval)
	}
}

// deliver writes lines in pieces that end where a line does.
func (q *queue) deliver(lines []byte) bool {
	for len(lines) > 0 {
		end := bytes.LastIndexByte(lines[:min(len(lines), atomicWrite)], '\n') + 1
		if end == 0 {
			first, _, _ := bytes.Cut(lines, []byte{'\n'})
			end = min(len(first)+1, len(lines))
		}
		if _, err := q.out.Write(lines[:end]); err != nil {
			q.dropped.Add(uint64(bytes.Count(lines, []byte{'\n'})))
			return false
		}
		lines = lines[end:]
	}
	return true
}

func (q *queue) close(timeout time.Duration) {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.wake.Signal()
	select {
	case <-q.done:
	case <-time.After(timeout):
	}
}
