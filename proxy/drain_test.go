package proxy

import (
	"log/slog"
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
		if <-done; time.Since(began) > drainTime+maxPace+3*drainPoll {
			t.Errorf("it stopped after %s", time.Since(began))
		}
		perTenth := map[time.Duration]int{}
		for _, link := range links {
			at := link.expectEnd(ReasonShutdown, began, drainTime, drainTime+maxPace+2*drainPoll).Time.Sub(began).Truncate(100 * time.Millisecond)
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

func TestALoneGatewayServesOnUntilAnUploadUnderWayHasEnded(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		idle, busy, began := s.connect(), s.connect(), time.Now()
		busy.upload(time.Minute)
		s.shutDown()
		s.expectAccepting(true, time.Minute)
		newcomer := s.connect()
		s.expectAccepting(false, slack)
		for _, link := range []*fakePair{idle, busy, newcomer} {
			link.expectEnd(ReasonShutdown, began, time.Minute+settleTime, time.Minute+settleTime+slack)
		}
	})
}

func TestALoneGatewayLetsNodesBackInWhileItWaitsForALaterUpload(t *testing.T) {
	onFakeTime(t, Options{}, func(_ *testing.T, s *fakeServer) {
		idle, busy, began := s.connect(), s.connect(), time.Now()
		s.shutDown()
		s.expectAccepting(false, 20*time.Second)
		busy.upload(27 * time.Second)
		idle.expectEnd(ReasonShutdown, began, drainTime, drainTime+time.Second)
		s.expectAccepting(false, 18*time.Second)
		s.expectAccepting(true, 2*time.Second)

		// The upload ends at once, yet a node on its longest pause still gets in, and is given time.
		s.expectAccepting(true, 18*time.Second)
		returned := s.connect()
		s.expectAccepting(false, 2*time.Second)
		for _, link := range []*fakePair{busy, returned} {
			link.expectEnd(ReasonShutdown, began, 75*time.Second, 76*time.Second)
		}
	})
}

func TestAStopNeedsNoMomentWhenEveryLinkIsQuiet(t *testing.T) {
	for _, options := range []Options{{}, {Successor: true}} {
		onFakeTime(t, options, func(t *testing.T, s *fakeServer) {
			time.Sleep(100 * time.Millisecond) // Bytes at the very instant of a sample would fall on either side of it by chance.
			var links []*fakePair
			for range 8 {
				link := s.connect()
				links = append(links, link)
				link.repeat(6*time.Second, 6000, 9400) // A small job.
				link.repeat(time.Second, 24_000, 1000) // Another's output.
				time.Sleep(750 * time.Millisecond)
			}
			began := time.Now()
			s.shutDown()
			for _, link := range links {
				if end := link.expectEnd(ReasonShutdown, began, drainTime, drainTime+slack); end.Detail != "" {
					t.Errorf("the detail is %q", end.Detail)
				}
			}
		})
	}
}

