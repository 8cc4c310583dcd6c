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
	// Proven means that it gave an ID, or kept a link going. A scanner can seem to
	// join by stalling in its handshake, but can do neither.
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

	Closed time.Time   `json:"closed,omitzero"`
	Reason string      `json:"reason,omitempty"`
	Cause  proxy.Cause `json:"cause,omitempty"`
	Detail string      `json:"detail,omitempty"`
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

// worked reports whether a connection that has ended was a link.
func worked(event *proxy.Event) bool {
	return event.Kind == proxy.Closed && event.Conn.State == stateOpen && event.Conn.BytesToPeer > 0 && !event.Cause.HungUpEarly()
}

// stray reports whether a connection ended as any other program's would.
func stray(event *proxy.Event) bool {
	if identity(event.Conn.Node, event.Conn.Site) != "" {
		return false
	}
	switch proxy.Reason(event.Reason) {
	case proxy.ReasonBadHello, proxy.ReasonHelloTimeout, proxy.ReasonNoRoute, proxy.ReasonBadCertificate, proxy.ReasonProtocolError:
		return true
	default:
		return event.Conn.Route == "" || event.Kind == proxy.Closed && event.Conn.State == stateHello
	}
}

// with returns the history as it is after the end of one more connection.
func (h history) with(event *proxy.Event) *history {
	conn := &event.Conn
	opened := event.Kind == proxy.Closed && conn.State == stateOpen
	switch {
	case worked(event):
		h.countLoss(event)
		h.Joined, h.Began, h.Heard, h.Failures = true, conn.Started, event.Time.Add(-event.Silence), 0
		h.Proven = h.Proven || h.ID != "" || keptTalking(event.Time.Sub(conn.Started), conn.PeerSilence)
		if !byOperator(event.Reason) {
			h.Drops = append(slices.Clone(h.Drops[max(len(h.Drops)-keptDrops+1, 0):]), event.Time)
		}
	case byOperator(event.Reason):
	default:
		if h.Failures == 0 || event.Time.Sub(h.Closed) > retryWindow {
			h.Failures, h.FailingSince, h.pace = 0, event.Time, pace{}
		}
		h.add(event.Time)
		h.Stray = stray(event)
		if h.Failures, h.FailedAfter = h.Failures+1, 0; opened {
			h.FailedAfter = event.Time.Sub(conn.Started)
		}
	}
	h.Address, h.Route, h.Seen, h.Closed = conn.Peer.Addr(), cmp.Or(conn.Route, h.Route), event.Time, event.Time
	h.Reason, h.Cause, h.Detail = event.Reason, event.Cause, clip(event.Explain())
	if !conn.CertificateExpires.IsZero() {
		h.CertificateExpires = conn.CertificateExpires
	}
	return &h
}

// countLoss counts a link as a reconnect if it took the place of a lost one. That
// is settled only now so that opening a link costs nothing.
func (h *history) countLoss(event *proxy.Event) {
	if h.Lost > 0 && event.Conn.Started.After(h.LostSince) {
		h.Lost, h.Reconnects = h.Lost-1, h.Reconnects+1
	}
	if h.Lost++; h.Lost > 1 {
		return
	}
	if h.LostSince = event.Time; event.Reason == string(proxy.ReasonReplaced) {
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

// keptTalking reports whether a peer was still sending after two of Receptor's heartbeats.
func keptTalking(age, silence time.Duration) bool { return age-silence >= 20*time.Second }

// byOperator reports whether a link ended for a reason that says nothing of its node.
func byOperator(reason string) bool {
	r := proxy.Reason(reason)
	return r == proxy.ReasonShutdown || r == proxy.ReasonDisconnected || r == proxy.ReasonRouteRemoved
}

// clip copies, so that a short piece does not keep a long text alive.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }
