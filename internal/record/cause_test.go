package record

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestCausesClaimOnlyWhatWasSeen(t *testing.T) {
	const s = time.Second
	now := time.Now()
	link := func(age, peerSilence, backendSilence time.Duration) Conn {
		return Conn{State: "open", Started: now.Add(-age), PeerSilence: peerSilence, BackendSilence: backendSilence, BytesToBackend: 2000, BytesToPeer: 2000}
	}
	with := func(conn Conn, edit func(*Conn)) Conn { edit(&conn); return conn }
	for _, test := range []struct {
		name, reason, detail string
		conn                 Conn
		want                 Cause
	}{
		{"the hop gives up on a frozen node", "backend_closed", "", link(time.Hour, 23*s, 0), PeerSilent},
		{"and says nothing as it does", "backend_reset", "", link(time.Hour, 25*s, 22*s), PeerSilent},
		{"the node gives up on a frozen hop", "peer_closed", "", link(time.Hour, 0, 21*s), BackendSilent},
		{"the node stops acknowledging", "peer_reset", "connection timed out", link(time.Hour, 50*s, 45*s), PeerSilent},
		{"a tunnel that cannot resume does", "peer_reset", "the tunnel was lost: no answer over UDP", link(time.Hour, 50*s, 45*s), PeerSilent},
		{"the hop does", "backend_reset", "connection timed out", link(time.Hour, 45*s, 50*s), BackendSilent},
		{"the hop restarts between heartbeats", "backend_closed", "", link(time.Hour, 10*s, 0), ""},
		{"an operator closes a silent link", "disconnected", "", link(time.Hour, 23*s, 0), ""},
		{"the hop refuses a certificate", "backend_closed", "", link(s/10, 0, 0), BackendHungUpEarly},
		{"the node does, by satellite", "peer_reset", "", with(link(3*s, 0, 0), func(c *Conn) { c.RTT = s }), PeerHungUpEarly},
		{"a short link that carried data", "peer_closed", "", with(link(s, 0, 0), func(c *Conn) { c.BytesToPeer = 1 << 20 }), ""},
		{"a held peer gives up", "peer_closed", "", with(link(s, 0, 0), func(c *Conn) { c.State = "held" }), ""},
		{"a relay sees the date", "bad_certificate", "", Conn{CertificateExpires: now.Add(-s)}, CertificateExpired},
		{"a relay sees another fault", "bad_certificate", "", Conn{}, ""},
	} {
		event := Event{Conn: test.conn, Time: now, Reason: test.reason, Detail: test.detail}
		if event.diagnose(); event.Cause != test.want {
			t.Errorf("%s: got %q, want %q", test.name, event.Cause, test.want)
		}
	}
}

func TestALostLinkIsThePeersSilence(t *testing.T) {
	for _, silence := range []time.Duration{0, time.Minute} {
		event := Event{Reason: "peer_reset", LinkLost: true, Conn: Conn{State: "open", PeerSilence: silence, BackendSilence: silence, Waiting: time.Second}}
		if event.diagnose(); event.Cause != PeerSilent || event.Silence != max(silence, time.Second) {
			t.Errorf("after %s: got %q for %s", silence, event.Cause, event.Silence)
		}
	}
}

func TestTheLineOfASilentPeerSaysHowLong(t *testing.T) {
	var log bytes.Buffer
	New(slog.New(slog.NewTextHandler(&log, nil))).Ended(nil, slog.LevelInfo,
		Event{Kind: Closed, Reason: "backend_closed", Conn: Conn{State: "open", PeerSilence: 23 * time.Second}})
	if want := `reason=backend_closed cause=peer_silent silent_for=23s detail="the peer sent nothing for 23s"`; !strings.Contains(log.String(), want) {
		t.Errorf("got %s", log.String())
	}
}
