package pump

import (
	"bytes"
	"fmt"
	"io"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/budget"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestPairsSpreadOverTheLoops(t *testing.T) {
	r := newRig(t, func() (Engine, error) { return NewTuned(4, 0, budget.New(0)) })
	for range 8 {
		ends := r.connect()
		defer ends[Peer].Close()
		defer ends[Backend].Close()
	}
	for i, l := range r.engine.(*tuned).loops {
		if load := l.load.Load(); load != 2 {
			t.Errorf("loop %d has %d pairs", i, load)
		}
	}
}

func TestStreamsThatOverflowARoundAllArrive(t *testing.T) {
	const streams = 8
	r := newRig(t, func() (Engine, error) { return NewTuned(1, streams, budget.New(0)) })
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
