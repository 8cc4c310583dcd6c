// Package activity tells what a Receptor link is doing from its byte counts and
// queues alone, since its content is encrypted.
//
// Bytes toward the node say little by themselves: every node is sent every other
// node's routing updates, which in a mesh of 1,000 is as much as a slow upload.
// Bytes toward the hop do not grow with the mesh. Measured on Receptor 1.4.9, in
// bytes a second:
//
//	The node             Toward the hop        Toward the node, beside the updates
//	is idle              190 once in 10 s      nothing
//	runs a silent job    210 to 250            150 to 200
//	opens a job          5,500 in all          6,000 in all
//	is sent a job        7% of the payload     the payload
//
// A wrong "transfer" only delays a close, while a wrong "idle" fails a job, so
// each threshold errs toward the first. A control node's upload looks like a job's
// heavy output, and both count as transfers.
package activity

import (
	"math"
	"math/bits"
	"time"
)

// Interval is the time from one sample to the next.
const Interval = time.Second

// The activities.
const (
	Idle     = "idle"
	Job      = "job"
	Transfer = "transfer"
)

const (
	// holdSamples bridges the round trips between a job's handshake and its payload.
	holdSamples = 3
	// Hold is the least time for which a transfer has been quiet when it counts as over.
	Hold = holdSamples * Interval
	// stallSamples is about the longest stall that an upload survives.
	stallSamples = 20

	// A job's handshake adds this much within two samples. Toward the hop that is
	// its first reply or two, and more than the updates of a few forwarded nodes.
	handshakeUp, handshakeDown = 2400, 1200
	// An upload at 64 kbit/s passes these in each sample, and a silent job does not.
	payloadDown, acknowledgementsUp = 4 << 10, 400
	// These need no answer from the other side to be a transfer. The second is
	// more than all the updates of a mesh of 1,000 in one burst.
	bulkUp, bulkDown = 12 << 10, 512 << 10
	// longQueue is more than routing updates keep in flight on a slow path.
	longQueue = 16 << 10
	// A byte of acknowledgement answers about 14 of payload. Counting fewer keeps
	// some unanswered to the end. No more than maxUnanswered is ever in flight.
	payloadPerAnswer, maxUnanswered = 8, 8 << 20
	// A running job is asked for its status every second.
	pollUp, pollDown = 200, 100
)

// Bytes counts both directions. Up is toward the hop.
type Bytes struct{ Up, Down uint64 }

// sample is capped at 2 GiB, far above every threshold.
type sample struct{ up, down int32 }

// Meter follows one link. The zero value suits a new one. It has no lock or clock.
type Meter struct {
	total   Bytes
	samples [4]sample // newest first
	// updates and usualUp are the rates each way while nothing is transferred.
	updates, usualUp int32
	// unanswered is payload that the node may have yet to acknowledge.
	unanswered int32
	// delivered is the low half of the bytes that had been acknowledged at the last Queued.
	delivered uint32
	// silentUp and silentDown count the samples since the last byte.
	silentUp, silentDown uint16
	// polls has a bit for each recent sample that could hold a job's status.
	polls uint8
	// hold counts down the samples for which the link is still transferring.
	hold        uint8
	job         bool
	queueIsLong bool
}

// Resume returns the meter of a link that another process has followed so far.
// An activity that is not known counts as a transfer.
func Resume(total Bytes, activity string, updates int32) Meter {
	m := Meter{total: total, updates: max(updates, 0)}
	switch activity {
	case Idle:
	case Job:
		m.job, m.polls = true, math.MaxUint8
	default:
		m.hold, m.unanswered = holdSamples, maxUnanswered/8
	}
	return m
}

// Updates returns what the meter has learned of the mesh's size, for [Resume].
func (m *Meter) Updates() int32 { return m.updates }

// Sample takes the link's totals. Call it once in each [Interval].
func (m *Meter) Sample(total Bytes) {
	newest := m.since(total)
	m.followUpload(newest)
	switch {
	case m.showsTransfer(newest):
		m.hold = max(m.hold, holdSamples+1) - 1
	case m.hold > 0:
		m.hold--
	default:
		// The sample is old enough to be sure that no transfer began in it.
		m.updates += (m.samples[2].down - m.updates) / 8
		m.usualUp += (m.samples[2].up - m.usualUp) / 8
	}
	unanswered := int64(m.unanswered) + m.payload(newest) - payloadPerAnswer*int64(newest.up)
	if m.unanswered = int32(min(max(unanswered, 0), maxUnanswered)); m.hold == 0 {
		m.unanswered = 0
	}
	copy(m.samples[1:], m.samples[:])
	m.samples[0], m.total = newest, total
	m.silentUp, m.silentDown = countSilence(m.silentUp, newest.up), countSilence(m.silentDown, newest.down)

	if m.polls <<= 1; newest.up >= pollUp && newest.down >= pollDown {
		m.polls |= 1
	}
	// Forwarded updates can fill a few seconds in a row, so it takes five of six to
	// begin a job. One that has begun, or follows its upload, lasts until two are missed.
	m.job = bits.OnesCount8(m.polls&0b111111) >= 5 || (m.job || m.hold > 0) && m.polls&0b11 != 0
}

