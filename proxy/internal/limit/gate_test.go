package limit

import (
	"net/netip"
	"slices"
	"testing"
	"time"
)

func TestRateAllowsABurstAndThenItsPace(t *testing.T) {
	var gate Gate
	gate.SetRules(Rules{Total: 1, NewPerSource: 10})
	source, start, admitted := netip.MustParseAddr("198.51.100.1"), time.Now(), 0
	for tick := range 5001 {
		if gate.Arrive(source, start.Add(time.Duration(tick)*time.Millisecond)) == nil {
			admitted++
		}
	}
	if admitted != 10+50 {
		t.Errorf("%d got in over five seconds", admitted)
	}
	if err := gate.Arrive(source.Next(), start.Add(5*time.Second)); err != nil {
		t.Errorf("another source was refused: %v", err)
	}
}

func TestPerSourceStateIsBounded(t *testing.T) {
	var gate Gate
	gate.SetRules(Rules{Total: 1, PerSource: 1, NewPerSource: 1})
	now := time.Now()
	for i := range 3 * maxRateSources {
		source := netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 0, byte(i >> 16), byte(i >> 8), byte(i)})
		if gate.Arrive(source, now) != nil || gate.Admit(source) != nil {
			t.Fatalf("%s was refused", source)
		}
		gate.Release(source)
	}
	if kept := len(gate.recent) + len(gate.older) + len(gate.bySource); kept > 2*maxRateSources {
		t.Errorf("%d sources are remembered", kept)
	}
}

func TestQueueShedsTheOldestByCountAndByBytes(t *testing.T) {
	var queue Queue[int]
	entries := make([]Entry[int], 6)
	for i := range entries {
		entries[i].Value = i
		queue.Push(&entries[i], 0)
		queue.SetBytes(&entries[i], 10)
	}
	queue.Remove(&entries[1])
	shed := slices.Concat(queue.Shed(Size{Count: 4, Bytes: 100}), queue.Shed(Size{Count: 4, Bytes: 25}))
	if !slices.Equal(shed, []int{0, 2, 3}) || !slices.Equal(queue.Values(), []int{4, 5}) || queue.Size() != (Size{2, 20}) {
		t.Errorf("%v were shed, and %v remain with %v", shed, queue.Values(), queue.Size())
	}
	if queue.Remove(&entries[0]) || queue.TryPush(&entries[0], 6, Size{3, 25}) || !queue.TryPush(&entries[0], 5, Size{3, 25}) {
		t.Error("the queue misjudged a value that was shed")
	}
}

func TestABudgetFitsItsLimit(t *testing.T) {
	for limit, atLeast := range map[int]int{256: 64, 1024: 400, 20_000: 9000, 1 << 20: 500_000} {
		budget := NewBudget(limit, 2)
		used := 2*budget.Connections + 2*budget.Pipes + budget.Opening(budget.Connections).Count + fixedDescriptors +
			budget.Probes + descriptorsPerLookup*budget.Lookups
		if budget.Connections < atLeast || used > limit {
			t.Errorf("%d descriptors give %+v, which uses %d", limit, budget, used)
		}
		links := 0 // Each has a carrier of its own.
		for links < budget.Beside(2*links).Connections {
			links++
		}
		if budget.Beside(0) != budget || links < atLeast*2/5 || budget.Tunnel(links) <= 2*links || 2*links+budget.Tunnel(links) > budget.sockets {
			t.Errorf("%+v fits %d resumable links, and %d sockets of the tunnel", budget, links, budget.Tunnel(links))
		}
	}
}