// Whenever a long upload begins, nodes that redial as Receptor does are soon back, and
// no quiet link is left when an upload of 30 s could no longer end.
func TestALoneGatewayKeepsNoNodeOutForLongAndStopsInTime(t *testing.T) {
	for _, transferDrain := range []time.Duration{time.Minute, 80 * time.Second, 100 * time.Second, 4 * time.Minute} {
		for _, uploadAt := range []time.Duration{0, 24 * time.Second} {
			onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
				s.config.Timeouts.TransferDrain = transferDrain
				s.apply(s.config.Routes...)
				quiet, endless, began := s.connect(), s.connect(), time.Now()
				limit := drainTime + transferDrain
				if uploadAt == 0 {
					endless.upload(time.Hour)
				} else {
					time.AfterFunc(uploadAt, func() { endless.upload(time.Hour) })
				}
				done := s.shutDown()
				for lastIn := began; time.Since(began) < limit; time.Sleep(time.Second) {
					end, closed := s.ends.Load(quiet.conn.id)
					switch {
					case !closed && time.Since(began) > limit-30*time.Second:
						t.Fatalf("with %s, a quiet link is open after %s", transferDrain, time.Since(began))
					case !closed:
						lastIn = time.Now()
					case end.(Event).Detail != "":
						t.Fatalf("the quiet link's detail is %q", end.(Event).Detail)
					case s.Accepting():
						quiet = s.connect()
					case time.Since(lastIn) > 40*time.Second:
						t.Fatalf("with %s, a node has been out since %s", transferDrain, lastIn.Sub(began))
					}
				}
				if cut := endless.expectEnd(ReasonShutdown, began, limit, limit+time.Second); !strings.Contains(cut.Detail, "a transfer was cut") {
					t.Errorf("the detail is %q", cut.Detail)
				}
				if <-done; time.Since(began) > limit+time.Second {
					t.Errorf("it stopped after %s", time.Since(began))
				}
			})
		}
	}
}

func TestARestartClosesEachLinkThatCannotMoveAtItsOwnQuietMoment(t *testing.T) {
	onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
		var links []*fakePair
		for range 8 {
			links = append(links, s.connect())
			links[len(links)-1].repeat(6*time.Second, 6000, 9400)
			time.Sleep(750 * time.Millisecond)
		}
		began := time.Now()
		s.DrainUnmovable(t.Context())
		if time.Since(began) > 2*slack {
			t.Errorf("it took %s", time.Since(began))
		}
		for _, link := range links {
			if end := link.expectEnd(ReasonShutdown, began, 0, 2*slack); strings.Contains(end.Detail, "transfer") {
				t.Errorf("the detail is %q", end.Detail)
			}
		}
	})
}

func TestABurstOfRoutingUpdatesIsNoTransferOnAPrintingLink(t *testing.T) {
	onFakeTime(t, Options{}, func(t *testing.T, s *fakeServer) {
		idle, printing := s.connect(), s.connect()
		time.Sleep(300 * time.Millisecond)
		printing.repeat(time.Second, 2700, 400)
		time.Sleep(10 * time.Second)
		idle.repeat(10*time.Second, 190, 20_000)
		printing.repeat(10*time.Second, 190, 20_000)
		for range 60 {
			time.Sleep(499 * time.Millisecond)
			if got := printing.conn.info().Activity; got != "job" {
				t.Fatalf("it is %s", got)
			}
		}
		if printing.upload(time.Minute); !printing.conn.transferring() {
			t.Error("its upload does not show")
		}
	})
}

func TestKeepAcceptingLastsUntilLinksClose(t *testing.T) {
	onFakeTime(t, Options{KeepAccepting: true}, func(_ *testing.T, s *fakeServer) {
		first, began := s.connect(), time.Now()
		s.shutDown()
		s.expectAccepting(true, drainTime-time.Second)
		for _, link := range []*fakePair{first, s.connect()} {
			link.expectEnd(ReasonShutdown, began, drainTime, drainTime+time.Second)
		}
		s.expectAccepting(false, 0)
	})
}

func TestAStopsLogPromisesNoWaitOrWayInThatItLacksTheTimeFor(t *testing.T) {
	for transferDrain, want := range map[time.Duration]string{0: "", 10 * time.Second: "accepting=false", time.Minute: "accepting=true"} {
		var log strings.Builder
		onFakeTime(t, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(_ *testing.T, s *fakeServer) {
			s.config.Timeouts.TransferDrain = transferDrain
			s.apply(s.config.Routes...)
			s.connect().upload(time.Hour)
			<-s.shutDown()
		})
		_, line, waited := strings.Cut(log.String(), "waiting for transfers to end")
		if waited != (want != "") || !strings.Contains(line, want) {
			t.Errorf("with %s, want %q in:\n%s", transferDrain, want, &log)
		}
	}
}
