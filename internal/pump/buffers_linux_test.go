package pump

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// holds returns the memory that a pair's bytes take, in the kernel and in the engine.
func (j *joiner) holds() (total int) {
	done := make(chan struct{})
	add := func(fd uintptr) {
		info := socketMemory(int(fd))
		total += int(info[unix.SK_MEMINFO_RMEM_ALLOC] + info[unix.SK_MEMINFO_WMEM_QUEUED])
	}
	j.pair.Do(func() {
		defer close(done)
		for side := range sides {
			total += j.pair.Sample(side).Held
			if p, ok := j.pair.(*pair); ok {
				add(uintptr(p.legs[side].fd))
			} else {
				j.pair.(*portablePair).conns[side].(*tcpConn).control(add)
			}
		}
	})
	<-done
	return total
}

func TestStalledStreamsKeepToTheBudgetAndLoseNothing(t *testing.T) {
	const links, limit, own = 30, 16 << 20, 512 << 10
	for name, newEngine := range map[string]newEngine{"tuned": tunedEngine(2, 64), "portable": portableEngine} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, newEngine)
			r.memory.SetLimit(limit)
			var ends [links][2]*net.TCPConn
			var owners [links]*joiner
			var stalling sync.WaitGroup
			for i := range links {
				ends[i], owners[i] = r.connect(), r.latest.Load()
				for _, from := range [][]Side{{Peer}, {Backend}, {Peer, Backend}}[i%3] {
					_ = ends[i][from.other()].SetReadBuffer(128 << 10)
					_ = ends[i][from].SetWriteBuffer(128 << 10)
					stalling.Go(func() { // It is fast first, so that the kernel grows its buffers.
						go func() { _, _ = io.CopyN(io.Discard, ends[i][from.other()], 4<<20) }()
						must.Get(ends[i][from].Write(noise[:4<<20]))
						stall(ends[i][from])
					})
				}
			}
			stalling.Wait()
			total := 0
			for _, owner := range owners {
				total += owner.holds()
			}
			used, _ := r.memory.Usage()
			t.Logf("%d links hold %d KiB, of which %d KiB is leased", links, total>>10, used>>10)
			if used == 0 || total > limit+links*own {
				t.Errorf("the links hold %d bytes, and the budget counts %d", total, used)
			}

			late := r.connect()
			go func() { _, _ = late[Peer].Write(noise[:1<<20]); late[Peer].Close() }()
			if got, err := io.ReadAll(late[Backend]); !bytes.Equal(got, noise[:1<<20]) {
				t.Errorf("beside them, a new link carried %d bytes (%v)", len(got), err)
			}
			late[Backend].Close()
			for i := range links {
				ends[i][Peer].Close()
				ends[i][Backend].Close()
			}
			must.Succeed(t, waitFor("the leases to come back", func() bool { used, _ := r.memory.Usage(); return used == 0 }))
		})
	}
}

func TestLeasesGoBackAtRestAndAreTakenAgain(t *testing.T) {
	if !kernel().canUnpin {
		t.Skip("this kernel cannot give a buffer back to its own tuning")
	}
	near, _ := connected(t)
	newSocketConn(near).control(func(descriptor uintptr) {
		fd, now := int(descriptor), time.Hour
		u := newUpkeep(fd, newRig(t, portableEngine).memory)
		size := func() int { return option(fd, unix.SOL_SOCKET, unix.SO_RCVBUF) }
		busy := func() {
			u.near = false // Only a distant socket keeps a large buffer.
			u.receive.noteTraffic(moveSize, now)
			u.reviewReceive(fd, now)
			u.send.noteTraffic(moveSize, now)
			u.reviewSend(fd, 0, moveSize, now)
		}
		u.growReceive(fd, 2<<20)
		grown := size()
		if busy(); grown < 1<<20 || u.receive.Size() != int64(grown-ownReceive) || u.allowance() != moveSize {
			t.Errorf("a busy buffer of %d has a lease of %d, and moves of %d", grown, u.receive.Size(), u.allowance())
		}
		now += restTime
		crowd := u.memory.Lease()
		crowd.Force(200 << 20)
		if u.inspect(fd, 0, false, time.Hour, now); u.leased() || size() > ownReceive {
			t.Errorf("at rest, it is %d with a lease of %d", size(), u.receive.Size()+u.send.Size())
		}
		crowd.Release()
		if busy(); size() < grown/2 || option(fd, unix.SOL_SOCKET, unix.SO_BUF_LOCK) != 0 {
			t.Errorf("busy again, it is %d, where it was %d", size(), grown)
		}
		u.growReceive(fd, 2<<20)
		u.near = true
		u.reviewReceive(fd, now)
		if size() > nearReceive {
			t.Errorf("a near socket keeps a buffer of %d", size())
		}
	})
}

