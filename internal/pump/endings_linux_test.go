package pump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func queuesOf(conn *net.TCPConn) Queues { return newSocketConn(conn).Queues() }

func waitFor(what string, done func() bool) error {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("timed out waiting for " + what)
		}
	}
	return nil
}

// eachEngineAndWay runs a test with each side in the part of the sender.
func eachEngineAndWay(t *testing.T, test func(t *testing.T, r *rig, from Side)) {
	t.Parallel()
	// They mostly sleep, so they run together whatever the limit on parallel tests.
	var running sync.WaitGroup
	for name, newEngine := range engines() {
		for from := range sides {
			running.Go(func() {
				t.Run(fmt.Sprintf("%s from side %d", name, from), func(t *testing.T) { test(t, newRig(t, newEngine), from) })
			})
		}
	}
	running.Wait()
}

type goodbye int

const (
	halfCloses goodbye = iota
	closes
	resets
	isCut
	goodbyes
)

// story is one stream's way to its end.
type story struct {
	from    Side
	size    int
	goodbye goodbye
	// confirms makes the sender see its bytes acknowledged before it ends.
	confirms bool
	// The reader takes up to sip bytes and then pauses. If it chatters, it sends a few each time.
	sip      int
	pause    time.Duration
	chatters bool
}

// play returns an error unless the stream arrives whole, or else its reader
// sees a reset and its owner hears of all that was dropped.
func (s story) play(ends [2]*net.TCPConn, owner *joiner) error {
	sender, reader, stream := ends[s.from], ends[s.from.other()], noise[:s.size]
	defer reader.Close()
	defer sender.Close()
	taken := make(chan int, 1) // How much the engine has acknowledged, at least.
	go func() { taken <- s.send(sender, stream, owner) }()
	got, reset, err := s.read(reader)
	acknowledged := <-taken
	reader.Close()
	outcome, endErr := owner.outcome()
	whole := s.goodbye == halfCloses || s.goodbye != isCut && s.confirms
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) || endErr != nil:
		return errors.Join(err, endErr)
	case !bytes.HasPrefix(stream, got):
		return errors.New("the bytes are not those sent")
	case len(got) < len(stream) && whole:
		return fmt.Errorf("only %d bytes came (%w)", len(got), err)
	case len(got) < len(stream) && !reset:
		return fmt.Errorf("a clean end after only %d bytes", len(got))
	case len(got)+int(outcome.Dropped) < acknowledged:
		return fmt.Errorf("%d bytes were taken and %d came, but %d are reported as dropped", acknowledged, len(got), outcome.Dropped)
	case s.goodbye == halfCloses && !s.chatters && (reset || outcome.Dropped > 0):
		return fmt.Errorf("an orderly end became %w, with %+v", err, outcome)
	}
	return nil
}

func (s story) send(conn *net.TCPConn, stream []byte, owner *joiner) (acknowledged int) {
	if s.goodbye == isCut && !s.confirms {
		stream = stream[:len(stream)/2]
	}
	n, _ := conn.Write(stream)
	if s.confirms {
		_ = waitFor("the acknowledgement", func() bool { return queuesOf(conn).Unacked == 0 }) // Else the stream is short.
	}
	acknowledged = n - queuesOf(conn).Unacked
	switch s.goodbye {
	case halfCloses:
		_ = conn.CloseWrite()
	case isCut:
		owner.cut()
	case resets:
		_ = conn.SetLinger(0)
		fallthrough
	default:
		conn.Close()
	}
	return acknowledged
}

func (s story) read(conn *net.TCPConn) (got []byte, reset bool, err error) {
	for buf := make([]byte, s.sip); err == nil; time.Sleep(s.pause) {
		var n int
		n, err = conn.Read(buf)
		got = append(got, buf[:n]...)
		if s.chatters && err == nil { // A socket reports its reset once, to whichever call comes first.
			_, failure := conn.Write([]byte("ping"))
			reset = reset || errors.Is(failure, syscall.ECONNRESET)
		}
	}
	return got, reset || !errors.Is(err, io.EOF), err
}

