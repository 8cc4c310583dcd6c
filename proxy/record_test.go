package proxy

import (
	"bytes"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachEventIsCountedKeptLoggedAndObserved(t *testing.T) {
	var log bytes.Buffer
	r := NewRecord(slog.New(slog.NewTextHandler(&log, nil)))
	r.SetRoutes(func(string) bool { return true })
	var reasons []Reason
	r.Observe(func(event Event) { reasons = append(reasons, event.Reason) })

	r.Opened(func() ConnInfo { return ConnInfo{ID: 1} })
	r.Ended(r.Route("mesh"), Event{Conn: ConnInfo{ID: 1}, Reason: "idle"})
	r.Refuse(ConnInfo{Site: "berlin"}, "bad_certificate", "expired")

	if !slices.Equal(reasons, []Reason{ReasonIdle, ReasonBadCertificate}) {
		t.Errorf("the observer saw %v", reasons)
	}
	if r.Route("mesh").stats().Closed["idle"] != 1 || r.Route("").stats().Closed["bad_certificate"] != 1 {
		t.Errorf("the totals are %v and %v", r.Route("mesh").stats(), r.Route("").stats())
	}
	if kept := r.Refusals(); len(kept) != 1 || kept[0].Site != "berlin" || kept[0].CloseError.Detail != "expired" {
		t.Errorf("the refusals are %+v", kept)
	}
	if strings.Count(log.String(), "\n") != 2 || !strings.Contains(log.String(), `"connection opened" id=1`) || !strings.Contains(log.String(), "reason=idle") {
		t.Errorf("the log has %q", log.String())
	}
}

func TestAFloodOfOneReasonIsSummarisedAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		r := NewRecord(slog.New(slog.NewTextHandler(&log, nil)))
		r.Refuse(ConnInfo{}, "denied", "")
		for i := range linesBurst + 7 {
			r.Ended(nil, Event{Reason: "no_route", Conn: ConnInfo{SNI: strings.Repeat("x", i)}})
		}
		r.Warn("tunnel refused", "denied")
		time.Sleep(summaryDelay)
		synctest.Wait()
		for text, want := range map[string]int{"connection closed": linesBurst, "reason=no_route count=7": 1, "reason=denied": 1} {
			if got := strings.Count(log.String(), text); got != want {
				t.Errorf("the log has %q %d times, want %d", text, got, want)
			}
		}
		if kept := len(r.Refusals()); kept != keptRefusals+1 {
			t.Errorf("%d refusals are kept", kept)
		}
	})
}

func TestAHiddenOpeningCostsNothing(t *testing.T) {
	r := NewRecord(slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelWarn})))
	r.Opened(func() ConnInfo {
		t.Error("the connection was described")
		return ConnInfo{}
	})
}
