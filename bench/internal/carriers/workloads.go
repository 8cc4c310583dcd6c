package carriers

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
)

// After its ClientHello a client sends one of these, gets it back, and goes on with opaque bytes.
const (
	modeSink = 's'
	modeEcho = 'e'
)

const (
	blockSize    = 128 << 10
	messageSize  = 256
	jobSize      = 20 << 20
	recordHeader = 5
)

type backend struct {
	listener net.Listener
	serving  sync.WaitGroup
	// sunk counts the bytes of the newest upload.
	sunk atomic.Pointer[atomic.Int64]
}

func startBackend() (*backend, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	b := &backend{listener: listener}
	b.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			b.serving.Go(func() { b.serve(conn) })
		}
	})
	return b, nil
}

// close must come after the gateway's end, which ends the connections.
func (b *backend) close() {
	b.listener.Close()
	b.serving.Wait()
}

func (b *backend) serve(conn net.Conn) {
	defer conn.Close()
	block := make([]byte, blockSize)
	if _, err := readRecord(conn); err != nil {
		return
	}
	n, err := io.ReadFull(conn, block[:1])
	mode, sunk := block[0], new(atomic.Int64)
	b.sunk.Store(sunk)
	for first := true; err == nil; first = false {
		if first || mode == modeEcho {
			_, _ = conn.Write(block[:n]) // The next read fails too.
		}
		n, err = conn.Read(block)
		sunk.Add(int64(n))
	}
}

func readRecord(r io.Reader) ([]byte, error) {
	record := make([]byte, recordHeader)
	if _, err := io.ReadFull(r, record); err != nil {
		return nil, err
	}
	record = append(record, make([]byte, binary.BigEndian.Uint16(record[3:]))...)
	_, err := io.ReadFull(r, record[recordHeader:])
	return record, err
}

// open returns a connection that the backend has answered. It ends after duration, or with ctx.
func (e entrance) open(ctx context.Context, mode byte, duration time.Duration) (conn net.Conn, closeConn func(), err error) {
	hello := clienthello.For(&tls.Config{ServerName: backendHost})
	if conn, err = (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", net.JoinHostPort(e.host, e.port)); err != nil {
		return nil, nil, err
	}
	// A reset keeps what is still queued out of the next measurement.
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.SetDeadline(time.Now().Add(patience))
	answer := make([]byte, 1)
	if _, err = conn.Write(append(hello, mode)); err == nil {
		_, err = conn.Read(answer)
	}
	if err != nil || answer[0] != mode {
		conn.Close()
		return nil, nil, errors.Join(errors.New("the backend did not answer"), err)
	}
	_ = conn.SetDeadline(time.Now().Add(duration))
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	return conn, func() { stop(); conn.Close() }, nil
}

func (e entrance) cpu() (total time.Duration, err error) {
	for _, carrier := range e.carriers {
		usage, err := rig.ReadUsage(carrier.PID())
		if err != nil {
			return 0, err
		}
		total += usage.CPU
	}
	return total, nil
}

// upload yields the Mbit/s that reach the backend, and the CPU seconds per GB.
func upload(duration time.Duration) measurement {
	return func(ctx context.Context, s *Stage, via entrance) ([]float64, error) {
		conn, closeConn, err := via.open(ctx, modeSink, duration)
		if err != nil {
			return nil, err
		}
		defer closeConn()
		started := time.Now()
		before, beforeErr := via.cpu()
		for block := make([]byte, blockSize); err == nil; {
			_, err = conn.Write(block)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, err
		}
		bytes, elapsed := float64(s.backend.sunk.Load().Load()), time.Since(started)
		after, afterErr := via.cpu()
		return []float64{bytes * 8 / 1e6 / elapsed.Seconds(), (after - before).Seconds() / (bytes / 1e9)}, errors.Join(beforeErr, afterErr)
	}
}

// roundTrips yields the mean in milliseconds, which unlike the median shows what a loss costs.
func roundTrips(duration time.Duration) measurement {
	return func(ctx context.Context, _ *Stage, via entrance) ([]float64, error) {
		conn, closeConn, err := via.open(ctx, modeEcho, patience)
		if err != nil {
			return nil, err
		}
		defer closeConn()
		message, started, trips := make([]byte, messageSize), time.Now(), 0
		for ; time.Since(started) < duration; trips++ {
			if _, err := conn.Write(message); err != nil {
				return nil, err
			}
			if _, err := io.ReadFull(conn, message); err != nil {
				return nil, err
			}
		}
		return []float64{time.Since(started).Seconds() * 1e3 / float64(trips)}, nil
	}
}

// job yields the seconds from submitting the input to having checked the output.
func job(_ context.Context, s *Stage, via entrance) ([]float64, error) {
	node, err := s.mesh.StartNode(mesh.NodeOptions{ID: fmt.Sprint("exec-", len(s.mesh.Nodes)), Peer: "wss://localhost:" + via.port})
	if err != nil {
		return nil, err
	}
	defer node.Stop()
	if err := s.mesh.WaitPing(node.ID); err != nil {
		return nil, err
	}
	started := time.Now()
	err = s.mesh.RunJob(node, jobSize)
	return []float64{time.Since(started).Seconds()}, err
}
