package handover

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// fakePart notes what it was given, and how the hand-over ended.
type fakePart struct {
	data     []byte
	conns    []syscall.Conn
	files    int
	refusal  error
	outcomes []bool
}

func (p *fakePart) named(name string) Part {
	done := func(outcome bool) { p.outcomes = append(p.outcomes, outcome) }
	return Part{
		Name: name,
		Save: func() ([]byte, []syscall.Conn, func(bool), error) { return p.data, p.conns, done, nil },
		Load: func(data []byte, files []*os.File) (func(bool), error) {
			if p.refusal != nil {
				return nil, p.refusal
			}
			p.data, p.files = data, len(files)
			for _, file := range files {
				file.Close()
			}
			return done, nil
		},
	}
}

func none() int { return 0 }

// handOver runs both ends of an upgrade in this process.
func handOver(t *testing.T, from, to State) (oldErr, newErr error) {
	pair := must.Get(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	s := &Successor{
		plan:    Plan{State: from, ReadyTimeout: time.Minute, FreezeTimeout: time.Minute},
		offer:   message{Step: stepOffer, Protocol: protocolVersion, Parts: from.names()},
		channel: must.Get(openChannel(pair[0])),
		exited:  make(chan struct{}),
	}
	defer s.Close()
	close(s.exited) // There is no process to kill.
	ended := make(chan error)
	go func() {
		p := must.Get(readOffer(must.Get(openChannel(pair[1]))))
		defer p.channel.Close()
		_, err := p.takeOver("1.2.3", to, func() {})
		if err != nil {
			p.Refuse(err)
		}
		ended <- err
	}()
	oldErr = s.handOver(t.Context())
	return oldErr, <-ended
}

func TestOnlyPartsThatBothProcessesKnowMove(t *testing.T) {
	sent := &fakePart{data: bytes.Repeat([]byte("state"), 1<<20), conns: slices.Repeat([]syscall.Conn{os.Stdin}, 2*maxSockets+1)}
	got, older, newer := &fakePart{}, &fakePart{}, &fakePart{}
	oldErr, newErr := handOver(t,
		State{Parts: []Part{older.named("older"), sent.named("both")}, Connections: &fakeProxy{}},
		State{Parts: []Part{got.named("both"), newer.named("newer")}, Connections: &fakeProxy{}})
	must.Succeed(t, errors.Join(oldErr, newErr))
	if !bytes.Equal(got.data, sent.data) || got.files != len(sent.conns) {
		t.Errorf("got %d bytes and %d descriptors", len(got.data), got.files)
	}
	if outcomes := fmt.Sprint(sent.outcomes, got.outcomes, older.outcomes, newer.outcomes); outcomes != "[true] [true] [] []" {
		t.Errorf("the parts were told %s", outcomes)
	}
}

func TestAPartThatIsRefusedCallsTheUpgradeOff(t *testing.T) {
	first, second, loaded, refusing := &fakePart{}, &fakePart{}, &fakePart{}, &fakePart{refusal: errors.New("too new")}
	oldErr, newErr := handOver(t,
		State{Parts: []Part{first.named("a"), second.named("b")}, Count: none},
		State{Parts: []Part{loaded.named("a"), refusing.named("b")}})
	if newErr == nil || fmt.Sprint(oldErr) != "the new process refused: the state of b: too new" {
		t.Errorf("the old process got %v, and the new one %v", oldErr, newErr)
	}
	if outcomes := fmt.Sprint(first.outcomes, second.outcomes, loaded.outcomes); outcomes != "[false] [false] [false]" {
		t.Errorf("the parts were told %s", outcomes)
	}
}

// restartWith loads a spool that has a descriptor attached at one offset.
func restartWith(t *testing.T, data []byte, offset int, state State) (peer net.Conn, err error) {
	pair := must.Get(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	peer = must.Get(openChannel(pair[0]))
	t.Cleanup(func() { peer.Close() })
	spool, packed := must.Get(newSpool()), -1
	must.Get(spool.Write(data[:offset]))
	must.Succeed(t, spool.WriteSockets(data[offset:], pair[1:]))
	must.Succeed(t, spool.Pack(func(fd int) (err error) {
		packed, err = syscall.Dup(fd)
		return err
	}))
	spool.Close()
	syscall.Close(pair[1])

	var logged strings.Builder
	in := &Inheritance{log: slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelError}))}
	listening, err := in.unpack(packed)
	for _, socket := range listening {
		syscall.Close(socket.FD)
	}
	if err != nil {
		return peer, err
	}
	starts := 0
	must.Succeed(t, in.TakeOver("1.2.3", state, func() { starts++ }))
	if logged.Len() > 0 {
		err = errors.New(logged.String())
	}
	if starts != 1 {
		t.Errorf("started %d times after %v", starts, err)
	}
	return peer, err
}

// What a restart stores, up to its first batch of descriptors. Later releases must read it.
var storedPart = frame(`{"step":"offer","protocol":1,"parts":["part"]}`) + frame(`{"step":"part","name":"part","size":4,"descriptors":1}`) + "blob"

func TestAStoredPartIsLoadedOrPassedOver(t *testing.T) {
	part := &fakePart{}
	for _, state := range []State{{Parts: []Part{part.named("part")}, Count: none}, {Count: none}} {
		if _, err := restartWith(t, []byte(storedPart+"batch:"), len(storedPart), state); err != nil {
			t.Error(err)
		}
	}
	if string(part.data) != "blob" || part.files != 1 || !slices.Equal(part.outcomes, []bool{true}) {
		t.Errorf("got %+v", part)
	}
}

// These are for the test that needs the proxy, which imports this package.
var (
	Encoded, Frame, StoredPart, RestartWith = encoded, frame, storedPart, restartWith
)

func FakePart(name string) Part { return new(fakePart).named(name) }
