package resume

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

const site, gateway = 0, 1

// end is a State with the program that uses it.
type end struct {
	*State
	// toSend is all that it will write, and how says how it then finishes.
	toSend, got []byte
	how         Ending
	// largest is the largest window that it has had.
	largest int
}

// carrier is one stream, with the bytes in flight toward each end.
type carrier struct {
	inFlight [2][]byte
	// epoch is each end's, once it has attached the stream.
	epoch [2]uint64
	asked uint64
	// A cut stream delivers nothing more, and a stalled one nothing until a later tick.
	cut          bool
	stalledUntil int
}

// simulation runs both ends on a clock of ticks, with every choice drawn from one seed.
type simulation struct {
	t        *testing.T
	random   *rand.Rand
	now      int
	ends     [2]*end
	carriers []*carrier
	// moved counts the bytes delivered, and fault strikes the carrier of byte faultAt.
	moved, faultAt int
	fault          func(*simulation, *carrier)
	// chaos is the chance in 1,000 of a fault in each tick.
	chaos, chunk int
}

var faults = map[string]func(*simulation, *carrier){
	"cut":               func(_ *simulation, c *carrier) { c.cut = true },
	"stall":             func(s *simulation, c *carrier) { c.stalledUntil = s.now + 1 + s.random.IntN(200); s.dial() },
	"second carrier":    func(s *simulation, _ *carrier) { s.dial() },
	"two more carriers": func(s *simulation, _ *carrier) { s.dial(); s.dial() },
	"repeated request": func(s *simulation, c *carrier) {
		s.carriers = append(s.carriers, &carrier{inFlight: [2][]byte{gateway: Request{Epoch: c.asked}.Append(nil)}, asked: c.asked})
	},
	"site upgrade":    func(s *simulation, _ *carrier) { s.upgrade(site) },
	"gateway upgrade": func(s *simulation, _ *carrier) { s.upgrade(gateway) },
}

var faultNames = func() (names []string) {
	for name := range faults {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}()

func newSimulation(t *testing.T, seed uint64, size, chunk int) *simulation {
	s := &simulation{t: t, random: rand.New(rand.NewPCG(seed, 0)), chunk: chunk, faultAt: -1}
	for i := range s.ends {
		data := make([]byte, s.random.IntN(size)+1)
		_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(i)}).Read(data)
		s.ends[i] = &end{State: New(ID{}), toSend: data, how: Clean, largest: MinWindow}
	}
	if seed%3 > 0 {
		s.ends[seed%3-1].how = Reset
	}
	return s
}

func (s *simulation) dial() {
	request := s.ends[site].Request()
	s.carriers = append(s.carriers, &carrier{inFlight: [2][]byte{gateway: request.Append(nil)}, asked: request.Epoch})
}

