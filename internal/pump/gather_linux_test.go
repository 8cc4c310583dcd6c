package pump

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestOnlyATrickleWithoutAnswersIsGathered(t *testing.T) {
	for name, flow := range map[string]struct {
		gap               time.Duration
		size, answerEvery int
		least, most       float64
	}{
		"a mesh of 75":               {133 * time.Millisecond, 217, 75, 0.95, 1},
		"a mesh of 1,000":            {10 * time.Millisecond, 217, 1000, 0.95, 1},
		"a mesh of 5,000":            {2 * time.Millisecond, 217, 5000, 0.95, 1},
		"a conversation":             {100 * time.Millisecond, 217, 1, 0, 0},
		"an upload at 256 kbit/s":    {40 * time.Millisecond, 1265, 2, 0, 0},
		"a stream":                   {time.Millisecond, 1265, 0, 0, 0},
		"quick messages, one way":    {100 * time.Microsecond, 1, 0, 0, 0},
		"large messages, but sparse": {time.Second, smallMove, 0, 0, 0},
	} {
		const reads = 20_000
		var meter trickleMeter
		gathered := 0
		for i := range reads {
			now := time.Hour + time.Duration(i)*flow.gap
			if flow.answerEvery > 0 && i%flow.answerEvery == 0 {
				meter.answered(now - flow.gap/2)
			}
			if meter.observe(flow.size, now) {
				gathered++
			}
		}
		if share := float64(gathered) / reads; share < flow.least || share > flow.most {
			t.Errorf("%s: %.3f of its reads are gathered", name, share)
		}
	}
}

func TestAGatheredFlowLosesNothingAndAnAnswerEndsTheWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, tunedEngine(1, 1))
	ends, p := r.connect(), r.latest.Load().pair.(*pair)
	defer ends[Peer].Close()
	defer ends[Backend].Close()
	sent := 0
	// trickle leaves one message waiting, in a wait that would last an hour.
	trickle := func() {
		must.Succeed(t, waitFor("the flow to be gathered", func() bool {
			time.Sleep(5 * time.Millisecond)
			sent += must.Get(ends[Backend].Write(noise[sent:][:200]))
			waiting := make(chan bool)
			p.Do(func() {
				g := &p.loop.gatherer
				ok := p.legs[Backend].trickle.gathered && g.due != 0
				if ok {
					g.due = p.loop.now + time.Hour
				}
				waiting <- ok
			})
			return <-waiting
		}))
		sent += must.Get(ends[Backend].Write(noise[sent:][:200]))
	}
	trickle()
	must.Get(ends[Peer].Write([]byte{0}))
	got := make([]byte, sent)
	must.Get(io.ReadFull(ends[Peer], got))

	trickle()
	must.Succeed(t, ends[Backend].CloseWrite())
	if got = append(got, must.Get(io.ReadAll(ends[Peer]))...); !bytes.Equal(got, noise[:sent]) {
		t.Errorf("%d of %d bytes came", len(got), sent)
	}
}