func TestOnlyASideThatStopsAnsweringIsDead(t *testing.T) {
	const unresponsive = 45 * time.Second
	for name, test := range map[string]struct {
		info func(millis uint32) unix.TCPInfo
		dead bool
	}{
		"answers rare probes": {func(ms uint32) unix.TCPInfo { return unix.TCPInfo{Last_ack_recv: ms % 120_000} }, false},
		"lost one probe":      {func(ms uint32) unix.TCPInfo { return unix.TCPInfo{Probes: 1, Last_ack_recv: ms} }, false},
		"answers, but drops": {func(ms uint32) unix.TCPInfo {
			return unix.TCPInfo{Unacked: 1, Last_data_sent: ms + 1, Last_ack_recv: ms}
		}, false},
		"is slow":              {func(uint32) unix.TCPInfo { return unix.TCPInfo{Unacked: 9, Last_ack_recv: 900} }, false},
		"answers no probe":     {func(ms uint32) unix.TCPInfo { return unix.TCPInfo{Probes: 3, Last_ack_recv: ms} }, true},
		"acknowledges nothing": {func(ms uint32) unix.TCPInfo { return unix.TCPInfo{Unacked: 9, Last_ack_recv: ms} }, true},
	} {
		var l upkeep
		for age := time.Second; age < 10*time.Minute; age += time.Second {
			info := test.info(uint32(age.Milliseconds()))
			if dead := l.isDead(&info, unresponsive, time.Hour+age); dead != (test.dead && age >= unresponsive) {
				t.Fatalf("a side that %s: after %s, dead is %t", name, age, dead)
			}
		}
	}
}

// Dropped packets would make the sender back off, and the link would stay silent after a stall.
func TestAReceiveBufferThatShrinksHonoursItsWindow(t *testing.T) {
	t.Parallel()
	t.Run("with room", func(t *testing.T) { testShrinking(t, false) })
	t.Run("without", func(t *testing.T) { testShrinking(t, true) })
}

func testShrinking(t *testing.T, tight bool) {
	near, far := connected(t)
	stream := newSocketConn(near)
	var u *upkeep
	stream.control(func(fd uintptr) {
		if kernel().canUnpin {
			u = newUpkeep(int(fd), resource.NewBudget(256<<20))
			u.growReceive(int(fd), 4<<20)
		}
	})
	if u == nil {
		t.Skip("this kernel cannot give a buffer back to its own tuning")
	}
	go func() { _, _ = far.Write(noise) }()
	must.Get(io.ReadFull(near, make([]byte, len(noise))))
	inspect := func() (info [unix.SK_MEMINFO_VARS]int32) {
		stream.control(func(fd uintptr) { u.reviewReceive(int(fd), time.Hour); info = socketMemory(int(fd)) })
		return info
	}
	backedOff := func() (yes bool) {
		newSocketConn(far).control(func(fd uintptr) { yes = tcpInfo(int(fd)).Retransmits > 0 })
		return yes
	}
	if inspect(); u.leased() {
		t.Errorf("an idle link holds %d bytes", u.receive.Size())
	}
	if tight {
		new(u.memory.Lease()).Force(256 << 20)
		inspect()
	}
	taken := stall(far)
	time.Sleep(300 * time.Millisecond) // Past the sender's first timeout.
	if stalled := inspect(); backedOff() || u.receive.Size()+ownReceive < int64(taken) {
		t.Errorf("with %d bytes queued, the lease is %d and the socket has %v", taken, u.receive.Size(), stalled)
	}
	if size := inspect()[unix.SK_MEMINFO_RCVBUF]; tight && size > ownReceive {
		t.Errorf("the buffer is still %d", size)
	}
	must.Get(io.ReadFull(near, make([]byte, taken)))
}

// A sender whose segment does not fit waits for a timer that each packet toward
// it starts again, so it would send nothing while the other direction is in use.
func TestAShrunkenBufferOffersAWholeSegmentAndGrowsInTheNextProcess(t *testing.T) {
	t.Parallel()
	near, far := connected(t)
	go func() { _, _ = far.Write(noise) }()
	must.Get(io.ReadFull(near, make([]byte, len(noise))))
	stream, full := newSocketConn(near), resource.NewBudget(resource.MinBudget)
	new(full.Lease()).Force(resource.MinBudget)
	stream.control(func(fd uintptr) { newUpkeep(int(fd), full).reviewReceive(int(fd), time.Hour) })
	for _, size := range []int{600, 1265, 4 << 10} {
		for range 512 {
			must.Get(far.Write(noise[:size]))
			must.Get(io.ReadFull(near, make([]byte, size)))
		}
		newSocketConn(far).control(func(fd uintptr) {
			if info := tcpInfo(int(fd)); info.Snd_wnd > 0 && info.Snd_wnd < info.Snd_mss {
				t.Errorf("after records of %d, the window is %d, and a segment %d", size, info.Snd_wnd, info.Snd_mss)
			}
		})
	}
	stream.control(func(fd uintptr) {
		u := newUpkeep(int(fd), resource.NewBudget(1<<30))
		u.receive.noteTraffic(moveSize, time.Hour)
		u.reviewReceive(int(fd), time.Hour)
		if size, record := option(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF), int(tcpInfo(int(fd)).Rcv_space); size < min(record, 1<<20) {
			t.Errorf("the buffer is %d, and the flow's record %d", size, record)
		}
	})
}