// followUpload tells a stalled upload from a finished one. When an upload ends, the
// control node connects again, asks for the job's status every second, and fetches
// its output. An upload that stops with none of that after it has stalled, even if
// nothing is queued here, as when the control node or the node is short of CPU.
func (m *Meter) followUpload(next sample) {
	last := m.samples[0]
	// A stream that flows both ways is no upload, and needs no such end.
	oneWay := m.showsUpload(last) && m.payload(last) >= 4*int64(last.up)
	switch {
	case !m.showsUpload(next) && next.up >= handshakeUp/2 && next.down >= handshakeDown:
		m.hold = min(m.hold, holdSamples)
	case oneWay && (m.showsUpload(next) || m.showsAnswers(next)) && m.showsTransfer(next):
		m.hold = stallSamples
	case m.hold > holdSamples && m.showsStatus(next) && m.showsStatus(last) && m.showsStatus(m.samples[1]):
		m.hold = 1
	}
}

func (m *Meter) showsStatus(s sample) bool {
	return s.up >= pollUp && s.down >= pollDown && !m.showsUpload(s)
}

func (m *Meter) since(total Bytes) sample {
	return sample{int32(min(total.Up-m.total.Up, math.MaxInt32)), int32(min(total.Down-m.total.Down, math.MaxInt32))}
}

func countSilence(samples uint16, moved int32) uint16 {
	if moved > 0 {
		return 0
	}
	return min(samples, math.MaxUint16-1) + 1
}

// showsTransfer judges a sample, whole or not, that follows those in the meter.
func (m *Meter) showsTransfer(next sample) bool {
	if next.up >= bulkUp || next.down >= bulkDown || m.showsAnswers(next) {
		return true
	}
	// Many jobs at once, or many forwarded nodes, raise every sample alike.
	steady, uploading := m.samples[0].up, 0
	for i, s := range m.samples {
		if steady = min(steady, s.up); i < 3 && m.showsUpload(s) {
			uploading++
		}
	}
	last := m.samples[0]
	return int64(next.up-steady)+int64(last.up-steady) >= handshakeUp && int64(next.down)+int64(last.down) >= handshakeDown ||
		m.showsUpload(next) && (uploading >= 2 || m.hold > 0 && uploading >= 1)
}

func (m *Meter) payload(s sample) int64 { return max(int64(s.down)-int64(m.updates), 0) }

// showsAnswers sees an upload whose payload has passed already, and waits in a
// buffer nearer the node, such as a load balancer's. Only its acknowledgements
// still come, and unlike jobs' statuses, nothing asked for them.
func (m *Meter) showsAnswers(s sample) bool {
	return m.unanswered > 0 && int64(s.up)-int64(m.usualUp)-m.payload(s)*3/2 >= acknowledgementsUp
}

func (m *Meter) showsUpload(s sample) bool {
	return s.up >= acknowledgementsUp && m.payload(s)-int64(s.up) >= payloadDown
}

// WantsQueue reports whether [Meter.Queued] could tell anything. Asking the
// system costs more than a sample does, and most links need not.
func (m *Meter) WantsQueue() bool {
	return m.hold > 0 || m.queueIsLong || m.samples[0].down >= longQueue
}

// Queued takes the link's totals, and how many of those bytes the receivers have
// yet to acknowledge. They show a transfer that is stalled, or held back.
func (m *Meter) Queued(total Bytes, queued int) {
	delivered := uint32(total.Up + total.Down - uint64(queued))
	stalled, long := queued > 0 && delivered == m.delivered, queued >= longQueue
	if m.hold > 0 && (stalled || long) || long && m.queueIsLong {
		m.hold = max(m.hold, holdSamples)
	}
	m.delivered, m.queueIsLong = delivered, long
}

// Activity judges the link now, by the bytes since the last sample too.
func (m *Meter) Activity(total Bytes) string {
	switch {
	case m.hold > 0 || m.showsTransfer(m.since(total)):
		return Transfer
	case m.job:
		return Job
	default:
		return Idle
	}
}

// Rates returns the mean bytes a second of the last few samples.
func (m *Meter) Rates() (rates Bytes) {
	for _, s := range m.samples {
		rates.Up, rates.Down = rates.Up+uint64(s.up), rates.Down+uint64(s.down)
	}
	return Bytes{rates.Up / uint64(len(m.samples)), rates.Down / uint64(len(m.samples))}
}

// Silence returns how long no byte has moved each way, to the nearest sample.
func (m *Meter) Silence(total Bytes) (up, down time.Duration) {
	if total.Up == m.total.Up {
		up = time.Duration(m.silentUp) * Interval
	}
	if total.Down == m.total.Down {
		down = time.Duration(m.silentDown) * Interval
	}
	return up, down
}
