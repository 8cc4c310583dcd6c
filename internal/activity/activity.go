// Package activity tells what a Receptor link is doing from its byte counts and
// queues alone, since its content is encrypted.
//
// A cut fails a job only from its opening until its input has arrived, and both
// show in the bytes toward the node. Measured on Receptor 1.6, in bytes a second:
//
//	The node        Toward the hop     Toward the node, beside routing updates
//	is idle         190 once in 10 s   nothing
//	runs a job      330                200
//	prints          the output         3 to 7% of it
//	opens a job     2,800 at once      3,100 at once
//	is sent a job   2 to 9% of it      the payload
//
// So a link is transferring when bytes toward the node jump, as in an opening, or
// flow beyond what jobs' polls explain, or have yet to be answered. Routing
// updates grow with the mesh and come in bursts, so [Witnesses] take them out first.
//
// A wrong "transfer" only delays a close, while a wrong "idle" fails a job, so
// each threshold errs toward the first.
package activity

import (
	"math"
	"math/bits"
	"slices"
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
	// holdSamples bridges the round trips between a job's opening and its payload. An opening
	// shows for two samples, so a link is quiet after 2 to 3 s, which a busy node can still find.
	holdSamples = 1
	// doubtSamples is the hold of a transfer that is known only from a queue, or from another process.
	doubtSamples = 3
	// stallSamples is about the longest stall that an upload survives.
	stallSamples = 20

	// opening is the least that a job's handshake moves each way, within two samples.
	opening = 2400
	// An upload at 64 kbit/s passes these in each sample, beside any polls and output.
	leastPayload, leastAnswers = 3000, 400
	// maxPolls is how much may pass for the polls of jobs that began during a transfer: those of 22.
	maxPolls = 4500
	// A control node that dials in uploads toward the hop, and only its rate tells that
	// from output. bulkUp is for two samples. bulkDown is all the updates of a mesh of 2,000.
	bulkUp, bulkDown = 96 << 10, 512 << 10
	// longQueue is more than routing updates keep in flight on a slow path.
	longQueue = 16 << 10
	// A byte of acknowledgement answers 11 or more of payload. Counting fewer keeps
	// some unanswered to the end. No more than maxUnanswered is ever in flight.
	payloadPerAnswer, maxUnanswered = 8, 8 << 20
	// A running job is asked for its status every second.
	pollUp, pollDown = 200, 100
	// ceilingStep is how far the ceiling may rise in a sample: by the polls of three jobs.
	ceilingStep = 600
)

// Bytes counts both directions. Up is toward the hop.
type Bytes struct{ Up, Down uint64 }

// sample is what moved in one interval. The bytes toward the node are its own, or routing updates.
type sample struct{ up, own, updates int32 }

func (s sample) down() int32 { return s.own + s.updates }

// maxSample is far above every threshold, and keeps their sums from overflowing.
const maxSample = 1 << 27

