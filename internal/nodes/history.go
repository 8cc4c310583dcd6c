package nodes

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

const (
	// retryWindow outlasts Receptor's longest wait between dials, of 20 s, and a
	// hold before it. A node that has been quiet for longer is no longer failing.
	retryWindow = 90 * time.Second
	// Receptor's dials are at least 5 s and at most 20 s apart. Those closer than
	// roundTime are one round, as are the connections of one run of the doctor.
	roundTime, longestRedial = 4 * time.Second, 25 * time.Second
	// steadyRounds tells a machine that keeps dialling from a scan, or a run or two of the doctor.
	steadyRounds = 3
	// keptDrops is enough to tell flapping at an address that five nodes share.
	keptDrops = 16
	// maxText bounds each piece of a peer's text that is kept.
	maxText = 255
	// replacedWithin is how long before a link is replaced its successor may have begun.
	replacedWithin = 15 * time.Second
	// heartbeat is the longest that Receptor leaves a link quiet, with a second for rounding.
	heartbeat = 11 * time.Second
	// jobBytes is far more than a hop sends to a client that it has not let in.
	jobBytes = 256 << 10

	// causeNoBackend blames the backend where the connection's own cause does not.
	causeNoBackend = proxy.Cause(proxy.ReasonNoBackend)
)

// history is what is remembered of one node. Its JSON form crosses upgrades, so
// fields can be added but never changed. Once in a [Registry] it is not written to.
type history struct {
	// ID is empty for a node that is known only by its address.
	ID      string     `json:"id,omitempty"`
	Address netip.Addr `json:"address"`
	Route   string     `json:"route,omitempty"`
	Claims  string     `json:"claims,omitempty"`
	Joined  bool       `json:"joined,omitempty"`
	// Proven follows provesNode. A scanner can seem to join by stalling in its handshake.
	Proven bool `json:"proven,omitempty"`
	// Seen is when it last had a connection. Its last working link ran from Began to Heard.
	Seen  time.Time `json:"seen"`
	Began time.Time `json:"began,omitzero"`
	Heard time.Time `json:"heard,omitzero"`
	// Lost counts the links that ended and have yet to be replaced, the first at LostSince.
	Lost       uint64    `json:"lost,omitempty"`
	LostSince  time.Time `json:"lost_since,omitzero"`
	Reconnects uint64    `json:"reconnects,omitempty"`
	// Drops holds when working links ended, oldest first.
	Drops []time.Time `json:"drops,omitempty"`

	// ending is that of its last connection. While dials fail, BeforeFailures keeps the one before them.
	ending
	BeforeFailures ending `json:"before_failures,omitzero"`
	// Failures counts the failed dials in a row since FailingSince. The last
	// took FailedAfter, if it got as far as a backend.
	Failures     int           `json:"failures,omitempty"`
	FailingSince time.Time     `json:"failing_since,omitzero"`
	FailedAfter  time.Duration `json:"failed_after,omitempty"`
	// pace is that of the failed dials.
	pace
	// Strays is the pace of connections that may not be Receptor's, and Stray says that the last failure was one.
	Strays pace `json:"strays,omitzero"`
	Stray  bool `json:"stray,omitempty"`

	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
}

// ending says when and why a connection ended.
type ending struct {
	Closed time.Time    `json:"closed,omitzero"`
	Reason proxy.Reason `json:"reason,omitempty"`
	Cause  proxy.Cause  `json:"cause,omitempty"`
	Detail string       `json:"detail,omitempty"`
}

func endingOf(event *proxy.Event) ending {
	end := ending{Closed: event.Time, Reason: event.Reason, Cause: event.Cause, Detail: clip(event.Explain())}
	// A hop answers a hello before it sees a certificate, so this says nothing of the node.
	if closedByBackend(event.Reason) && event.Conn.State == stateOpen && event.Conn.BytesToPeer == 0 {
		end.Cause = causeNoBackend
		end.Detail = "the backend closed without sending a byte"
	}
	return end
}

// pace counts the rounds of dials that came as Receptor's do, the last at RoundBegan.
type pace struct {
	Rounds     int       `json:"rounds,omitempty"`
	RoundBegan time.Time `json:"round_began,omitzero"`
}

func (p *pace) add(now time.Time) {
	if since := now.Sub(p.RoundBegan); since > roundTime+longestRedial {
		*p = pace{1, now}
	} else if since >= roundTime {
		*p = pace{p.Rounds + 1, now}
	}
}

// isLink reports whether a connection is open to a hop that has answered.
func isLink(conn *proxy.ConnInfo) bool {
	return conn.State == stateOpen && conn.BytesToPeer > 0 && !conn.NotMesh
}

// worked reports whether a connection that has ended was a link.
func worked(event *proxy.Event) bool {
	return !event.Reason.Refusal() && isLink(&event.Conn) && !event.Cause.HungUpEarly()
}

// stray reports whether a connection ended as any other program's would.
func stray(event *proxy.Event) bool {
	if identity(&event.Conn) != "" {
		return false
	}
	switch event.Reason {
	case proxy.ReasonBadHello, proxy.ReasonHelloTimeout, proxy.ReasonNoRoute, proxy.ReasonBadCertificate, proxy.ReasonProtocolError:
		return true
	default:
		return event.Conn.Route == "" || !event.Reason.Refusal() && event.Conn.State == stateHello
	}
}

