package pump

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// racingPeer sends a byte, and reads as finished once a write to it is under
// way. That write returns its failure only when it is hurried.
type racingPeer struct {
	net.Conn
	failure          error
	greeted          bool
	writing, hurried chan struct{}
	begin, hurry     sync.Once
}

func (c *racingPeer) Read([]byte) (int, error) {
	if !c.greeted {
		c.greeted = true
		return 1, nil
	}
	<-c.writing
	return 0, io.EOF
}

func (c *racingPeer) Write(data []byte) (n int, err error) {
	n = len(data)
	c.begin.Do(func() {
		close(c.writing)
		<-c.hurried
		n, err = 0, c.failure
	})
	return n, err
}

func (c *racingPeer) SetWriteDeadline(time.Time) error {
	select {
	case <-c.writing:
		return c.Close()
	default:
		return nil
	}
}

func (c *racingPeer) Close() error {
	c.hurry.Do(func() { close(c.hurried) })
	return nil
}

func TestAnEOFDuringAWriteIsAFINOnlyIfTheWriteSawNoReset(t *testing.T) {
	for failure, wantFIN := range map[error]bool{syscall.ECONNRESET: false, os.ErrDeadlineExceeded: true} {
		engine := NewPortable(resource.NewBudget(0))
		r := newRig(t, func(*resource.Budget) (Engine, error) { return engine, nil })
		unused, _ := net.Pipe()
		engine.Serve(&racingPeer{Conn: unused, failure: failure, writing: make(chan struct{}), hurried: make(chan struct{})}, r.Accepted)
		backend := must.Get(r.backend.AcceptTCP())
		defer backend.Close()
		_ = backend.SetDeadline(time.Now().Add(patience))
		must.Get(backend.Read(make([]byte, 1)))
		must.Get(backend.Write([]byte{0}))
		if _, err := backend.Read(make([]byte, 1)); errors.Is(err, io.EOF) != wantFIN || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the write gave %q, and the backend read %v", failure, err)
		}
	}
}

func TestAResetIsNamedEvenIfAWriteFirstGetsEPIPE(t *testing.T) {
	p := &portablePair{lifecycle: lifecycle{owner: &joinOwner{hungUp: func() {}}}, engine: NewPortable(resource.NewBudget(0))}
	p.noteBroken(Peer, syscall.EPIPE, clock())
	p.sourceEnded(Peer, syscall.ECONNRESET)
	if p.ending != PeerReset {
		t.Errorf("the ending is %d", p.ending)
	}
}
