package recording

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"
)

const tlsHeaderSize = 5

// tap passes connections on to the hop, and notes each TLS record.
type tap struct {
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	began    time.Time
	messages Recording
}

func startTap(hop string) (*tap, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	t := &tap{listener: listener}
	t.running.Go(func() {
		for link := 0; ; link++ {
			node, err := listener.Accept()
			if err != nil {
				return
			}
			backend, err := net.Dial("tcp", hop)
			if err != nil {
				node.Close()
				continue
			}
			t.running.Go(func() { t.pass(backend, node, Message{Link: link, ToHop: true}) })
			t.running.Go(func() { t.pass(node, backend, Message{Link: link}) })
		}
	})
	return t, nil
}

func (t *tap) pass(to, from net.Conn, m Message) {
	defer to.Close()
	records := bufio.NewReaderSize(io.TeeReader(from, to), 1<<16)
	for {
		header, err := records.Peek(tlsHeaderSize)
		if err != nil {
			return
		}
		if m.Size, err = records.Discard(tlsHeaderSize + int(binary.BigEndian.Uint16(header[3:]))); err != nil {
			return
		}
		t.mu.Lock()
		if len(t.messages) == 0 {
			t.began = time.Now()
		}
		m.At = time.Since(t.began)
		t.messages = append(t.messages, m)
		t.mu.Unlock()
	}
}

// take returns the messages since its last call, timed from the first.
func (t *tap) take() Recording {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken := t.messages
	t.messages = nil
	return taken
}

// close must come after the nodes' end, which ends the connections.
func (t *tap) close() {
	t.listener.Close()
	t.running.Wait()
}