func (s *simulation) upgrade(side int) {
	e := s.ends[side]
	e.Detach()
	var stored Snapshot
	text, err := json.Marshal(e.Snapshot())
	if err == nil {
		err = json.Unmarshal(text, &stored)
	}
	if err == nil {
		e.State, err = Restore(stored)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	for _, c := range s.carriers {
		c.cut = true
	}
}

// use is one step of an end's program. One that will reset does so as soon as it has written everything.
func (s *simulation) use(e *end) {
	if e.Closed != 0 {
		return
	}
	rest := e.toSend[e.Written():]
	e.Write(rest[:min(len(rest), s.random.IntN(s.chunk)+1, max(e.Wanted()-e.Unacked(), 0))])
	buffer := make([]byte, s.random.IntN(s.chunk)+1)
	n := e.Peek(buffer)
	e.got = append(e.got, buffer[:n]...)
	e.Consume(n)
	if s.random.IntN(20) == 0 {
		window := MinWindow << s.random.IntN(4)
		e.SetWindow(window)
		e.largest = max(e.largest, window)
	}
	switch written := e.Written() == uint64(len(e.toSend)); {
	case written && e.how == Reset:
		e.Close(Reset)
	case e.PeerEnd != 0 && e.Unread() == 0 && (written || e.PeerClosed != 0):
		e.Close(Clean)
	case written:
		e.CloseWrite()
	}
}

// deliver moves some of a carrier's bytes to one end.
func (s *simulation) deliver(c *carrier, to int) {
	e, n := s.ends[to], min(len(c.inFlight[to]), s.random.IntN(s.chunk)+1)
	if c.epoch[to] == 0 && n > 0 {
		n = [...]int{site: 1, gateway: requestSize}[to]
	}
	if before := s.faultAt - s.moved; before >= 0 && before < n {
		if n = before; n == 0 || c.epoch[to] == 0 { // Part of a request does nothing.
			s.faultAt = -1
			s.fault(s, c)
			return
		}
	}
	data := c.inFlight[to][:n]
	c.inFlight[to], s.moved = c.inFlight[to][n:], s.moved+n
	switch {
	case n == 0:
	case c.epoch[to] != 0:
		e.Receive(c.epoch[to], data)
	case to == site:
		c.epoch[site], c.cut = c.asked, !e.Attach(c.asked)
	default:
		request, err := ReadRequest(bytes.NewReader(data))
		c.epoch[gateway], c.cut = request.Epoch, err != nil || !e.Accept(request.Epoch)
		c.inFlight[site] = []byte{byte(Accepted)}
	}
}

// hopeful reports whether the site's newest request can still come to something.
func (s *simulation) hopeful() bool {
	return slices.ContainsFunc(s.carriers, func(c *carrier) bool { return !c.cut && c.asked == s.ends[site].Epoch })
}

func (s *simulation) run(name string) {
	for s.now = 0; !s.ends[site].Over() || !s.ends[gateway].Over() || s.ends[site].Closed == 0 || s.ends[gateway].Closed == 0; s.now++ {
		if !s.hopeful() {
			s.dial()
		}
		if s.random.IntN(1000) < s.chaos {
			faults[faultNames[s.random.IntN(len(faultNames))]](s, s.carriers[s.random.IntN(len(s.carriers))])
		}
		for side, e := range s.ends {
			s.use(e)
			for _, c := range s.carriers {
				if !c.cut && c.epoch[side] != 0 {
					c.inFlight[1-side] = append(c.inFlight[1-side], e.Output(c.epoch[side], make([]byte, 64+s.random.IntN(s.chunk)))...)
				}
				if !c.cut && c.stalledUntil <= s.now {
					s.deliver(c, side)
				}
			}
			if e.Failure() != nil || e.Unread() > e.Reserved() || e.Reserved() > e.largest || s.now > 1_000_000 {
				s.t.Fatalf("%s, tick %d: end %d has %+v, %v, with %d unread and %d reserved", name, s.now, side, e.Progress, e.Failure(), e.Unread(), e.Reserved())
			}
		}
		s.carriers = slices.DeleteFunc(s.carriers, func(c *carrier) bool { return c.cut || c.asked+8 < s.ends[site].Epoch })
	}
	for side, e := range s.ends {
		other := s.ends[1-side]
		// An end that resets gives up the rest of what was meant for it, and the other end then stops writing.
		whole := bytes.Equal(e.got, other.toSend) && e.PeerEnd == other.how
		if !whole && (e.how != Reset || !bytes.HasPrefix(other.toSend, e.got)) {
			s.t.Fatalf("%s: end %d got %d bytes and ending %d, for %d bytes and ending %d", name, side, len(e.got), e.PeerEnd, len(other.toSend), other.how)
		}
	}
}

func TestEveryFaultAtEveryByte(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		calm := newSimulation(t, seed, 200, 40)
		calm.run("no fault")
		for _, name := range faultNames {
			for at := range calm.moved {
				s := newSimulation(t, seed, 200, 40)
				s.faultAt, s.fault = at, faults[name]
				if s.run(fmt.Sprintf("seed %d, %s at byte %d", seed, name, at)); s.faultAt >= 0 && s.moved > at {
					t.Fatalf("seed %d: %s never struck at byte %d of %d", seed, name, at, s.moved)
				}
			}
		}
	}
}

func TestManyFaultsInLongTransfers(t *testing.T) {
	t.Parallel()
	resumed := uint64(0)
	for seed := range uint64(90) {
		s := newSimulation(t, seed, 600_000, 9000)
		s.chaos = int(seed)
		s.run(fmt.Sprint("seed ", seed))
		resumed += s.ends[site].Streams - 1
	}
	if resumed < 100 {
		t.Errorf("the links resumed only %d times", resumed)
	}
}
