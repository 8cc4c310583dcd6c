// Package mirror is a distant path, with delay, a bottleneck and loss, inside
// one network namespace. It needs Linux.
package mirror

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// opened counts the mirrors, to give each its own addresses from the range set aside for benchmarks.
var opened atomic.Uint32

const (
	// maxQueueing is the bottleneck's buffer: a packet that would wait longer is dropped.
	maxQueueing = 50 * time.Millisecond
	// maxInFlight is above what the delay and the buffer can hold.
	maxInFlight = 1 << 14
)

// ErrNoTUN means that this machine or user cannot have a mirror.
var ErrNoTUN = errors.New("no TUN device can be made")

// Path is what happens to each packet, whether TCP or UDP.
type Path struct {
	// Delay is for one way.
	Delay time.Duration
	// BitsPerSecond is shared by the two directions.
	BitsPerSecond float64
	Loss          float64
	MTU           int
}

// Mirror is a distant host that is really this one. It sends each IP packet
// back with its addresses swapped, which leaves the checksums right.
type Mirror struct {
	// What dials Far crosses the path, and reaches a listener on Own.
	Own, Far netip.Addr

	device  io.ReadWriteCloser
	running sync.WaitGroup
}

type delayedPacket struct {
	data []byte
	due  time.Time
}

// Open makes a path.
func Open(path Path) (*Mirror, error) {
	n := opened.Add(1)
	own := netip.AddrFrom4([4]byte{198, 18, byte(n >> 6), byte(n<<2) + 1})
	device, err := openTUN(own, own.Next(), path.MTU)
	if err != nil {
		return nil, err
	}
	m, inFlight := &Mirror{Own: own, Far: own.Next(), device: device}, make(chan delayedPacket, maxInFlight)
	m.running.Go(func() { m.take(&bottleneck{Path: path}, inFlight) })
	m.running.Go(func() {
		for packet := range inFlight {
			time.Sleep(time.Until(packet.due))
			_, _ = device.Write(packet.data) // It fails only once the device is closed.
		}
	})
	return m, nil
}

func (m *Mirror) take(link *bottleneck, inFlight chan<- delayedPacket) {
	defer close(inFlight)
	for buffer := make([]byte, link.MTU); ; {
		n, err := m.device.Read(buffer)
		if err != nil {
			return
		}
		if isIPv4 := n >= 20 && buffer[0]>>4 == 4; !isIPv4 {
			continue
		}
		if due, passes := link.admit(time.Now(), n); passes {
			inFlight <- delayedPacket{slices.Concat(buffer[:12], buffer[16:20], buffer[12:16], buffer[20:n]), due}
		}
	}
}

// Close removes the path.
func (m *Mirror) Close() {
	m.device.Close()
	m.running.Wait()
}

type bottleneck struct {
	Path
	busyUntil time.Time
}

// admit returns when a packet that is sent now arrives, if it does.
func (b *bottleneck) admit(now time.Time, size int) (due time.Time, passes bool) {
	queueing := max(b.busyUntil.Sub(now), 0)
	if queueing > maxQueueing || rand.Float64() < b.Loss {
		return time.Time{}, false
	}
	b.busyUntil = now.Add(queueing + time.Duration(float64(size*8)/b.BitsPerSecond*float64(time.Second)))
	return b.busyUntil.Add(b.Delay), true
}
