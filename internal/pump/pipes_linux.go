package pump

import (
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pipeSize is the most that Linux gives an unprivileged user by default. It
	// is counted in pages, and each holds one fragment of a packet however small.
	pipeSize = 1 << 20
	// pipeRest is how long unused pipes are kept, and how long a loop copies
	// after the kernel has refused it a pipe.
	pipeRest = time.Second
)

// pipe carries a flow's bytes between two splices.
type pipe struct {
	readFD, writeFD int
	held            int
}

// pipePool lends empty pipes to one loop's flows while their bytes are in flight.
type pipePool struct {
	budget *atomic.Int32
	idle   []*pipe
	// unused counts the pipes at the bottom of idle that nobody has needed since the last trim.
	unused  int
	trimAt  instant
	retryAt instant
}

// borrow returns nil if the flow must copy instead.
func (pool *pipePool) borrow(now instant) *pipe {
	if last := len(pool.idle) - 1; last >= 0 {
		p := pool.idle[last]
		pool.idle, pool.unused = pool.idle[:last], min(pool.unused, last)
		return p
	}
	if now < pool.retryAt {
		return nil
	}
	var fds [2]int
	if pool.budget.Add(-1) < 0 || unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		pool.budget.Add(1)
		return nil
	}
	p := &pipe{readFD: fds[0], writeFD: fds[1]}
	// Past its user's quota a pipe stays small, and is slower than copying.
	if _, err := unix.FcntlInt(uintptr(p.writeFD), unix.F_SETPIPE_SZ, pipeSize); err != nil {
		pool.destroy(p)
		pool.retryAt = now + pipeRest
		return nil
	}
	return p
}

// giveBack never keeps a pipe with bytes in it: they would reach another connection.
func (pool *pipePool) giveBack(p *pipe, now instant) {
	if p.held > 0 {
		pool.destroy(p)
		return
	}
	pool.idle = append(pool.idle, p)
	if pool.trimAt == 0 {
		pool.trimAt, pool.unused = now+pipeRest, len(pool.idle)
	}
}

// trim lets go of a burst's pipes even while some flow goes on using one.
func (pool *pipePool) trim(now instant) {
	if pool.trimAt == 0 || now < pool.trimAt {
		return
	}
	pool.closeOldest(pool.unused)
	pool.unused, pool.trimAt = len(pool.idle), 0
	if pool.unused > 0 {
		pool.trimAt = now + pipeRest
	}
}

func (pool *pipePool) closeOldest(n int) {
	for _, p := range pool.idle[:n] {
		pool.destroy(p)
	}
	pool.idle = slices.Delete(pool.idle, 0, n)
}

func (pool *pipePool) destroy(p *pipe) {
	closeFD(p.readFD)
	closeFD(p.writeFD)
	pool.budget.Add(1)
}
