// Package slowpath stands for a long, narrow network with a load balancer at its end.
package slowpath

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Options describes a path. Down is toward whoever dials it.
type Options struct {
	// Down and Up are bytes a second. Zero is no limit.
	Down, Up  int
	RoundTrip time.Duration
}

// Path passes each connection on to its target.
type Path struct {
	Address string
	// BytesDown and BytesUp count what has been delivered.
	BytesDown, BytesUp atomic.Uint64

	target atomic.Pointer[string]
}

// Start listens on loopback until the test ends.
func Start(t testing.TB, target string, options Options) *Path {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &Path{Address: listener.Addr().String()}
	p.SetTarget(target)
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", *p.target.Load())
			if err != nil {
				near.Close()
				continue
			}
			go carry(near, far, options.Down, options.RoundTrip/2, &p.BytesDown)
			go carry(far, near, options.Up, options.RoundTrip/2, &p.BytesUp)
		}
	}()
	return p
}

// SetTarget says where new connections go.
func (p *Path) SetTarget(address string) { p.target.Store(&address) }

type packet struct {
	data []byte
	due  time.Time
}

func carry(to io.WriteCloser, from io.Reader, bytesPerSecond int, delay time.Duration, delivered *atomic.Uint64) {
	packets := make(chan packet, 64)
	go schedule(packets, from, bytesPerSecond, delay)
	defer to.Close()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		n, _ := to.Write(p.data) // The other direction's read sees a failure too.
		delivered.Add(uint64(n))
	}
}

func schedule(packets chan<- packet, from io.Reader, bytesPerSecond int, delay time.Duration) {
	defer close(packets)
	var free time.Time
	for {
		data := make([]byte, 1400)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		if now := time.Now(); free.Before(now) {
			free = now
		}
		if bytesPerSecond > 0 {
			free = free.Add(time.Duration(n) * time.Second / time.Duration(bytesPerSecond))
		}
		packets <- packet{data[:n], free.Add(delay)}
	}
}
