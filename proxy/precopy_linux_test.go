package proxy_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/fdstream"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func precopier(g *gateway) fdstream.Precopier { return g.Server.Mover().(fdstream.Precopier) }

// precopy sends g's steady links to a successor, and returns the rest of the hand-off.
func (g *gateway) precopy(t *testing.T) (finish func(verdict error) *gateway) {
	t.Helper()
	return g.precopyOver(t, fdstream.Over)
}

func (g *gateway) precopyOver(t *testing.T, over func(*net.UnixConn) fdstream.Stream) func(error) *gateway {
	t.Helper()
	next, link, received := g.successor(t), unixPair(t), make(chan fdstream.Mover)
	go func() { received <- must.Get(precopier(next).ReceivePrecopy(fdstream.Over(link[1]))) }()
	from := must.Get(precopier(g).SendPrecopy(over(link[0])))
	to := <-received
	on := func(move func(fdstream.Stream, func() error) (int, error)) moveFunc {
		return func(socket *net.UnixConn, commit func() error) (int, error) {
			return move(fdstream.Over(socket), commit)
		}
	}
	return func(verdict error) *gateway { return g.moveTo(t, next, on(from.Save), on(to.Load), verdict) }
}

func TestWhatHappensAfterThePrecopyCrossesToo(t *testing.T) {
	for name, verdict := range map[string]error{"committed": nil, "rolled back": io.ErrUnexpectedEOF} {
		t.Run(name, func(t *testing.T) {
			g := startTuned(t)
			h := g.serve()
			talker, talkerHop := g.link(meshName, h)
			stalled, stalledHop := g.link(meshName, h)
			half, halfHop := g.link(meshName, h)
			broken, brokenHop := g.link(meshName, h)
			later, laterHop := g.link(meshName, h)
			finish := g.precopy(t)

			converse(t, talker, talkerHop)
			up := fill(t, stalled)
			_ = half.CloseWrite()
			expectEOF(t, halfHop)
			reset(broken)
			g.closed(proxy.ReasonPeerReset)
			fresh, freshHop := g.link(meshName, h)
			talked := uint64(len(hello(meshName)) + 8)
			testkit.Eventually(t, "the bytes to be counted", func() bool { return g.Connections()[0].BytesToBackend == talked })

			old := g
			if g = finish(verdict); g != old {
				old.Close()
			}
			if conns := g.Connections(); len(conns) != 5 || conns[0].BytesToBackend != talked || g.Stats().Admitted != 5 || g.route(meshName).Active != 5 {
				t.Fatalf("the server has %+v, and %+v", conns, g.Stats())
			}
			expectReset(t, brokenHop)
			converse(t, talker, talkerHop)
			converse(t, fresh, freshHop)
			expect(t, stalledHop, up)
			send(t, halfHop, []byte("late"))
			halfHop.Close()
			expect(t, half, []byte("late"))
			expectEOF(t, half)
			// Its sockets were assumed to have room.
			down := fill(t, laterHop)
			expect(t, later, down)
		})
	}
}

func TestNoEndWaitsForTheSuccessorToLetGo(t *testing.T) {
	g := startTuned(t)
	h := g.serve()
	first, firstHop := g.link(meshName, h)
	second, secondHop := g.link(meshName, h)
	third, thirdHop := g.link(meshName, h)
	finish := g.precopy(t)
	_ = third.CloseWrite()
	expectEOF(t, thirdHop)
	_ = thirdHop.CloseWrite()
	expectEOF(t, third)
	reset(first)
	expectReset(t, firstHop)
	reset(secondHop)
	expectReset(t, second)
	finish(nil).waitConnections(0)
}

// hookedStream runs a function before its first write.
type hookedStream struct {
	fdstream.Stream
	before func()
}

func (s *hookedStream) Write(data []byte) (int, error) {
	if s.before != nil {
		s.before()
		s.before = nil
	}
	return s.Stream.Write(data)
}

func TestALinkThatEndsBeforeItIsSentLendsNoOtherSocket(t *testing.T) {
	g := startTuned(t)
	h := g.serve()
	gone, goneHop := g.link(meshName, h)
	var fresh, freshHop *net.TCPConn
	address := g.Addrs()[0].String() // The pre-copy holds the lock that this takes.
	finish := g.precopyOver(t, func(socket *net.UnixConn) fdstream.Stream {
		return &hookedStream{fdstream.Over(socket), func() {
			reset(gone)
			g.closed(proxy.ReasonPeerReset)
			fresh = dial(t, address)
			send(t, fresh, hello(meshName))
			freshHop = h.acceptHello(meshName)
		}}
	})
	// If the successor had been sent these sockets in its place, it would hold them open.
	reset(fresh)
	expectReset(t, freshHop)
	next := finish(nil)
	expectReset(t, goneHop)
	next.waitConnections(0)
}

func TestAPrecopiedTransferIsStillATransfer(t *testing.T) {
	g := startTuned(t)
	peer, backend := g.link(meshName, g.serve())
	testkit.Eventually(t, "the link to be idle", func() bool { return g.Connections()[0].Activity == "idle" })
	finish := g.precopy(t)
	upload := make([]byte, 16<<10)
	send(t, peer, upload)
	expect(t, backend, upload)
	testkit.Eventually(t, "the transfer to show", func() bool { return g.Connections()[0].Activity == "transfer" })
	if got := finish(nil).Connections()[0].Activity; got != "transfer" {
		t.Errorf("the link is now %s", got)
	}
}

func TestStreamsCrossPrecopiesWhole(t *testing.T) {
	g := startTuned(t)
	h, stop, done := g.serve(), make(chan struct{}), make(chan bool)
	const links = 8
	for seed := range uint64(links) {
		from, to := g.link(meshName, h)
		if seed%2 == 1 {
			from, to = to, from
		}
		var sent bytes.Buffer
		wrote := make(chan struct{})
		go func() {
			defer close(wrote)
			defer from.Close()
			sizes, content := rand.New(rand.NewPCG(seed, 0)), rand.NewChaCha8([32]byte{byte(seed)})
			for {
				select {
				case <-stop:
					return
				case <-time.After(time.Millisecond):
					_, _ = io.CopyN(io.MultiWriter(from, &sent), content, 1+sizes.Int64N(8<<(2*seed))) // A failure shows below.
				}
			}
		}()
		go func() {
			got, err := io.ReadAll(to)
			<-wrote
			done <- err == nil && len(got) > 0 && bytes.Equal(got, sent.Bytes())
		}()
	}
	for i := range 12 {
		finish := g.precopy(t)
		time.Sleep(5 * time.Millisecond)
		if old := g; i%3 == 2 {
			finish(io.ErrUnexpectedEOF)
		} else {
			g = finish(nil)
			old.Close()
		}
	}
	close(stop)
	for range links {
		if !<-done {
			t.Error("a stream did not arrive whole")
		}
	}
}
