package proxy

import (
	"bytes"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestCausesClaimOnlyWhatWasSeen(t *testing.T) {
	const s = time.Second
	now := time.Now()
	link := func(age, peerSilence, backendSilence time.Duration) ConnInfo {
		return ConnInfo{State: "open", Started: now.Add(-age), PeerSilence: peerSilence, BackendSilence: backendSilence, BytesToBackend: 2000, BytesToPeer: 2000}
	}
	with := func(conn ConnInfo, edit func(*ConnInfo)) ConnInfo { edit(&conn); return conn }
	for _, test := range []struct {
		name   string
		reason Reason
		err    error
		conn   ConnInfo
		want   Cause
	}{
		{"the hop gives up on a frozen node", "backend_closed", nil, link(time.Hour, 23*s, 0), CausePeerSilent},
		{"and says nothing as it does", "backend_reset", nil, link(time.Hour, 25*s, 22*s), CausePeerSilent},
		{"the node gives up on a frozen hop", "peer_closed", nil, link(time.Hour, 0, 21*s), CauseBackendSilent},
		{"the node stops acknowledging", "peer_reset", os.NewSyscallError("read", syscall.ETIMEDOUT), link(time.Hour, 50*s, 45*s), CausePeerSilent},
		{"the hop does", "backend_reset", os.NewSyscallError("read", syscall.ETIMEDOUT), link(time.Hour, 45*s, 50*s), CauseBackendSilent},
		{"the hop restarts between heartbeats", "backend_closed", nil, link(time.Hour, 10*s, 0), ""},
		{"an operator closes a silent link", "disconnected", nil, link(time.Hour, 23*s, 0), ""},
		{"the hop refuses a certificate", "backend_closed", nil, link(s/10, 0, 0), CauseBackendHungUpEarly},
		{"the node does, by satellite", "peer_reset", nil, with(link(3*s, 0, 0), func(c *ConnInfo) { c.RTT = s }), CausePeerHungUpEarly},
		{"a short link that carried data", "peer_closed", nil, with(link(s, 0, 0), func(c *ConnInfo) { c.BytesToPeer = 1 << 20 }), ""},
		{"a held peer gives up", "peer_closed", nil, with(link(s, 0, 0), func(c *ConnInfo) { c.State = "held" }), ""},
		{"a relay sees the date", "bad_certificate", nil, ConnInfo{CertificateExpires: now.Add(-s)}, CauseCertificateExpired},
		{"a relay sees another fault", "bad_certificate", nil, ConnInfo{}, ""},
	} {
		event := Event{Conn: test.conn, Time: now, Reason: test.reason, err: test.err}
		if event.diagnose(); event.Cause != test.want {
			t.Errorf("%s: got %q, want %q", test.name, event.Cause, test.want)
		}
	}
}

func TestALostLinkIsThePeersSilence(t *testing.T) {
	for _, silence := range []time.Duration{0, time.Minute} {
		event := Event{Reason: "peer_reset", linkLost: true, Conn: ConnInfo{State: "open", PeerSilence: silence, BackendSilence: silence, Waiting: time.Second}}
		if event.diagnose(); event.Cause != CausePeerSilent || event.Silence != max(silence, time.Second) {
			t.Errorf("after %s: got %q for %s", silence, event.Cause, event.Silence)
		}
	}
}

func TestTheLineOfASilentPeerSaysHowLong(t *testing.T) {
	var log bytes.Buffer
	NewRecord(slog.New(slog.NewTextHandler(&log, nil))).Ended(nil,
		Event{Reason: "backend_closed", Conn: ConnInfo{State: "open", PeerSilence: 23 * time.Second}})
	if want := `reason=backend_closed cause=peer_silent silent_for=23s detail="the peer sent nothing for 23s"`; !strings.Contains(log.String(), want) {
		t.Errorf("got %s", log.String())
	}
}
