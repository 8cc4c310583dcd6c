package proxy

import (
	"net/netip"
	"strings"
	"testing"
	"time"
)

const (
	drainTime = 25 * time.Second
	longest   = drainTime + 4*time.Minute
	// slack is for a transfer's end to be seen, and for pacing.
	slack = 5 * time.Second
)

func TestEveryDrainSparesATransferUntilItIsQuietOrTimeRunsOut(t *testing.T) {
	for reason, start := range map[Reason]func(*fakeServer){
		ReasonShutdown:     func(s *fakeServer) { s.shutDown() },
		ReasonRouteRemoved: func(s *fakeServer) { s.apply() },
	} {
		onFakeTime(t, Options{Successor: true}, func(t *testing.T, s *fakeServer) {
			idle, brief, late, endless := s.connect(), s.connect(), s.connect(), s.connect()
			brief.upload(time.Minute)
			endless.upload(time.Hour)
			began := time.Now()
			if start(s); s.Accepting() != (reason == ReasonRouteRemoved) {
				t.Errorf("for %s, accepting is %t", reason, s.Accepting())
			}
			time.Sleep(drainTime - time.Millisecond)
			late.upload(10 * time.Second)

			for _, spared := range []Event{
				idle.expectEnd(reason, began, drainTime, drainTime+time.Second),
				late.expectEnd(reason, began, 35*time.Second, 35*time.Second+slack),
				brief.expectEnd(reason, began, time.Minute, time.Minute+slack),
			} {
				if strings.Contains(spared.Detail, "transfer") {
					t.Errorf("the detail is %q", spared.Detail)
				}
			}
			if cut := endless.expectEnd(reason, began, longest, longest+time.Second); !strings.Contains(cut.Detail, "a transfer was cut") {
				t.Errorf("the detail is %q", cut.Detail)
			}
		})
	}
}

func TestARevokedSourceOrAZeroTransferDrainGivesNoExtraTime(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		revoked, began := s.connect(), time.Now()
		revoked.upload(time.Hour)
		s.apply(Route{Host: fakeHost, Backends: []string{fakeBackend}, AllowFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
		revoked.expectEnd(ReasonDenied, began, drainTime, drainTime)

		s.config.Timeouts.TransferDrain = 0
		s.apply(Route{Host: fakeHost, Backends: []string{fakeBackend}})
		busy, began := s.connect(), time.Now()
		busy.upload(time.Hour)
		s.shutDown()
		busy.expectEnd(ReasonShutdown, began, drainTime, drainTime)
	})
}

func TestAnAllowListStillAppliesDuringAShutdown(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		revoked, began := s.connect(), time.Now()
		revoked.upload(time.Hour)
		s.shutDown()
		s.apply(Route{Host: fakeHost, Backends: []string{fakeBackend}, AllowFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}})
		revoked.expectEnd(ReasonDenied, began, drainTime, drainTime)
	})
}

func TestIdleLinksCloseAtAnEvenPace(t *testing.T) {
	onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
		var links []*fakePair
		for range 500 {
			links = append(links, s.connect())
		}
		began, done := time.Now(), s.shutDown()
		if <-done; time.Since(began) > drainTime+maxPace+drainPoll {
			t.Errorf("it stopped after %s", time.Since(began))
		}
		perTenth := map[time.Duration]int{}
		for _, link := range links {
			at := link.expectEnd(ReasonShutdown, began, drainTime, drainTime+maxPace).Time.Sub(began).Truncate(100 * time.Millisecond)
			if perTenth[at]++; perTenth[at] > 40 {
				t.Fatalf("over 40 links closed in the tenth of a second after %s", at)
			}
		}
	})
}

func (s *fakeServer) expectAccepting(want bool, after time.Duration) {
	s.t.Helper()
	if time.Sleep(after); s.Accepting() != want {
		s.t.Fatalf("accepting is %t", !want)
	}
}

func TestALoneGatewayLocksNoOneOutWhileItWaitsForATransfer(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		idle, busy, began := s.connect(), s.connect(), time.Now()
		busy.upload(time.Minute)
		s.shutDown()
		s.expectAccepting(true, time.Minute)
		newcomer := s.connect()
		s.expectAccepting(false, slack)

		// A job that begins in the drain opens the port again when the drain ends.
		newcomer.upload(time.Minute)
		s.expectAccepting(false, 15*time.Second)
		s.expectAccepting(true, 10*time.Second)
		for _, link := range []*fakePair{idle, busy, newcomer, s.connect()} {
			link.expectEnd(ReasonShutdown, began, 125*time.Second, 125*time.Second+slack)
		}
	})
}

func TestALoneGatewayStopsInTimeWhateverIsTransferring(t *testing.T) {
	onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
		idle, endless, began := s.connect(), s.connect(), time.Now()
		endless.upload(time.Hour)
		if <-s.shutDown(); time.Since(began) > longest+time.Second {
			t.Errorf("it stopped after %s", time.Since(began))
		}
		idle.expectEnd(ReasonShutdown, began, longest, longest+time.Second)
		endless.expectEnd(ReasonShutdown, began, longest, longest+time.Second)
	})
}

func TestKeepAcceptingLastsUntilLinksClose(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		s.KeepAccepting()
		first, began := s.connect(), time.Now()
		s.shutDown()
		s.expectAccepting(true, drainTime-time.Second)
		for _, link := range []*fakePair{first, s.connect()} {
			link.expectEnd(ReasonShutdown, began, drainTime, drainTime+time.Second)
		}
		s.expectAccepting(false, 0)
	})
}