func TestNoEndingLosesBytesSilently(t *testing.T) {
	const stories = 40
	eachEngineAndWay(t, func(t *testing.T, r *rig, from Side) {
		random := rand.New(rand.NewPCG(1, uint64(from)))
		var playing sync.WaitGroup
		defer playing.Wait()
		for range stories {
			s := story{
				from: from, size: 2 + random.IntN(1<<(1+random.IntN(21))), goodbye: goodbye(random.IntN(int(goodbyes))),
				confirms: random.IntN(2) == 0, chatters: random.IntN(2) == 0,
				sip: 16 << 10 << random.IntN(4), pause: time.Duration(random.IntN(10)) * time.Millisecond,
			}
			ends, owner := r.connect(), r.latest.Load()
			playing.Go(func() {
				if err := s.play(ends, owner); err != nil {
					t.Errorf("%+v: %v", s, err)
				}
			})
		}
	})
}

func TestASlowReaderThatChattersGetsAllOfAClosedStream(t *testing.T) {
	eachEngineAndWay(t, func(t *testing.T, r *rig, from Side) {
		s := story{from: from, size: 2 << 20, goodbye: closes, confirms: true, sip: 64 << 10, pause: 64 * time.Millisecond, chatters: true}
		must.Succeed(t, s.play(r.connect(), r.latest.Load()))
	})
}

func TestAReaderMayPauseForLongerThanHalfCloseAndUnresponsive(t *testing.T) {
	eachEngineAndWay(t, func(t *testing.T, r *rig, from Side) {
		r.engine.SetTimeouts(Timeouts{Idle: time.Hour, HalfClose: 100 * time.Millisecond, Unresponsive: 2 * time.Second})
		ends, stream := r.connect(), noise[:1<<20]
		defer ends[Peer].Close()
		defer ends[Backend].Close()
		go func() {
			_, _ = ends[from].Write(stream) // A failure leaves the stream short.
			_ = ends[from].CloseWrite()
		}()
		time.Sleep(4 * time.Second)
		if got, err := io.ReadAll(ends[from.other()]); err != nil || !bytes.Equal(got, stream) {
			t.Errorf("%d bytes came (%v)", len(got), err)
		}
	})
}

func TestAReaderThatTakesNothingIsResetAndItsLossCounted(t *testing.T) {
	eachEngineAndWay(t, func(t *testing.T, r *rig, from Side) {
		ends, owner := r.connect(), r.latest.Load()
		defer ends[Peer].Close()
		defer ends[Backend].Close()
		taken := stall(ends[from])
		r.engine.SetTimeouts(Timeouts{Idle: 300 * time.Millisecond, HalfClose: time.Hour, Unresponsive: time.Hour})
		outcome := must.Get(owner.outcome())
		got, err := io.ReadAll(ends[from.other()])
		if outcome.Ending != Idle || err == nil || outcome.Dropped == 0 || len(got)+int(outcome.Dropped) < taken {
			t.Errorf("of %d bytes, %d came (%v), and the outcome is %+v", taken, len(got), err, outcome)
		}
	})
}

// stall writes until nothing more is taken, and returns how much was acknowledged.
func stall(conn *net.TCPConn) (taken int) {
	for n := 1; n > 0; taken += n {
		_ = conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		n, _ = conn.Write(noise)
	}
	return taken - queuesOf(conn).Unacked
}

func TestAResetInTheMiddleOfASpliceStaysAReset(t *testing.T) {
	t.Parallel()
	r := newRig(t, tunedEngine(1, 1))
	for range 200 {
		ends, owner := r.connect(), r.latest.Load()
		go func() { _, _ = ends[Backend].Write(noise) }()
		must.Get(io.CopyN(io.Discard, ends[Peer], 1<<20))
		_ = ends[Peer].SetLinger(0)
		ends[Peer].Close()
		outcome := must.Get(owner.outcome())
		if ends[Backend].Close(); outcome.Ending != PeerReset {
			t.Fatalf("the outcome is %+v", outcome)
		}
	}
}
