package proxy

import (
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

func TestSilenceIsJudgedAtTheFirstHangUp(t *testing.T) {
	for name, test := range map[string]struct {
		silentBefore, openAfter time.Duration
		lastWord                bool
		want                    Cause
	}{
		"a silent node says a last word":  {24 * time.Second, time.Second, true, CausePeerSilent},
		"a healthy node is slow to close": {time.Second, 25 * time.Second, false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
				p := s.connect()
				time.Sleep(time.Minute)
				p.conn.tally[pump.Peer].Add(100)
				time.Sleep(test.silentBefore)
				p.conn.tally[pump.Backend].Add(100)
				p.onTurn(p.conn.HungUp)
				time.Sleep(test.openAfter)
				if test.lastWord {
					p.conn.tally[pump.Peer].Add(24)
				}
				p.onTurn(func() { p.conn.Ended(pump.BackendClosed, nil, 0) })
				if event := p.expectEnd(ReasonBackendClosed, time.Now(), 0, 0); event.Cause != test.want {
					t.Errorf("the cause is %q after %s, want %q", event.Cause, event.Silence, test.want)
				}
			})
		})
	}
}
