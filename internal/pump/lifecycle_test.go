package pump

import (
	"syscall"
	"testing"
	"time"
)

func TestAQueueThatShrinksKeepsEveryTimerOff(t *testing.T) {
	timeouts := Timeouts{Idle: time.Minute, HalfClose: 30 * time.Second}
	for name, test := range map[string]struct {
		begin    func(*lifecycle)
		patience time.Duration
	}{
		"open":        {func(*lifecycle) {}, timeouts.Idle},
		"half-closed": {func(l *lifecycle) { l.noteEOF(Backend, 1) }, timeouts.Idle},
		"closed":      {func(l *lifecycle) { l.noteEOF(Backend, 1); l.noteBroken(Backend, syscall.EPIPE, 1) }, timeouts.Idle},
		"reset":       {func(l *lifecycle) { l.noteBroken(Backend, syscall.ECONNRESET, 1); l.noteEOF(Backend, 1) }, resetPatience},
	} {
		l, b, now := lifecycle{owner: &joinOwner{hungUp: func() {}}, phase: forwarding}, backlogs{}, instant(1)
		test.begin(&l)
		for queued := 1000; queued > 900; queued-- {
			now += time.Hour
			if b[Peer].Queues = (Queues{Unacked: queued, Unsent: queued}); l.isOver(&b, timeouts, now) {
				t.Fatalf("%s: it ended while its reader was taking bytes", name)
			}
		}
		if l.isOver(&b, timeouts, now+test.patience-1) || !l.isOver(&b, timeouts, now+test.patience) {
			t.Errorf("%s: it did not end %s after its reader stopped", name, test.patience)
		}
		if dropped, reset := l.losses(&b, now+test.patience); dropped < 900 || !reset[Peer] {
			t.Errorf("%s: %d bytes are dropped, and the resets are %v", name, dropped, reset)
		}
	}
}

func TestACutIsAResetOnlyInMidStream(t *testing.T) {
	l := lifecycle{owner: &joinOwner{hungUp: func() {}}, phase: forwarding, lastActive: time.Hour}
	for since, want := range map[time.Duration]bool{0: true, midStream: false} {
		if dropped, reset := l.losses(&backlogs{}, l.lastActive+since); dropped != 0 || reset != [2]bool{want, want} {
			t.Errorf("%s after the last byte, %d are dropped and the resets are %v", since, dropped, reset)
		}
	}
}
