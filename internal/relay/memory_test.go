package relay

import (
	"fmt"
	"sync"
	"testing"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestLargeMessagesWaitForTheBudgetAndSmallOnesDoNot(t *testing.T) {
	t.Parallel()
	const peers, limit = 16, 4 * maxMessage
	g := startGateway(t, "wss", manual)
	g.limits.MaxBufferMemory = limit
	g.apply()
	large, small := testkit.DataMessage(maxMessage), testkit.DataMessage(batchSize)
	bystander, bystanderHop := g.link(g.peer("bystander"))
	var all sync.WaitGroup
	defer all.Wait()
	var stalled []*testkit.Link
	var sessions []*session
	for i := range peers {
		node := fmt.Sprint("exec-", i)
		atPeer, atHop := g.link(g.peer(node))
		stalled, sessions = append(stalled, atHop), append(sessions, g.sessionOf(node))
		all.Go(func() { _, _ = atPeer.Send(large), atPeer.Send(large) }) // The hop's end checks them.
	}
	testkit.Eventually(t, "the budget to hold peers back", func() bool {
		starved := 0
		for _, s := range sessions {
			if s.toHop.awaitsMemory.Load() {
				starved++
			}
		}
		return starved >= peers-limit/maxMessage
	})
	if used, _ := g.server.Memory().Usage(); used > limit+maxMessage || used < maxMessage {
		t.Errorf("%d bytes are in use", used)
	}
	must.Succeed(t, bystander.Send(small))
	expect(t, bystanderHop, small)
	all.Go(func() { _ = bystanderHop.Send(large) })
	expect(t, bystander, large)

	for _, atHop := range stalled {
		all.Go(func() {
			for range 2 {
				if got, err := atHop.Receive(); err != nil || string(got) != string(large) {
					t.Errorf("got %d bytes, %v", len(got), err)
				}
			}
		})
	}
}

// A hop that is stuck in a write reads nothing, so the way back must not need the budget.
func TestLargeEchoesCannotDeadlock(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.limits.MaxBufferMemory = resource.MinBudget
	g.apply()
	large := testkit.DataMessage(maxMessage)
	var all sync.WaitGroup
	for i := range 3 {
		link := g.peer(fmt.Sprint("exec-", i)).Connect(t)
		const count = 8
		all.Go(func() {
			for range count {
				_ = link.Send(large) // The echo checks it.
			}
		})
		all.Go(func() {
			defer link.Close()
			for range count {
				if got, err := link.Receive(); err != nil || string(got) != string(large) {
					t.Errorf("got %d bytes, %v", len(got), err)
					return
				}
			}
		})
	}
	all.Wait()
	testkit.Eventually(t, "the memory to be given back", func() bool { used, _ := g.server.Memory().Usage(); return used == 0 })
}