// Meter follows one link. The zero value suits a new one. It has no lock or clock.
type Meter struct {
	total   Bytes
	samples [4]sample // newest first
	// usualUp and usualDown are the link's own rates while nothing is transferred.
	usualUp, usualDown int32
	// ceiling is the most own bytes of a sample that may pass for polls, and for updates that no witness saw.
	ceiling int32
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

// Saved is what a meter hands to another process. Without it, running jobs would
// pass for the acknowledgements of an upload. The zero value errs toward a transfer.
type Saved struct {
	UsualUp, UsualDown int32
	// Answered says that no payload is on its way to the node.
	Answered bool
}

// Save is for [Resume]. It takes what [Meter.Activity] does.
func (m *Meter) Save(total Bytes, updates uint64) Saved {
	next := m.since(total, updates)
	answered := m.unanswered == 0 && m.extra(next) <= payloadPerAnswer*next.up
	return Saved{UsualUp: m.usualUp, UsualDown: m.usualDown, Answered: answered}
}

// Resume returns the meter of a link that another process has followed so far.
// An activity that is not known counts as a transfer.
func Resume(total Bytes, activity string, saved Saved) Meter {
	m := Meter{total: total}
	m.usualUp = min(max(saved.UsualUp, 0), maxSample)
	m.usualDown = min(max(saved.UsualDown, 0), maxSample)
	switch activity {
	case Idle:
	case Job:
		m.job, m.polls = true, math.MaxUint8
	default:
		m.hold = doubtSamples
		if !saved.Answered {
			m.unanswered = maxUnanswered / 8
		}
	}
	return m
}

// Sample takes the link's totals, and the routing updates since the last
// sample, if [Witnesses] know them. Call it once in each [Interval].
func (m *Meter) Sample(total Bytes, updates uint64) {
	next := m.since(total, updates)
	m.followUpload(next)
	switch {
	case m.showsTransfer(next):
		m.hold = max(m.hold, holdSamples)
	case m.hold > 0 && next.updates >= m.steady().updates+2*opening:
		// On a narrow path, a burst of updates crowds the link's own bytes out.
	case m.hold > 0:
		m.hold--
	default:
		// The sample is old enough to be sure that no transfer began in it.
		m.usualDown += (m.samples[2].own - m.usualDown) / 8
		m.usualUp += (m.samples[2].up - m.usualUp) / 8
	}
	if m.hold == 0 {
		m.unanswered = 0
	}
	copy(m.samples[1:], m.samples[:])
	m.samples[0] = next
	m.total = total
	m.followCeiling()
	m.silentUp = countSilence(m.silentUp, next.up)
	m.silentDown = countSilence(m.silentDown, next.down())

	m.polls <<= 1
	if next.up >= pollUp && next.down() >= pollDown {
		m.polls |= 1
	}
	// Forwarded updates can fill a few seconds in a row, so it takes five of six to
	// begin a job. One that has begun, or follows its upload, lasts until two are missed.
	begins := bits.OnesCount8(m.polls&0b111111) >= 5
	lasts := (m.job || m.hold > 0) && m.polls&0b11 != 0
	m.job = begins || lasts
}

func (m *Meter) since(total Bytes, updates uint64) sample {
	up := min(total.Up-m.total.Up, maxSample)
	down := min(total.Down-m.total.Down, maxSample)
	updates = min(updates, down)
	return sample{up: int32(up), own: int32(down - updates), updates: int32(updates)}
}

func countSilence(samples uint16, moved int32) uint16 {
	if moved > 0 {
		return 0
	}
	return min(samples, math.MaxUint16-1) + 1
}

// showsTransfer judges a sample, whole or not, that follows those in the meter.
func (m *Meter) showsTransfer(next sample) bool {
	bulk := next.up+m.samples[0].up >= bulkUp || next.down() >= bulkDown
	return bulk || m.showsOpening(next) || m.showsUpload(next)
}

// steady returns the least of the last samples, which has the polls of any number of jobs.
func (m *Meter) steady() sample {
	least := m.samples[0]
	for _, s := range m.samples[1:] {
		least = sample{min(least.up, s.up), min(least.own, s.own), min(least.updates, s.updates)}
	}
	least.own = min(least.own, m.ceiling)
	if m.hold == 0 {
		least.own = m.ceiling // It allows for a sample that lacks the polls.
	}
	return least
}

// followCeiling lowers the ceiling at once, but raises it slowly, and not in an upload. Payload, or a few
// connections in a row, fill the last samples as polls do, and would hide the next opening.
func (m *Meter) followCeiling() {
	limit := max(m.ceiling, m.usualDown)
	if m.unanswered == 0 {
		lasting := min(m.samples[0].own, m.samples[1].own, m.samples[2].own)
		limit += min(max(lasting-limit, 0), ceilingStep)
	}
	// Polls come a little over a second apart, so one sample may lack them all.
	owns := []int32{m.samples[0].own, m.samples[1].own, m.samples[2].own, m.samples[3].own}
	slices.Sort(owns)
	m.ceiling = min(owns[1], limit)
}

// showsOpening looks for a jump in the bytes toward the node, which the node has answered.
func (m *Meter) showsOpening(next sample) bool {
	last, steady := m.samples[0], m.steady().own
	jump := max(next.own-steady, 0) + max(last.own-steady, 0)
	answers := next.up + last.up
	if m.hold > 0 { // On a long or busy path, the rest of an opening comes in pieces.
		return jump >= opening/2 && answers >= pollUp
	}
	return jump >= opening && answers >= opening
}

// pollsFor returns the most bytes of polls that have these answers.
func pollsFor(up int32) int32 { return up * 2 / 3 }

// showsUpload needs three samples of payload to begin, as a burst of updates may fill two.
func (m *Meter) showsUpload(next sample) bool {
	underWay := m.hold > 0 || m.showsOpening(next) || m.isPayload(m.samples[0]) && m.isPayload(m.samples[1])
	return underWay && m.isPayload(next)
}

func (m *Meter) isPayload(s sample) bool {
	return s.up >= leastAnswers && m.extra(s)-min(pollsFor(s.up), maxPolls) >= leastPayload
}

func (m *Meter) extra(s sample) int32 { return max(s.own-m.usualDown, 0) }

// followUpload keeps a link transferring while payload is unanswered. It may wait in
// a buffer nearer the node, such as a load balancer's, or either end may have stalled.
func (m *Meter) followUpload(next sample) {
	uploading := m.showsUpload(next)
	if uploading {
		m.unanswered += m.extra(next)
	}
	m.unanswered = min(max(m.unanswered-payloadPerAnswer*next.up, 0), maxUnanswered)
	switch {
	case m.unanswered == 0:
		m.hold = min(m.hold, doubtSamples)
	case !uploading && m.showsJobStarted(next):
		m.unanswered = 0
		m.hold = 1
	case uploading || m.isAnswers(next):
		m.hold = stallSamples
	}
}

// showsJobStarted sees what follows an upload: the control node opens another
// connection for the output, and asks for the job's status every second.
func (m *Meter) showsJobStarted(next sample) bool {
	change := next.up - m.samples[1].up
	reopened := next.up >= opening && next.own >= opening && max(change, -change) >= opening/2
	return reopened || m.isPoll(next) && m.isPoll(m.samples[0]) && m.isPoll(m.samples[1])
}

func (m *Meter) isPoll(s sample) bool {
	return s.up >= pollUp && s.own >= pollDown && !m.isPayload(s) && !m.isAnswers(s)
}

// isAnswers sees acknowledgements. Unlike a job's status, nothing asked for them.
func (m *Meter) isAnswers(s sample) bool { return s.up-m.usualUp-2*m.extra(s) >= leastAnswers }

// WantsQueue reports whether [Meter.Queued] could tell anything. Asking the
// system costs more than a sample does, and most links need not.
func (m *Meter) WantsQueue() bool {
	return m.hold > 0 || m.queueIsLong || m.samples[0].down() >= longQueue
}

// Queued takes the link's totals, and how many of those bytes the receivers have
// yet to acknowledge. They show a transfer that is stalled, or held back.
func (m *Meter) Queued(total Bytes, queued int) {
	delivered := uint32(total.Up + total.Down - uint64(queued))
	stalled := queued > 0 && delivered == m.delivered
	long := queued >= longQueue
	if m.hold > 0 && (stalled || long) || long && m.queueIsLong {
		m.hold = max(m.hold, doubtSamples)
	}
	m.delivered, m.queueIsLong = delivered, long
}

// Activity judges the link now, by the bytes and the updates since the last sample too.
func (m *Meter) Activity(total Bytes, updates uint64) string {
	next, steady := m.since(total, updates), m.steady()
	// Some of this interval's polls are yet to come, and must not hide an opening.
	unasked := max(steady.up-next.up+opening/2, 0)
	next.own += min(pollsFor(unasked), steady.own)
	switch {
	case m.hold > 0 || m.showsTransfer(next):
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
		rates.Up += uint64(s.up)
		rates.Down += uint64(s.down())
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
