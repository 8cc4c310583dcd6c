package relay

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/pump"
)

// queuedSocket has the kernel queues that a function of the time gives it.
type queuedSocket struct {
	pump.Conn
	queues   func(elapsed time.Duration) pump.Queues
	began    time.Time
	closedAt time.Duration
	reset    bool
	written  atomic.Int64
}

func (s *queuedSocket) Queues() pump.Queues {
	q := s.queues(time.Since(s.began))
	if q.Unsent > 0 { // What is written waits behind the backlog.
		q.Unacked += int(s.written.Load())
	}
	return q
}

func (s *queuedSocket) Err() error                  { return nil }
func (s *queuedSocket) Close() error                { s.closedAt = time.Since(s.began); return nil }
func (s *queuedSocket) SetLinger(seconds int) error { s.reset = seconds == 0; return nil }
func (s *queuedSocket) Write(p []byte) (int, error) { s.written.Add(int64(len(p))); return len(p), nil }

func queuedSession(queues func(time.Duration) pump.Queues) (*session, *queuedSocket) {
	socket := &queuedSocket{queues: queues, began: time.Now(), reset: true}
	s := &session{peer: newSide(socket, peerRole)}
	s.ended, s.markEnded = context.WithCancel(context.Background())
	s.peer.framing = &webSocketFraming{state: ws.StateServerSide}
	s.hop = &hop{side: newSide(&queuedSocket{queues: idleQueues}, hopRole)}
	return s, socket
}

func idleQueues(time.Duration) pump.Queues { return pump.Queues{} }

// backlog is 1,000 bytes of which a reader takes one each step, until it stops.
func backlog(step, stop time.Duration) func(time.Duration) pump.Queues {
	return func(elapsed time.Duration) pump.Queues {
		left := max(1000-int(min(elapsed, stop)/step), 0)
		return pump.Queues{Unacked: left, Unsent: left}
	}
}

func TestWhenAnEndingSessionCloses(t *testing.T) {
	const halfClose = 30 * time.Second
	for name, test := range map[string]struct {
		queues           func(time.Duration) pump.Queues
		answered, abrupt bool
		want             time.Duration
		dropped          int64
	}{
		"answered":              {queues: idleQueues, answered: true},
		"never answered":        {queues: idleQueues, want: answerTime},
		"a very slow reader":    {queues: backlog(20*time.Second, 24*time.Hour), answered: true, want: 20_000 * time.Second},
		"a reader that stops":   {queues: backlog(time.Second, time.Minute), want: time.Minute + halfClose, dropped: 940},
		"the end of a drain":    {queues: backlog(time.Second, time.Hour), abrupt: true, want: abruptTime, dropped: 1000},
		"talks and never reads": {queues: func(d time.Duration) pump.Queues { return pump.Queues{Unacked: 7, Unread: int(d)} }, answered: true, want: halfClose, dropped: 7},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, socket := queuedSession(test.queues)
			s.hop.closed.Store(true)
			s.peer.closeSent.Store(true)
			s.peer.drained.Store(test.answered)
			s.abrupt.Store(test.abrupt)
			s.closeWhenDelivered(halfClose)
			late, dropped := socket.closedAt-test.want, s.peer.dropped.Load()
			if late < 0 || late > 2*slowestPoll || dropped != test.dropped || socket.reset != (dropped > 0) {
				t.Errorf("%s: closed after %v, with %d bytes dropped (reset: %t)", name, socket.closedAt, dropped, socket.reset)
			}
		})
	}
}

func TestSignsOfLifeInAnOlderSession(t *testing.T) {
	for name, test := range map[string]struct {
		queues func(time.Duration) pump.Queues
		alive  bool
	}{
		"frozen, and its kernel takes the ping": {idleQueues, false},
		"frozen with a backlog":                 {backlog(time.Second, 0), false},
		"slowly takes a backlog":                {backlog(1500*time.Millisecond, time.Hour), true},
		"answers late":                          {func(d time.Duration) pump.Queues { return pump.Queues{Unread: int(d / (1900 * time.Millisecond))} }, true},
		"held back by its hop":                  {func(time.Duration) pump.Queues { return pump.Queues{Unread: 9} }, true},
		"held back, and its path is dark":       {func(d time.Duration) pump.Queues { return pump.Queues{Unread: 9, Unacked: min(int(d), 2)} }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			older, socket := queuedSession(test.queues)
			alive := (&session{ended: context.Background()}).ping(older)
			if took := time.Since(socket.began); alive != test.alive || took > pingTime || !alive && took < pingTime || socket.written.Load() == 0 {
				t.Errorf("%s: alive is %t after %v", name, alive, took)
			}
		})
	}
}