// add takes note of the end of one more connection.
func (h *history) add(event *proxy.Event) {
	conn := &event.Conn
	switch {
	case worked(event):
		h.countLoss(event)
		h.noteLink(conn, event.Time)
		h.Heard = event.Time.Add(-event.Silence)
		h.Failures = 0
		h.BeforeFailures = ending{}
		if !byOperator(event.Reason) {
			h.Drops = withDrop(h.Drops, event.Time)
		}
	case !byOperator(event.Reason):
		h.countFailure(event)
	}
	h.noteSeen(conn, event.Time)
	h.ending = endingOf(event)
	h.CertificateExpires = cmp.Or(conn.CertificateExpires, h.CertificateExpires)
}

func (h *history) noteSeen(conn *proxy.ConnInfo, now time.Time) {
	h.Address = conn.Peer.Addr()
	h.Route = cmp.Or(conn.Route, h.Route)
	h.Seen = now
}

// noteLink takes note of a link that has worked until now.
func (h *history) noteLink(link *proxy.ConnInfo, now time.Time) {
	h.Joined = true
	h.Proven = h.Proven || provesNode(link, now)
	h.Began = link.Started
	h.Heard = now
}

func (h *history) countFailure(event *proxy.Event) {
	if h.Failures == 0 {
		h.BeforeFailures = h.ending
	}
	if h.Failures == 0 || event.Time.Sub(h.Closed) > retryWindow {
		h.Failures = 0
		h.FailingSince = event.Time
		h.pace = pace{}
	}
	h.pace.add(event.Time)
	h.Failures++
	h.Stray = stray(event)
	h.FailedAfter = 0
	if !event.Reason.Refusal() && event.Conn.State == stateOpen {
		h.FailedAfter = event.Time.Sub(event.Conn.Started)
	}
}

// onlyVisited reports whether the failed dials came beside a link that went on
// working, and so were the doctor's or a probe's.
func (h *history) onlyVisited(link *proxy.ConnInfo, now time.Time) bool {
	heard := now.Add(-link.PeerSilence)
	beside := link.Started.Before(h.Closed) && h.Closed.Sub(heard) <= heartbeat
	return h.Failures > 0 && beside && isLink(link) && h.proves(link.Started, now) && !h.failing(true, now)
}

// withoutFailures returns the history as it was before the failed dials.
func (h history) withoutFailures() *history {
	h.ending = h.BeforeFailures
	h.Failures = 0
	h.Claims = ""
	return &h
}

// withDrop returns a copy of the latest drops, with one more.
func withDrop(drops []time.Time, drop time.Time) []time.Time {
	return append(slices.Clone(drops[max(len(drops)-keptDrops+1, 0):]), drop)
}

func countRecent(drops []time.Time, now time.Time) int {
	return count(drops, func(drop time.Time) bool { return now.Sub(drop) < flapWindow })
}

func count[T any](all []T, holds func(T) bool) (n int) {
	for _, one := range all {
		if holds(one) {
			n++
		}
	}
	return n
}

// countLoss counts a link as a reconnect if it took the place of a lost one. That
// is settled only now so that opening a link costs nothing.
func (h *history) countLoss(event *proxy.Event) {
	if h.Lost > 0 && event.Conn.Started.After(h.LostSince) {
		h.Lost--
		h.Reconnects++
	}
	h.Lost++
	if h.Lost > 1 {
		return
	}
	h.LostSince = event.Time
	if event.Reason == proxy.ReasonReplaced {
		h.LostSince = event.Time.Add(-replacedWithin)
	}
}

// failing needs more proof where a probe or a run of the doctor would look the
// same, and more again where a link works.
func (h *history) failing(hasLink bool, now time.Time) bool {
	switch {
	case hasLink && h.Stray:
		return false
	case hasLink && h.Cause.HungUpEarly():
		return h.Failures > 0 && h.Rounds >= steadyRounds && now.Sub(h.Closed) <= longestRedial
	}
	needed := 1
	if hasLink || h.Cause.HungUpEarly() {
		needed++
	}
	return h.Failures >= needed && now.Sub(h.Closed) <= retryWindow
}

// movedTo reports whether the node at this address has come back in a link with an ID, as
// when it takes to the tunnel. One whose last link overlapped this node's is a neighbour.
func (h *history) movedTo(named *history, started time.Time) bool {
	left := h.Heard.Add(-replacedWithin)
	if h.Failures > 0 {
		left = h.Closed
	}
	return h.Joined && started.After(left) && started.After(h.Began) && !named.Heard.After(h.Began)
}

// proves reports whether a link has outlived those that failed before it.
func (h *history) proves(started, now time.Time) bool {
	return h.FailedAfter == 0 || !h.failing(false, now) || now.Sub(started) > time.Second+2*h.FailedAfter ||
		started.Before(h.FailingSince.Add(-h.FailedAfter))
}

// provesNode reports whether a link is more than a passing client's: it has an ID, its
// peer was still sending after two of Receptor's heartbeats, or it has carried a job.
func provesNode(link *proxy.ConnInfo, now time.Time) bool {
	keptTalking := now.Sub(link.Started)-link.PeerSilence >= 20*time.Second
	return identity(link) != "" || keptTalking || link.BytesToPeer >= jobBytes
}

// byOperator reports whether a link ended for a reason that says nothing of its node.
func byOperator(reason proxy.Reason) bool {
	return reason == proxy.ReasonShutdown || reason == proxy.ReasonDisconnected || reason == proxy.ReasonRouteRemoved
}

// clip copies, so that a short piece does not keep a long text alive.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }
