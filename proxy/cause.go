package proxy

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// Cause says more of a connection's end than its reason does. It names only what
// was seen, since passthrough cannot read why either side did what it did.
type Cause string

const (
	// CausePeerSilent means that the peer had stopped sending, whoever then hung up.
	CausePeerSilent Cause = "peer_silent"
	// CauseBackendSilent means the same of the backend.
	CauseBackendSilent Cause = "backend_silent"
	// CausePeerHungUpEarly means that the peer hung up within the time of a handshake.
	CausePeerHungUpEarly Cause = "peer_hung_up_early"
	// CauseBackendHungUpEarly means the same of the backend.
	CauseBackendHungUpEarly Cause = "backend_hung_up_early"
	// CauseCertificateExpired means that the gateway refused the peer's certificate for its date.
	CauseCertificateExpired Cause = "certificate_expired"
)

const (
	// Receptor speaks every 10 s, and drops a link after 21 s of silence at the least.
	heartbeat, silentAfter = 10 * time.Second, 20 * time.Second
	// TLS, WebSocket and Receptor's greeting fit in these, with a few round trips more.
	handshakeTime, handshakeTrips, handshakeBytes = 2 * time.Second, 6, 32 << 10
)

// HungUpEarly reports whether the connection ended before it could be a link.
func (c Cause) HungUpEarly() bool { return c == CausePeerHungUpEarly || c == CauseBackendHungUpEarly }

// Describe puts a cause into words. Only a silent side needs silence.
func (c Cause) Describe(silence time.Duration) string {
	switch c {
	case CausePeerSilent:
		return "the peer sent nothing for " + silence.Round(time.Second).String()
	case CauseBackendSilent:
		return "the hop sent nothing for " + silence.Round(time.Second).String()
	case CausePeerHungUpEarly:
		return "the peer hung up at once"
	case CauseBackendHungUpEarly:
		return "the hop hung up at once"
	default:
		return ""
	}
}

// SilentSide names the side of a link that has missed its heartbeats while the other
// has not, and says for how long. If both are quiet, it may be no Receptor link.
func SilentSide(peer, backend time.Duration) (Cause, time.Duration) {
	switch {
	case peer >= silentAfter && peer-backend >= heartbeat:
		return CausePeerSilent, peer
	case backend >= silentAfter && backend-peer >= heartbeat:
		return CauseBackendSilent, backend
	default:
		return "", 0
	}
}

// hangUp is how an open connection stood at the first sign of its end. Blame goes by that,
// since last words hide a silence, and a slow close makes one up.
type hangUp struct {
	age     time.Duration // zero until then
	silence [2]time.Duration
}

// HungUp implements [pump.Owner].
func (c *connection) HungUp() { c.noteHangUp([2]time.Duration{}) }

// HungUp says that a side has begun to close. Call it before closing either socket,
// as the kernel knows when each last sent bytes, and the meter takes a handler's own for theirs.
func (c *Conn) HungUp() {
	var silence [2]time.Duration
	for side, socket := range c.sockets() {
		silence[side] = pump.SampleOf(socket).SinceData
	}
	c.owner.noteHangUp(silence)
}

// noteHangUp asks the meter for each silence that is not known.
func (c *connection) noteHangUp(known [2]time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stage != stageOpen || c.hangUp.age > 0 {
		return
	}
	peer, backend := c.meter.Silence(c.Moved())
	c.hangUp.age = time.Since(c.started)
	c.hangUp.silence[pump.Peer] = cmp.Or(known[pump.Peer], peer)
	c.hangUp.silence[pump.Backend] = cmp.Or(known[pump.Backend], backend)
}

// diagnose sets the event's cause, if one is known.
func (e *Event) diagnose() {
	conn := &e.Conn
	if e.Reason == ReasonBadCertificate && !conn.CertificateExpires.IsZero() && conn.CertificateExpires.Before(e.Time) {
		e.Cause = CauseCertificateExpired
	}
	byPeer := e.Reason == ReasonPeerClosed || e.Reason == ReasonPeerReset
	byBackend := e.Reason == ReasonBackendClosed || e.Reason == ReasonBackendReset
	if e.linkLost && byPeer { // The hop's bytes had nowhere to go, so its silence says nothing.
		e.Cause, e.Silence = CausePeerSilent, cmp.Or(conn.PeerSilence, conn.Waiting)
		return
	}
	if conn.State != "open" || !byPeer && !byBackend {
		return
	}
	if errors.Is(e.err, ErrWayLost) { // Neither side's bytes had anywhere to go, so neither is to blame.
		return
	}
	lasted := cmp.Or(e.lasted, e.Time.Sub(conn.Started))
	early := lasted < handshakeTime+handshakeTrips*conn.RTT && conn.BytesToBackend+conn.BytesToPeer < handshakeBytes
	// A reset that the kernel made up, for want of an answer, is no hanging up.
	timedOut := errors.Is(e.err, syscall.ETIMEDOUT)
	e.Cause, e.Silence = SilentSide(conn.PeerSilence, conn.BackendSilence)
	switch {
	case e.Cause != "":
	case byBackend != timedOut && conn.PeerSilence >= silentAfter:
		e.Cause, e.Silence = CausePeerSilent, conn.PeerSilence
	case byPeer != timedOut && conn.BackendSilence >= silentAfter:
		e.Cause, e.Silence = CauseBackendSilent, conn.BackendSilence
	case early && byPeer:
		e.Cause = CausePeerHungUpEarly
	case early:
		e.Cause = CauseBackendHungUpEarly
	}
}

// Explain returns the cause in words, and then the detail.
func (e *Event) Explain() string {
	described := e.Cause.Describe(e.Silence)
	if described != "" && e.Detail != "" {
		return described + "; " + e.Detail
	}
	return described + e.Detail
}
