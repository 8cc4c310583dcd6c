package recording

import (
	"bytes"
	"math"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestARecordingIsReadAsItWasWritten(t *testing.T) {
	want := Recording{{0, 0, true, 196}, {1500 * time.Microsecond, 7, false, 16_406}, {time.Minute, 1, false, 5}}
	var file bytes.Buffer
	if err := want.write(&file); err != nil {
		t.Fatal(err)
	}
	if got, err := read(bytes.NewReader(file.Bytes())); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := read(bytes.NewReader(file.Bytes()[:file.Len()-4])); err == nil {
		t.Error("a file that was cut short was read")
	}
}

func TestEachHeartbeatReachesEveryOtherLinkOnceAPeriod(t *testing.T) {
	const nodes = 50
	shape := IdleShape{10 * time.Second, 196, 189}
	played := Recording(slices.Collect(shape.Schedule(nodes, 2*shape.Period)))
	heartbeats, updates := map[int]int{}, map[int]int{}
	for _, m := range played {
		if m.ToHop {
			heartbeats[m.Link]++
		} else {
			updates[m.Link]++
		}
	}
	for link := range nodes {
		if heartbeats[link] != 2 || updates[link] != 2*(nodes-1) {
			t.Errorf("link %d has %d heartbeats and %d updates", link, heartbeats[link], updates[link])
		}
	}
	if got, err := played.IdleShape(); got != shape {
		t.Errorf("the schedule has the shape %v (%v)", got, err)
	}
}

// Only sizes, counts and Receptor's own timer are compared, as load moves the rest.
func TestTheReplaysHaveTheShapeOfALiveMesh(t *testing.T) {
	testkit.Slow(t)
	receptor, err := exec.LookPath("receptor")
	if err != nil {
		t.Skip("skipped: receptor is not on PATH")
	}
	idle, job, err := record(t.Context(), receptor)
	if err != nil {
		t.Fatal(err)
	}
	near := func(what string, replayed, live, tolerance float64) {
		t.Helper()
		if !(math.Abs(replayed/live-1) <= tolerance) {
			t.Errorf("%s: %.4g replayed, %.4g live", what, replayed, live)
		}
	}
	shape, live := must.Get(must.Get(Idle()).IdleShape()), must.Get(idle.IdleShape())
	near("period", shape.Period.Seconds(), live.Period.Seconds(), 0.2)
	near("heartbeat size", float64(shape.HeartbeatSize), float64(live.HeartbeatSize), 0.2)
	near("update size", float64(shape.UpdateSize), float64(live.UpdateSize), 0.2)
	// The hop and the control node speak too, though their links are not tapped.
	const allNodes = idleNodes + 2
	fanOut := func(r Recording) float64 { return float64(len(sizes(r, false))) / float64(len(sizes(r, true))) }
	near("updates for each heartbeat", fanOut(slices.Collect(shape.Schedule(allNodes, shape.Period))), fanOut(idle), 0.35)

	stored := must.Get(Job())
	for direction, toHop := range map[string]bool{"toward the hop": true, "toward the node": false} {
		replayed, live := sizes(stored, toHop), sizes(job, toHop)
		near("a job's records "+direction, float64(len(replayed)), float64(len(live)), 0.35)
		near("their median size "+direction, float64(median(replayed)), float64(median(live)), 0.2)
	}
}

func sizes(r Recording, toHop bool) (sizes []int) {
	for _, m := range r {
		if m.ToHop == toHop {
			sizes = append(sizes, m.Size)
		}
	}
	return sizes
}
