package pump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

// rig is an engine that joins every peer to one backend after its first bytes.
type rig struct {
	engine  Engine
	memory  *resource.Budget
	front   string
	backend *net.TCPListener
	total   Tally
	// latest is the owner of the pair that connect made last.
	latest atomic.Pointer[joiner]
}

type newEngine func(*resource.Budget) (Engine, error)

func tunedEngine(loops, pipes int) newEngine {
	return func(memory *resource.Budget) (Engine, error) { return NewTuned(loops, pipes, memory) }
}

func portableEngine(memory *resource.Budget) (Engine, error) { return NewPortable(memory), nil }

// withNoRoom uses the budget up before the engine sees it.
func withNoRoom(engine newEngine) newEngine {
	return func(memory *resource.Budget) (Engine, error) {
		_, limit := memory.Usage()
		new(memory.Lease()).Force(limit)
		return engine(memory)
	}
}

// engines returns a constructor for each way in which bytes can be moved here.
func engines() map[string]newEngine {
	all := map[string]newEngine{"portable": portableEngine, "portable with no room": withNoRoom(portableEngine)}
	if runtime.GOOS == "linux" {
		all["tuned"], all["tuned without pipes"], all["tuned with no room"] = tunedEngine(2, 8), tunedEngine(1, 0), withNoRoom(tunedEngine(1, 8))
	}
	return all
}

func newRig(t testing.TB, newEngine newEngine) *rig {
	front := must.Get(ListenTCP("127.0.0.1:0"))
	r := &rig{memory: resource.NewBudget(256 << 20), front: front.Addr().String()}
	r.engine = must.Get(newEngine(r.memory))
	r.backend = must.Get(ListenTCP("127.0.0.1:0")).(*net.TCPListener)
	listener := must.Get(r.engine.Listen(front, r))
	listener.Open()
	r.engine.Start()
	t.Cleanup(func() {
		listener.Close()
		r.engine.Close()
		r.backend.Close()
	})
	return r
}

func (r *rig) Accepted(pair Pair, _ netip.AddrPort) Owner {
	j := &joiner{rig: r, pair: pair, ended: make(chan Outcome, 1)}
	r.latest.Store(j)
	return j
}

func (r *rig) AcceptFailed(err error) { panic(err) }

type joiner struct {
	rig   *rig
	pair  Pair
	tally Tally
	ended chan Outcome
}

func (j *joiner) Ended(ending Ending, detail error, dropped uint64) {
	j.ended <- Outcome{Ending: ending, Detail: detail, Dropped: dropped}
}

// cut ends the pair as the end of a drain does.
func (j *joiner) cut() {
	j.pair.Do(func() {
		j.ended <- Outcome{Dropped: j.pair.Abort()}
		j.pair.Close(nil)
	})
}

func (j *joiner) outcome() (Outcome, error) {
	select {
	case outcome := <-j.ended:
		return outcome, nil
	case <-time.After(patience):
		return Outcome{}, errors.New("the pair did not end")
	}
}

func (j *joiner) Received([]byte) {
	j.pair.Pause()
	if err := j.pair.Dial(AddrPort(j.rig.backend.Addr())); err != nil {
		panic(err)
	}
}

func (j *joiner) Dialed(_ netip.AddrPort, err error) {
	if err != nil {
		panic(err)
	}
	j.pair.Forward(nil)
}

func (j *joiner) HungUp()                       {}
func (j *joiner) PeerFinished()                 {}
func (j *joiner) Expired()                      {}
func (j *joiner) Tallies() (own, shared *Tally) { return &j.tally, &j.rig.total }

// connect returns the two ends of a new pair, through which one byte has gone.
func (r *rig) connect() (ends [2]*net.TCPConn) {
	deadline := time.Now().Add(patience)
	ends[Peer] = must.Get(net.Dial("tcp", r.front)).(*net.TCPConn)
	must.Get(ends[Peer].Write([]byte{0}))
	_ = r.backend.SetDeadline(deadline)
	ends[Backend] = must.Get(r.backend.AcceptTCP())
	for _, end := range ends {
		_ = end.SetDeadline(deadline)
	}
	must.Get(ends[Backend].Read(make([]byte, 1)))
	return ends
}

