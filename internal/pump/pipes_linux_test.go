package pump

import (
	"sync/atomic"
	"testing"
)

func TestABurstsPipesGoWhileOneStaysInUse(t *testing.T) {
	var left atomic.Int32
	left.Store(4)
	pool, now := pipePool{budget: &left}, clock()
	var burst []*pipe
	for range 4 {
		burst = append(burst, pool.borrow(now))
	}
	for _, p := range burst {
		if p == nil {
			t.Skip("the kernel gives this user no more large pipes")
		}
		pool.giveBack(p, now)
	}
	for end := now + 3*pipeRest; now < end; now += pipeRest / 10 {
		pool.giveBack(pool.borrow(now), now)
		pool.trim(now)
	}
	if len(pool.idle) != 1 || left.Load() != 3 {
		t.Errorf("%d pipes are kept, and %d may be made", len(pool.idle), left.Load())
	}
	pool.trim(now + pipeRest)
	if pool.trim(now + 2*pipeRest); left.Load() != 4 || pool.trimAt != 0 {
		t.Errorf("at rest, %d may be made and a trim is due at %v", left.Load(), pool.trimAt)
	}
}
