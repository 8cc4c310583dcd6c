package pump

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestPairsFillCalmLoopsAndThenSpread(t *testing.T) {
	e := &tuned{loops: []*loop{{}, {}, {}}}
	expect := func(more int, want ...int32) {
		t.Helper()
		for range more {
			e.choose(e.loops[2]).load.Add(1)
		}
		for i, l := range e.loops {
			if load := l.load.Load(); load != want[i] {
				t.Errorf("loop %d has %d pairs, want %d", i, load, want[i])
			}
		}
	}
	expect(10, 10, 0, 0)
	e.loops[0].busy.Store(true)
	expect(10, 10, 10, 0)
	e.loops[0].busy.Store(false)
	expect(6*calmLoad-20, 2*calmLoad, 2*calmLoad, 2*calmLoad)
}

func TestStreamsThatOverflowARoundAllArrive(t *testing.T) {
	const streams = 8
	r := newRig(t, tunedEngine(1, streams))
	var flows errgroup.Group
	for i := range streams {
		ends, stream := r.connect(), noise[i:]
		flows.Go(func() error {
			defer ends[Peer].Close()
			_, err := ends[Peer].Write(stream)
			return err
		})
		flows.Go(func() error {
			defer ends[Backend].Close()
			got, err := io.ReadAll(ends[Backend])
			if err == nil && !bytes.Equal(got, stream) {
				err = fmt.Errorf("stream %d: the %d bytes that came are not the %d sent", i, len(got), len(stream))
			}
			return err
		})
	}
	must.Succeed(t, flows.Wait())
}

func TestPipesAreCappedAndNeverReusedDirty(t *testing.T) {
	pool := pipePool{budget: new(atomic.Int32)}
	pool.budget.Store(1)
	first := pool.borrow(1)
	if first == nil {
		t.Skip("this user's quota of pipe memory is used up")
	}
	if pool.borrow(1) != nil {
		t.Fatal("a pipe was lent past the budget")
	}
	pool.giveBack(first, 1)
	if pool.borrow(1) != first {
		t.Fatal("a clean pipe was not reused")
	}
	first.held = 1
	if pool.giveBack(first, 1); len(pool.idle) != 0 || pool.budget.Load() != 1 {
		t.Fatalf("after a dirty pipe, %d are idle and %d may be made", len(pool.idle), pool.budget.Load())
	}
}

func TestPingNoticesAStuckLoopButNotAFrozenOne(t *testing.T) {
	r := newRig(t, tunedEngine(2, 0))
	ping := func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		return r.engine.Ping(ctx)
	}
	engine, stuck := r.engine.(*tuned), make(chan struct{})
	engine.loops[1].post(func() { <-stuck })
	if first, second := ping(), ping(); first == nil || second == nil || engine.loops[1].mailCount() > 2 {
		t.Error("a stuck loop answered, or gathered pings")
	}
	close(stuck)
	must.Succeed(t, r.engine.Ping(t.Context()))
	thaw, err := engine.Freeze(func(Frozen) {})
	must.Succeed(t, errors.Join(err, ping()))
	thaw(false)
}

func TestASocketAcceptedElsewhereIsServed(t *testing.T) {
	r := newRig(t, tunedEngine(2, 0))
	near, far := connected(t)
	must.Succeed(t, r.engine.(Movable).Serve(far, r))
	must.Get(near.Write([]byte("hello")))
	must.Succeed(t, near.CloseWrite())
	backend := must.Get(r.backend.AcceptTCP())
	defer backend.Close()
	if got, err := io.ReadAll(backend); string(got) != "hello" {
		t.Errorf("the backend read %q (%v)", got, err)
	}
}
