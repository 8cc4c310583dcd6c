package pump

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A job's data is a stream of records of about 1,265 bytes, with small
// acknowledgements the other way, and waking for each is most of what it costs.
// So while a pair streams, SO_RCVLOWAT keeps the kernel quiet until a batch has
// gathered, and a timer passes on what falls short.
//
// A sender that waits for answers stops at its window, and would then wait for
// the timer. So the mark is half of the most that the flow has been seen to send
// at once: one half travels while the other gathers. To see whether it would
// send more, the mark is lifted for one wait, ever more rarely.
const (
	// flushInterval would save a quarter of a job's CPU at 4 ms, but the job then runs slower.
	flushInterval = 2 * time.Millisecond
	// A flow streams if it is read streamReads times within streamTime, with clearly fewer
	// reads the other way. A conversation has about as many, and is never delayed.
	streamReads, streamTime = 8, 4 * time.Millisecond
	// highestMark still wakes the loop for a flow too fast for the timer.
	highestMark                     = 512 << 10
	shortestLiftGap, longestLiftGap = 10 * time.Millisecond, time.Second
	// A batch ends after poorFlushes in a row that found no more than one record.
	poorFlushes, oneRecord = 2, 2 << 10
)

// streamMeter watches one flow's reads while its pair is not batched.
type streamMeter struct {
	since instant
	// answers counts the reads of the opposite flow.
	reads, answers uint16
}

// observe counts a read, and reports that the flow streams.
func (m *streamMeter) observe(n int, now instant) bool {
	if now-m.since > streamTime {
		*m = streamMeter{since: now}
	}
	// A large read stands for several packets, each of which could have woken the loop.
	m.reads += uint16(1 + n/copyBufferSize)
	if m.reads < streamReads {
		return false
	}
	streams := 2*m.reads >= 3*m.answers
	*m = streamMeter{since: now}
	return streams
}

// batch is the state of a pair that has streamed.
type batch struct {
	flows [2]struct {
		// window is the most that one read has lately brought, and mark the socket's low-water mark.
		window, mark int
		readAt       instant
	}
	// due is when the timer flushes, or zero between streams.
	due instant
	// flushed counts the bytes of the current flush, and poor the poor ones before it.
	flushed, poor int
	lifted        bool
	liftAt        instant
	liftGap       time.Duration
}

func (b *batch) begin(now instant) {
	if now-b.liftAt > longestLiftGap { // It is a new stream, perhaps from another sender.
		*b = batch{liftGap: shortestLiftGap}
	}
	b.due, b.poor = now+flushInterval, 0
}

// noteRead reports whether the opposite flow has waited long enough to be read as well.
func (b *batch) noteRead(from Side, n int, now instant) bool {
	flow, other := &b.flows[from], &b.flows[from.other()]
	if n > max(flow.window+flow.window/2, oneRecord) {
		b.liftGap = shortestLiftGap
	}
	flow.window, flow.readAt, b.flushed = max(flow.window, n), now, b.flushed+n
	if b.lifted && n >= min(flow.mark, copyBufferSize) {
		b.lower(now)
	}
	if b.lifted { // Its wait must not grow with each read.
		return false
	}
	b.lifted, b.due = now >= b.liftAt, now+flushInterval
	if now-other.readAt < flushInterval/2 {
		return false
	}
	other.readAt = now
	return true
}

func (b *batch) lower(now instant) {
	b.lifted, b.liftAt, b.liftGap = false, now+b.liftGap, min(2*b.liftGap, longestLiftGap)
}

// beginFlush forgets a little of each window, since one that has shrunk is why the timer is needed.
func (b *batch) beginFlush(now instant) {
	for side := range sides {
		b.flows[side].window -= b.flows[side].window / 12
		b.flows[side].readAt = now
	}
	b.flushed = 0
	if b.lifted {
		b.lower(now)
	}
}

func (b *batch) endFlush(now instant) {
	b.poor++
	if b.flushed > oneRecord {
		b.poor = 0
	} else if b.flushed > 0 { // The sender may be waiting for each record's answer.
		b.flows[Peer].window, b.flows[Backend].window = b.flows[Peer].window/2, b.flows[Backend].window/2
	}
	b.due = now + flushInterval
	if b.poor == poorFlushes {
		b.due = 0
	}
}

// newMark returns the mark that a side's socket should have, if that is worth a system call.
func (b *batch) newMark(side Side, highest int) (mark int, changed bool) {
	flow := &b.flows[side]
	switch {
	case b.due == 0:
		mark = 1
	case b.lifted:
		mark = highest
	default:
		mark = min(max(flow.window/2, 1), highest)
	}
	if mark <= flow.mark+flow.mark/4 && mark >= flow.mark-flow.mark/4 {
		return flow.mark, false
	}
	flow.mark = mark
	return mark, true
}

func (p *pair) batching() bool { return p.batch != nil && p.batch.due != 0 }

func (p *pair) considerBatching(from Side, n int) {
	l := p.loop
	if !p.batching() {
		p.legs[from.other()].stream.answers++
		if !p.legs[from].stream.observe(n, l.now) {
			return
		}
		if p.batch == nil {
			p.batch = &batch{}
		}
		p.batch.begin(l.now)
		l.batched = append(l.batched, p)
	}
	if p.batch.noteRead(from, n, l.now) {
		p.legs[from.other()].readable = true
	}
	p.setMarks()
	l.nextFlush = earliest(l.nextFlush, p.batch.due)
	if len(l.batched) == 1 {
		l.nextFlush = p.batch.due
	}
}

// setMarks raises an event for any bytes that are above a mark which it lowers.
func (p *pair) setMarks() {
	for side := range sides {
		// The kernel enlarges a buffer to twice its mark, which must not take it past its lease.
		room := int64(ownReceive)
		if u := p.legs[side].upkeep; u != nil {
			own, _ := u.own()
			room = own + u.receive.Size()
		}
		if mark, changed := p.batch.newMark(side, int(min(room/3, highestMark))); changed {
			setOption(p.legs[side].fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark)
		}
	}
}

// flushBatches also takes the pairs that are nearly due, so that they share a wake-up.
func (l *loop) flushBatches() {
	for _, p := range l.batched {
		if p.phase != forwarding || p.batch.due > l.now+flushInterval/2 {
			continue
		}
		p.batch.beginFlush(l.now)
		p.legs[Peer].readable, p.legs[Backend].readable = true, true
		p.forward()
		if p.phase == forwarding {
			p.batch.endFlush(l.now)
			p.setMarks()
		}
	}
	l.batched = slices.DeleteFunc(l.batched, func(p *pair) bool { return p.phase != forwarding || !p.batching() })
	l.nextFlush = 0
	for _, p := range l.batched {
		l.nextFlush = earliest(l.nextFlush, p.batch.due)
	}
}

// stopBatching leaves it to the caller to take the pair off its loop's list.
func (p *pair) stopBatching() {
	p.batch.due = 0
	if p.phase == forwarding {
		p.setMarks()
	}
}