var noise = func() []byte {
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

// A script has a byte for each write: its size, and whether a stall follows.
func playWrites(conn *net.TCPConn, stream, script []byte) error {
	for _, step := range script {
		size := writeSize(step)
		if _, err := conn.Write(stream[:size]); err != nil {
			return err
		}
		if stream = stream[size:]; step&0xc0 == 0xc0 {
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}

func writeSize(step byte) int { return 1<<(step%20) + int(step) }

// streamFor trims a script to what the noise can supply, and returns its bytes.
func streamFor(script []byte, offset int) (trimmed, stream []byte) {
	size := 0
	for i, step := range script {
		if i == 64 || offset+size+writeSize(step) > len(noise) {
			script = script[:i]
			break
		}
		size += writeSize(step)
	}
	return script, noise[offset : offset+size]
}

// readStalling reads to the end, stalling now and then as the bits of stalls say.
func readStalling(conn *net.TCPConn, stalls uint16) ([]byte, error) {
	var got []byte
	buf := make([]byte, 96<<10)
	for turn := 0; ; turn++ {
		if turn < 16 && stalls>>turn&1 != 0 {
			time.Sleep(2 * time.Millisecond)
		}
		n, err := conn.Read(buf)
		if got = append(got, buf[:n]...); err != nil {
			return got, err
		}
	}
}

func FuzzPump(f *testing.F) {
	bulk := bytes.Repeat([]byte{19, 3, 219, 16}, 4)
	f.Add([]byte{}, []byte{}, uint16(0), uint8(0))
	f.Add(bulk, bulk, uint16(0xffff), uint8(0))
	f.Add(bulk, []byte{1, 200, 10}, uint16(0x0f0f), uint8(1))
	f.Add([]byte{10, 10}, bulk, uint16(0xff), uint8(2))
	rigs := map[string]*rig{}
	for name, newEngine := range engines() {
		rigs[name] = newRig(f, newEngine)
	}
	f.Fuzz(func(t *testing.T, up, down []byte, stalls uint16, closing uint8) {
		for name, r := range rigs {
			if err := r.exchange([2][]byte{up, down}, stalls, int(closing%3)-1); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	})
}

// exchange plays a script each way. Each side ends with a FIN, except that the
// aborter, if there is one, resets. Then less may arrive, but nothing else.
func (r *rig) exchange(scripts [2][]byte, stalls uint16, aborter int) error {
	before := [2]uint64{r.total[Peer].Load() + 1, r.total[Backend].Load()}
	ends := r.connect()
	var streams [2][]byte
	var running errgroup.Group
	for side, end := range ends {
		defer end.Close()
		_ = end.SetReadBuffer(256 << 10) // So that a stall soon pushes back.
		script, stream := streamFor(scripts[side], side*1021)
		streams[side] = stream
		running.Go(func() error {
			err := playWrites(end, stream, script)
			if side == aborter {
				_ = end.SetLinger(0)
				return end.Close()
			}
			if _ = end.CloseWrite(); aborter >= 0 {
				return nil
			}
			return err
		})
		running.Go(func() error {
			got, err := readStalling(ends[1-side], stalls)
			if !bytes.HasPrefix(stream, got) || aborter < 0 && (len(got) != len(stream) || !errors.Is(err, io.EOF)) {
				return fmt.Errorf("side %d sent %d bytes, and %d came (%w), in order: %t", side, len(stream), len(got), err, bytes.HasPrefix(stream, got))
			}
			return nil
		})
	}
	if err := running.Wait(); err != nil {
		return err
	}
	outcome, err := r.latest.Load().outcome()
	if err != nil {
		return err
	}
	if aborter < 0 && (outcome.Ending != PeerClosed && outcome.Ending != BackendClosed || outcome.Dropped > 0) {
		return fmt.Errorf("the pair's outcome is %+v", outcome)
	}
	for side, stream := range streams {
		if counted := r.total[side].Load() - before[side]; aborter < 0 && counted != uint64(len(stream)) {
			return fmt.Errorf("side %d sent %d bytes, and %d were counted", side, len(stream), counted)
		}
	}
	return nil
}

func TestAClientWaitsInTheQueueUntilItsListenerOpens(t *testing.T) {
	for name, newEngine := range engines() {
		t.Run(name, func(t *testing.T) {
			r, front := newRig(t, newEngine), must.Get(ListenTCP("127.0.0.1:0"))
			listener := must.Get(r.engine.Listen(front, r))
			defer listener.Close()
			early := must.Get(net.Dial("tcp", front.Addr().String()))
			defer early.Close()
			must.Get(early.Write([]byte{0}))
			_ = r.backend.SetDeadline(time.Now().Add(2 * acceptRest))
			if _, err := r.backend.Accept(); err == nil {
				t.Fatal("it was served before Open")
			}
			listener.Open()
			_ = r.backend.SetDeadline(time.Now().Add(patience))
			must.Get(r.backend.Accept()).Close()
		})
	}
}

// A stream that is batched, and then stops short of the low-water mark, must
// still be delivered whole.
func TestTheTailOfAStreamOfRecordsArrives(t *testing.T) {
	for name, newEngine := range engines() {
		t.Run(name, func(t *testing.T) {
			ends := newRig(t, newEngine).connect()
			defer ends[Peer].Close()
			defer ends[Backend].Close()
			const record, records = 100, 3000
			go func() {
				for i := range records {
					_, _ = ends[Peer].Write(noise[i*record:][:record])
					for began := time.Now(); time.Since(began) < 50*time.Microsecond; {
						continue
					}
				}
			}()
			got := make([]byte, record*records)
			if _, err := io.ReadFull(ends[Backend], got); err != nil || !bytes.Equal(got, noise[:len(got)]) {
				t.Fatalf("the stream did not arrive whole (%v)", err)
			}
		})
	}
}

func BenchmarkPump(b *testing.B) {
	for name, newEngine := range engines() {
		b.Run(name+"/bulk", func(b *testing.B) {
			ends := newRig(b, newEngine).connect()
			defer ends[Backend].Close()
			done := make(chan int64)
			go func() {
				n, _ := io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{ends[Backend]}, make([]byte, 1<<20))
				done <- n
			}()
			b.SetBytes(1 << 20)
			for b.Loop() {
				must.Get(ends[Peer].Write(noise[:1<<20]))
			}
			ends[Peer].Close()
			if n := <-done; n != int64(b.N)<<20 {
				b.Fatalf("%d bytes arrived", n)
			}
		})
		b.Run(name+"/ping-pong", func(b *testing.B) {
			ends, message := newRig(b, newEngine).connect(), make([]byte, 256)
			defer ends[Peer].Close()
			defer ends[Backend].Close()
			b.ReportAllocs()
			for b.Loop() {
				for side, end := range ends {
					must.Get(end.Write(message))
					must.Get(io.ReadFull(ends[1-side], message))
				}
			}
		})
	}
}
