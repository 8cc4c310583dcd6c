package pump

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A job's data is a stream of small records, and waking for each one is most of
// what it costs. So a flow that streams is read on a timer instead. That delay
// would throttle a sender which waits for answers, so batching is always on
// trial against the rate that the flow had without it.
const (
	flushInterval = time.Millisecond
	// batchLowWater still wakes the loop for a flow too fast for the timer.
	batchLowWater = 256 << 10
	// sampleTime is how long a flow is watched to learn its unbatched rate.
	sampleTime = 10 * time.Millisecond
	// maxReadGap is the slowest pace at which batching saves enough wake-ups.
	maxReadGap = 250 * time.Microsecond
	// Larger reads are cheap already, and joining them would delay other flows.
	maxMeanRead = 40 << 10
	// A trial fails once the flow is allowedLag behind keptShare of that rate.
	keptShare  = 0.95
	allowedLag = 4 * time.Millisecond
	// Trials grow longer as they succeed, and rarer as they fail.
	shortestTrial, longestTrial     = 60 * time.Millisecond, 500 * time.Millisecond
	shortestHoldOff, longestHoldOff = 20 * time.Millisecond, 5 * time.Second
)

// streamMeter watches one flow's reads.
type streamMeter struct {
	since instant
	// The counts are since then; answers are reads of the opposite flow.
	reads, answers, bytes uint32
	// trial is nil until the flow first streams, to keep idle pairs small.
	trial *batchTrial
}

type batchTrial struct {
	running bool
	// rate is in bytes a second, and lag in seconds at that rate.
	rate, lag       float64
	length, holdOff time.Duration
	// until is the end of the trial, or of the hold-off after it.
	until instant
}

func (m *streamMeter) restart(now instant) {
	m.since, m.reads, m.answers, m.bytes = now, 0, 0, 0
}

func (m *streamMeter) batching() bool { return m.trial != nil && m.trial.running }

// observe counts a read, and reports that batching should begin.
func (m *streamMeter) observe(n int, now instant) bool {
	m.reads++
	m.bytes += uint32(n)
	elapsed := now - m.since
	if elapsed < sampleTime || m.batching() {
		return false
	}
	// A conversation has about as many answers as reads, and is never delayed.
	streaming := time.Duration(m.reads)*maxReadGap >= elapsed &&
		2*m.reads >= 3*m.answers && m.bytes/m.reads <= maxMeanRead
	rate := float64(m.bytes) / elapsed.Seconds()
	m.restart(now)
	if !streaming {
		return false
	}
	if m.trial == nil {
		m.trial = &batchTrial{length: shortestTrial, holdOff: shortestHoldOff}
	}
	t := m.trial
	// One poor sample must not set the bar so low that a throttled flow clears it.
	t.rate = max(rate, (t.rate+rate)/2)
	if now < t.until {
		return false
	}
	t.running, t.lag, t.until = true, 0, now+t.length
	return true
}

// judge runs at each flush, and reports whether batching goes on.
func (m *streamMeter) judge(now instant) bool {
	t := m.trial
	t.lag += keptShare*(now-m.since).Seconds() - float64(m.bytes)/t.rate
	t.lag = max(t.lag, -allowedLag.Seconds())
	m.restart(now)
	switch {
	case t.lag > allowedLag.Seconds():
		t.running, t.until = false, now+t.holdOff
		t.length, t.holdOff = shortestTrial, min(2*t.holdOff, longestHoldOff)
	case now >= t.until:
		t.running = false
		t.length, t.holdOff = min(2*t.length, longestTrial), max(t.holdOff/4, shortestHoldOff)
	}
	return t.running
}

type batchedFlow struct {
	pair *pair
	from Side
}

func (p *pair) considerBatching(from Side, n int) {
	l := p.loop
	p.legs[from.other()].stream.answers++
	if !p.legs[from].stream.observe(n, l.now) {
		return
	}
	setOption(p.legs[from].fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, batchLowWater)
	l.batched = append(l.batched, batchedFlow{p, from})
	if l.nextFlush == 0 {
		l.nextFlush = l.now + flushInterval
	}
}

func (l *loop) flushBatches() {
	// A flush can start batching in the opposite flow, which appends.
	for _, flow := range l.batched {
		if flow.pair.phase == forwarding {
			flow.pair.legs[flow.from].readable = true
			flow.pair.forward()
		}
	}
	l.batched = slices.DeleteFunc(l.batched, func(flow batchedFlow) bool {
		if flow.pair.phase != forwarding {
			return true
		}
		if flow.pair.legs[flow.from].stream.judge(l.now) {
			return false
		}
		flow.stop()
		return true
	})
	if l.nextFlush = 0; len(l.batched) > 0 {
		l.nextFlush = l.now + flushInterval
	}
}

// stop lowers the mark again, which raises an event for any bytes below it.
func (flow batchedFlow) stop() {
	leg := &flow.pair.legs[flow.from]
	leg.stream.trial.running = false
	setOption(leg.fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1)
}

func (l *loop) stopBatching() {
	for _, flow := range l.batched {
		if flow.pair.phase == forwarding {
			flow.stop()
		}
	}
	l.batched, l.nextFlush = nil, 0
}
