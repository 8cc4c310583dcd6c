package relay

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/resource"
)

// flow moves the messages of one direction. It reads nothing more until it has
// written what it has, so a slow reader slows the sender.
type flow struct {
	from, to *side
	// filter decides whether a message goes on. It may take a while.
	filter func(payload []byte) (forward bool, err error)
	// broken is called when a write finds the destination gone.
	broken func()

	// lease pays for the buffer of a large message, and awaitsMemory is true while the flow waits for it.
	lease        resource.Lease
	awaitsMemory atomic.Bool

	input  []byte
	output buffer
	// midFrame is true if the output so far ends inside a frame.
	midFrame bool
}

// run returns why the stream ended, having written every message before that.
// The end of ctx interrupts only a wait for memory.
func (f *flow) run(ctx context.Context) (err error) {
	defer f.flush()
	for {
		for len(f.input) > 0 {
			if err := f.step(ctx); err != nil {
				return err
			}
		}
		f.input = nil
		if !f.from.ready() || len(f.output.bytes) >= batchSize {
			f.from.releaseBuffers() // first, as the write may block for long
			f.flush()
		}
		if f.input, err = f.from.next(); err != nil {
			return err
		}
	}
}

func (f *flow) step(ctx context.Context) error {
	// What the decoder is given must fit its buffer beside what it has.
	assembly, n := f.from.framing.assembled(), min(len(f.input), batchSize)
	if held := assembly.held(); held > batchSize && assembly.large == nil {
		if err := f.awaitMemory(ctx); err != nil {
			return err
		}
		assembly.enlarge()
	} else if held > 0 {
		n = min(n, bufferSize-batchSize)
	}
	m, rest, err := f.from.framing.decode(f.input[:n])
	f.input = f.input[n-len(rest):]
	if err != nil || m.op == noOp {
		return err
	}
	if m.op == ws.OpPing {
		f.from.sendControl(message{op: ws.OpPong, payload: m.payload})
		return nil
	}
	forward, err := f.filter(m.payload)
	switch {
	case !forward || err != nil:
	case assembly.large != nil:
		f.sendInParts(m)
	default:
		f.add(m)
	}
	if assembly.large != nil {
		f.releaseMemory()
	}
	return err
}

func (f *flow) awaitMemory(ctx context.Context) error {
	f.flush() // The messages ahead of a large one must not wait with it.
	f.awaitsMemory.Store(true)
	defer f.awaitsMemory.Store(false)
	return f.lease.Wait(ctx, maxMessage)
}

// releaseMemory forgets any message under way.
func (f *flow) releaseMemory() {
	f.from.framing.assembled().reset()
	f.lease.Release()
}

func (f *flow) add(m message) {
	f.output.bytes = f.to.framing.encode(f.output.borrow(), m)
	f.midFrame = m.after > 0
	if m.before > 0 && !f.midFrame {
		f.flush() // Control frames may be waiting for this one to end.
	}
}

// sendInParts writes one frame a batch at a time, so that it is never copied whole.
func (f *flow) sendInParts(m message) {
	part := message{op: m.op, mask: rand.Uint32()}
	for rest := m.payload; len(rest) > 0; part.before += len(part.payload) {
		f.flush()
		n := min(len(rest), batchSize)
		part.payload, rest, part.after = rest[:n], rest[n:], len(rest)-n
		f.add(part)
	}
}

func (f *flow) flush() {
	defer f.output.release()
	if len(f.output.bytes) == 0 {
		return
	}
	if err := f.to.sendBatch(&f.output, f.midFrame); err != nil && !errors.Is(err, errFinished) {
		f.broken()
	}
}

// unforwarded reports whether anything has come that run, having returned err, did not pass on.
func (f *flow) unforwarded(err error) bool {
	switch _, closed := errors.AsType[*closeReceived](err); {
	case f.midFrame || f.from.framing.assembled().held() > 0:
		return true
	case closed:
		return false
	case isEOF(err):
		return f.from.wire.record.headerSeen > 0
	default:
		return len(f.input) > 0 || f.from.ready() || f.from.wire.record.headerSeen > 0 || f.from.unreadAtEnd.Load()
	}
}

// discard reads the source to its end once run has returned err, and counts the
// messages as dropped. Closing a socket with unread input would reset it, and
// could destroy the last bytes sent to it.
func (f *flow) discard(ctx context.Context, err error) {
	_, malformed := errors.AsType[*violation](err)
	_, closed := errors.AsType[*closeReceived](err)
	if !malformed && !closed {
		f.filter = func(payload []byte) (bool, error) {
			f.to.dropped.Add(int64(len(payload)))
			return false, nil
		}
		_, closed = errors.AsType[*closeReceived](f.run(ctx))
	}
	dropped := f.from.framing.assembled().held()
	f.releaseMemory()
	if rest := len(f.input) + f.from.discard(); !closed {
		dropped += rest
	}
	f.to.dropped.Add(int64(dropped))
}
