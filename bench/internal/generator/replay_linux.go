package generator

import (
	"errors"
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/bench/internal/recording"
)

// sendsPerPoll keeps a long burst from adding its own length to the delays.
const sendsPerPoll = 16

// Replay is a schedule of messages over some links.
type Replay struct {
	Links    int
	Schedule iter.Seq[recording.Message]
	// WarmUp is the start of the schedule, which is sent but not counted.
	WarmUp time.Duration
}

// flow is one direction of a link.
type flow struct {
	sent, arrived int
	inFlight      []sentMessage
}

type sentMessage struct {
	// end is the flow's offset just after the message.
	end     int
	at      time.Duration
	counted bool
}

type replayer struct {
	*Generator
	began time.Time
	// flows are by the descriptor at which they arrive.
	flows    map[int]*flow
	inFlight int
	result   Result
}

// Replay sends each message in one write at its time, or as soon after as it
// can, and returns once all have arrived. The schedule sets the length.
func (g *Generator) Replay(run Run, replay Replay) (Result, error) {
	defer g.Reset()
	links, err := g.links(run.Proxy, replay.Links)
	r := replayer{Generator: g, flows: map[int]*flow{}}
	for _, l := range links {
		r.flows[l.client], r.flows[l.backend] = &flow{}, &flow{}
		err = errors.Join(err, g.watch(l.client, unix.EPOLLIN), g.watch(l.backend, unix.EPOLLIN))
	}
	if err != nil {
		return Result{}, err
	}
	count := 0
	for range replay.Schedule {
		count++
	}
	r.result.Delays = make([]time.Duration, 0, count) // Growing it would stall the replay.

	var cpu, countedFrom time.Duration
	counting, sends := false, 0
	r.began = time.Now()
	for m := range replay.Schedule {
		// This spins, as no timer is fine enough to pace by.
		for sends++; sends > sendsPerPoll || r.now() < m.At; sends = 0 {
			if err := r.receive(); err != nil {
				return Result{}, err
			}
		}
		if !counting && m.At >= replay.WarmUp {
			counting, cpu, countedFrom = true, run.CPU(), r.now()
		}
		from, to := links[m.Link].ends(m.ToHop)
		if err := r.send(from, r.flows[to], m.Size, counting); err != nil {
			return Result{}, err
		}
	}
	if !counting {
		return Result{}, errors.New("the schedule has nothing after its warm-up")
	}
	r.result.Elapsed = r.now() - countedFrom
	for since := r.now(); r.inFlight > 0; {
		if err := r.receiveOrGiveUp(since); err != nil {
			return Result{}, err
		}
	}
	r.result.CPU = run.CPU() - cpu
	return r.result, nil
}

func (r *replayer) now() time.Duration { return time.Since(r.began) }

// send times a message from the end of its write. Without a proxy it has
// arrived by then, so its delay is what the proxy adds.
func (r *replayer) send(fd int, f *flow, size int, counted bool) error {
	for since := r.now(); size > 0; {
		n, err := send(fd, r.payload[:size])
		f.sent += n
		if size -= n; err == nil && size > 0 {
			err = r.receiveOrGiveUp(since)
		}
		if err != nil {
			return err
		}
	}
	f.inFlight = append(f.inFlight, sentMessage{f.sent, r.now(), counted})
	r.inFlight++
	return nil
}

func (r *replayer) receiveOrGiveUp(since time.Duration) error {
	if r.now()-since > patience {
		return errors.New("the proxy did not pass every message on")
	}
	return r.receive()
}

func (r *replayer) receive() error {
	for _, event := range r.wait(0) {
		n, err := discard(int(event.Fd))
		if err != nil {
			return err
		}
		f, now, whole := r.flows[int(event.Fd)], r.now(), 0
		if f.arrived += n; f.arrived > f.sent {
			return errors.New("more arrived than was sent")
		}
		for ; whole < len(f.inFlight) && f.inFlight[whole].end <= f.arrived; whole++ {
			if m := f.inFlight[whole]; m.counted {
				r.result.Delays = append(r.result.Delays, now-m.at)
			}
		}
		f.inFlight = append(f.inFlight[:0], f.inFlight[whole:]...)
		r.inFlight -= whole
	}
	return nil
}
