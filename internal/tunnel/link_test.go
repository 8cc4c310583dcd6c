package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const resumeWait = time.Minute

func newGroup(memory *resource.Budget) *Group {
	return &Group{Memory: memory, Wait: func() time.Duration { return resumeWait }, Log: slog.New(slog.DiscardHandler)}
}

// pipe is a stream that takes a millisecond over each write.
type pipe struct {
	net.Conn
	beforeRead func()
}

func (pipe) RoundTrip() time.Duration { return 50 * time.Millisecond }

func (p pipe) Read(b []byte) (int, error) {
	if p.beforeRead != nil {
		p.beforeRead()
	}
	return p.Conn.Read(b)
}

func (p pipe) Write(b []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return p.Conn.Write(b)
}

// pair is both ends of a link, each joined to a connection that the test holds.
type pair struct {
	t      *testing.T
	memory *resource.Budget
	links  [2]*Link
	apps   [2]net.Conn
	stream pipe
}

func newPair(t *testing.T, memory *resource.Budget) *pair {
	p, engine := &pair{t: t, memory: memory}, pump.NewPortable(resource.NewBudget(0))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i := range p.links {
		l := NewLink(resume.ID{}, newGroup(memory))
		app, local := net.Pipe()
		p.links[i], p.apps[i] = l, app
		near, far := l.Bind(nil, engine.Wrap(local), nil)
		running.Go(func() {
			engine.Join(ctx, near, far, nil, func() {})
			l.Wait()
		})
	}
	t.Cleanup(func() {
		cancel()
		running.Wait()
		engine.Close()
	})
	p.connect(nil)
	return p
}

// connect gives the link a new stream.
func (p *pair) connect(beforeRead func()) {
	a, b := net.Pipe()
	request, _ := p.links[0].Request()
	p.links[1].Accept(request, pipe{b, beforeRead})
	p.stream = pipe{Conn: a}
	if _, err := a.Read(make([]byte, 1)); err == nil {
		p.links[0].Attach(request, p.stream)
	}
}

// transfer sends size bytes from one end, and returns a function that checks their arrival.
func (p *pair) transfer(from, size int) (check func()) {
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(from)}).Read(sent)
	var moving sync.WaitGroup
	moving.Go(func() { _, _ = p.apps[from].Write(sent) })
	moving.Go(func() { _, _ = io.ReadFull(p.apps[1-from], got) })
	return func() {
		p.t.Helper()
		if moving.Wait(); !bytes.Equal(got, sent) {
			p.t.Errorf("the bytes from end %d arrived changed", from)
		}
	}
}

func (p *pair) leased() int64 {
	used, _ := p.memory.Usage()
	return used
}

func TestBytesCrossCutsOutagesAndFreezes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, random := newPair(t, resource.NewBudget(0)), rand.New(rand.NewPCG(1, 2))
		up, down := p.transfer(0, 8<<20), p.transfer(1, 8<<20)
		for range 40 {
			time.Sleep(time.Duration(2+random.IntN(5)) * time.Millisecond)
			switch random.IntN(3) {
			case 0:
				p.stream.Close()
				time.Sleep(resumeWait - time.Second)
			case 1:
				_, _, done, err := Save(map[*Link]bool{p.links[random.IntN(2)]: true}, new(pump.Tally), func(bool) {})
				must.Succeed(t, err)
				done(false)
			}
			p.connect(nil)
		}
		up()
		down()
		if status := p.links[0].Status(); status.Resumes < 30 || status.Failure != nil {
			t.Errorf("%+v", status)
		}
	})
}

func TestALinkWaitsOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, resource.NewBudget(0))
		p.transfer(0, 100)()
		p.stream.Close()
		cut := time.Now()
		for _, l := range p.links {
			if <-l.Needed().Done(); time.Since(cut) != resumeWait || !errors.Is(l.Status().Failure, ErrExpired) {
				t.Errorf("after %s: %v", time.Since(cut), l.Status().Failure)
			}
		}
	})
}

func TestALinkThatItsSiteNeverUsedIsSoonLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLink(resume.ID{}, newGroup(resource.NewBudget(0)))
		began := time.Now()
		l.Close()
		if l.Wait(); time.Since(began) != openingWait {
			t.Errorf("it waited for %s", time.Since(began))
		}
	})
}

func TestAnIdleLinkGivesItsMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, resource.NewBudget(0))
		if p.transfer(0, 16<<20)(); p.leased() < MaxLoan {
			t.Errorf("a busy link has only %d bytes", p.leased())
		}
		if time.Sleep(3 * idleAfter); p.leased() != 0 {
			t.Errorf("an idle link still has %d bytes", p.leased())
		}
		p.transfer(0, 1<<20)()
	})
}

func TestStalledLinksStayWithinTheBudgetAndStarveNoOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := resource.NewBudget(resource.MinBudget)
		for range 30 {
			p := newPair(t, memory)
			p.transfer(0, 1<<20)()
			go func() { _, _ = p.apps[0].Write(make([]byte, 8<<20)) }()
			time.Sleep(100 * time.Millisecond)
			p.transfer(1, 100_000)() // The other direction is not held up.
			if p.leased() > resource.MinBudget {
				t.Fatalf("%d bytes are leased", p.leased())
			}
		}
	})
}

func TestAPanicEndsOnlyItsLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := newPair(t, resource.NewBudget(0)), newPair(t, resource.NewBudget(0))
		p.connect(func() { panic("broken") })
		if <-p.links[1].Needed().Done(); p.links[1].Status().Failure == nil {
			t.Error("the link did not fail")
		}
		other.transfer(0, 100)()
	})
}

func TestDroppedBytesAreStillCountedAfterAMove(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, resource.NewBudget(0))
		p.transfer(0, 100)()
		_, _ = p.apps[0].Write([]byte("never read"))
		time.Sleep(time.Second)
		p.apps[1].Close()
		time.Sleep(time.Minute)
		p.links[1].Close()
		for l, moves := p.links[1], 0; moves < 2; moves++ {
			data, _, done, err := Save(map[*Link]bool{l: true}, new(pump.Tally), func(bool) {})
			must.Succeed(t, err)
			done(true)
			l = must.Get(Load[bool](data, nil, new([2]uint64)))[0].Link
			l.Start(newGroup(p.memory))
			if status := l.Status(); status.Delivered != 100 || status.DroppedBefore != 10 {
				t.Fatalf("got %+v", status)
			}
		}
	})
}

// Every later release must read this.
func TestFormatOneIsRead(t *testing.T) {
	const sample = `{"version":1,"links":[{"id":[1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16],"epoch":5,"streams":3,"acked":100,"received":7,` +
		`"end":2,"peer_end":1,"closed":2,"close_seen":true,"unacked":4,"unread":2,"about":"site"}]}` + "\nlastxy"
	links, err := Load[string]([]byte(sample), nil, new([2]uint64))
	must.Succeed(t, err)
	want := resume.Snapshot{Unacked: []byte("last"), Unread: []byte("xy"), Progress: resume.Progress{
		ID: resume.ID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, Epoch: 5, Streams: 3, Acked: 100, Received: 7,
		End: resume.Reset, PeerEnd: resume.Clean, Closed: resume.Reset, CloseSeen: true,
	}}
	if got := links[0].state.Snapshot(); !reflect.DeepEqual(got, want) || links[0].About != "site" {
		t.Errorf("got %+v", got)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add([]byte(`{"version":1,"links":[{"received":3,"unread":3,"closed":1,"end":1,"about":"site"}]}` + "\nabc"))
	f.Add([]byte(`{"version":1,"links":[{"has_socket":true}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		links, err := Load[string](data, nil, new([2]uint64))
		for _, l := range links {
			if err != nil || l.state.Closed == 0 || l.state.Consumed() > l.state.Received {
				t.Fatalf("%v, with a link that has %+v and no socket", err, l.state.Progress)
			}
		}
	})
}

// Its socket then stays behind, so only this process can reset it.
func TestALinkThatIsResetAsItFreezesResetsItsSocket(t *testing.T) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	peer, local := must.Get(net.Dial("tcp", listener.Addr().String())), must.Get(listener.Accept()).(*net.TCPConn)
	defer peer.Close()
	memory := resource.NewBudget(0)
	l := NewLink(resume.ID{}, newGroup(memory))
	near, far := l.Bind(local, pump.NewPortable(memory).Wrap(local), nil)
	l.freeze()
	for _, stream := range []pump.Conn{near, far} {
		must.Succeed(t, errors.Join(stream.SetLinger(0), stream.Close()))
	}
	var saved handOff[bool]
	if settled := saved.add(l, true); saved.sockets != nil || !settled {
		t.Errorf("the snapshot has %v, and settled is %t", saved.sockets, settled)
	}
	l.thaw(true)
	l.Wait()
	if _, err := peer.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("the peer read %v", err)
	}
}
