package tunnelrows

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// The mirror's two addresses, from the range set aside for benchmarks.
const (
	ownAddress    = "198.18.0.1"
	mirrorAddress = "198.18.0.2"
)

const (
	mirrorMTU = 1500
	// maxQueueing is the bottleneck's buffer: a packet that would wait longer is dropped.
	maxQueueing = 50 * time.Millisecond
	// maxInFlight is above what the delay and the buffer can hold.
	maxInFlight = 1 << 14
)

var errNoTUN = errors.New("no TUN device can be made")

// impairment is what a path does to each packet, whether TCP or UDP.
type impairment struct {
	// delay is for one way.
	delay time.Duration
	// bitsPerSecond is shared by the two directions.
	bitsPerSecond float64
	loss          float64
}

// mirror is a distant host that is really this one. It sends each IP packet
// back with its addresses swapped, which leaves the checksums right.
type mirror struct {
	device  io.ReadWriteCloser
	running sync.WaitGroup
}

type delayedPacket struct {
	data []byte
	due  time.Time
}

func openMirror(path impairment) (*mirror, error) {
	device, err := openTUN()
	if err != nil {
		return nil, err
	}
	m, inFlight := &mirror{device: device}, make(chan delayedPacket, maxInFlight)
	m.running.Go(func() { m.take(&bottleneck{impairment: path}, inFlight) })
	m.running.Go(func() {
		for packet := range inFlight {
			time.Sleep(time.Until(packet.due))
			_, _ = device.Write(packet.data) // It fails only once the device is closed.
		}
	})
	return m, nil
}

func (m *mirror) take(link *bottleneck, inFlight chan<- delayedPacket) {
	defer close(inFlight)
	for buffer := make([]byte, mirrorMTU); ; {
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

func (m *mirror) close() {
	m.device.Close()
	m.running.Wait()
}

type bottleneck struct {
	impairment
	busyUntil time.Time
}

// admit returns when a packet that is sent now arrives, if it does.
func (b *bottleneck) admit(now time.Time, size int) (due time.Time, passes bool) {
	queueing := max(b.busyUntil.Sub(now), 0)
	if queueing > maxQueueing || rand.Float64() < b.loss {
		return time.Time{}, false
	}
	b.busyUntil = now.Add(queueing + time.Duration(float64(size*8)/b.bitsPerSecond*float64(time.Second)))
	return b.busyUntil.Add(b.delay), true
}
