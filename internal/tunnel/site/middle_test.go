package site

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// middle is a TCP proxy between a site and a gateway, whose flows tests can spoil.
type middle struct {
	address string
	// pause follows each write of at most chunk bytes.
	chunk, pause atomic.Int64

	mu    sync.Mutex
	flows []*flow
}

type flow struct {
	conns [2]*net.TCPConn
	// silent flows pass nothing on, not even their end.
	silent atomic.Bool
}

// newMiddle calls greet, which returns where to connect, with each new client.
func newMiddle(t *testing.T, greet func(net.Conn) string) *middle {
	return newMiddleOn(t, "127.0.0.1:0", greet)
}

func newMiddleOn(t *testing.T, address string, greet func(net.Conn) string) *middle {
	listener, err := net.Listen("tcp", address)
	must.Succeed(t, err)
	m := &middle{address: listener.Addr().String()}
	m.chunk.Store(32 << 10)
	var accepting, copying sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", greet(client))
			if err != nil {
				client.Close()
				continue
			}
			f := &flow{conns: [2]*net.TCPConn{client.(*net.TCPConn), server.(*net.TCPConn)}}
			m.mu.Lock()
			m.flows = append(m.flows, f)
			m.mu.Unlock()
			for from := range f.conns {
				copying.Go(func() { m.copy(f, from) })
			}
		}
	})
	t.Cleanup(func() {
		listener.Close()
		accepting.Wait()
		m.reset()
		copying.Wait()
	})
	return m
}

func (r *rig) newMiddle() *middle {
	address := r.listenTCPOn("127.0.0.1:0")
	return newMiddle(r.t, func(net.Conn) string { return address })
}

func (m *middle) copy(f *flow, from int) {
	for buffer := make([]byte, 32<<10); ; time.Sleep(time.Duration(m.pause.Load())) {
		n, err := f.conns[from].Read(buffer[:m.chunk.Load()])
		if f.silent.Load() {
			return
		}
		if _, writeErr := f.conns[1-from].Write(buffer[:n]); err != nil || writeErr != nil {
			f.conns[1-from].Close()
			return
		}
	}
}

func (m *middle) each(do func(*flow)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.flows {
		do(f)
	}
}

// reset cuts every flow, and loses what is in it.
func (m *middle) reset() {
	m.each(func(f *flow) {
		for _, conn := range f.conns {
			_ = conn.SetLinger(0) // It may be closed already.
			conn.Close()
		}
	})
}

// forget does to every flow what a NAT does.
func (m *middle) forget() { m.each(func(f *flow) { f.silent.Store(true) }) }

// resetSiteOnly leaves the gateway with flows that look open.
func (m *middle) resetSiteOnly() {
	m.each(func(f *flow) {
		f.silent.Store(true)
		f.conns[0].Close()
	})
}
