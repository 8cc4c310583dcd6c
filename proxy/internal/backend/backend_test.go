package backend

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestMain(m *testing.M) {
	// The race detector crashes if two threads fire one bubble's timers at once (golang/go#78156).
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

// nameServer answers every A query on loopback as it is told.
type nameServer struct {
	mu    sync.Mutex
	code  dnsmessage.RCode
	hosts []byte // the last byte of each address
}

func (s *nameServer) answer(code dnsmessage.RCode, hosts ...byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.code, s.hosts = code, hosts
}

func (s *nameServer) start(t *testing.T) *net.Resolver {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buf := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(buf)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buf[:n]) != nil {
				return
			}
			s.mu.Lock()
			message.Response, message.Authoritative, message.RCode = true, true, s.code
			for _, host := range s.hosts {
				if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
					message.Answers = append(message.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
						Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, host}},
					})
				}
			}
			s.mu.Unlock()
			reply, _ := message.Pack()
			_, _ = socket.WriteTo(reply, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
}

func at(host byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, host}), 27199)
}

func TestANameIsResolvedAfreshAndOutlivesAnOutageOfDNS(t *testing.T) {
	var names nameServer
	pool := NewPool(Options{Lookup: names.start(t).LookupNetIP})
	defer pool.Close()
	b := pool.Update([]string{"hop.test.:27199"}, time.Minute)["hop.test.:27199"]
	expectFirst := func(what string, want netip.AddrPort) {
		t.Helper()
		testkit.Eventually(t, "the last answer to expire", func() bool { return b.Addrs() == nil })
		if addrs, err := b.Resolve(t.Context()); err != nil || addrs[0] != want {
			t.Fatalf("%s: got %v (%v), want %v first", what, addrs, err, want)
		}
	}

	names.answer(dnsmessage.RCodeSuccess, 1)
	expectFirst("at first", at(1))
	names.answer(dnsmessage.RCodeSuccess, 2, 3)
	expectFirst("after a move", at(2))
	b.Succeeded(at(3))
	expectFirst("once the second has answered", at(3))
	names.answer(dnsmessage.RCodeServerFailure)
	expectFirst("during an outage", at(3))

	names.answer(dnsmessage.RCodeNameError)
	testkit.Eventually(t, "a deleted name to fail", func() bool {
		_, err := b.Resolve(t.Context())
		return err != nil
	})
}

func TestProbesOverlapWhileABackendIsBlackHoledAndStopWhenItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		made, changes := 0, make(chan error, 2)
		pool := NewPool(Options{
			Probes:  32,
			Awaited: func() bool { return true },
			Changed: func(_ *Backend, err error) { changes <- err },
			Dial: func(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
				mu.Lock()
				made++
				third := made == 3
				mu.Unlock()
				if third {
					conn, _ := net.Pipe()
					return conn, nil
				}
				<-ctx.Done()
				return nil, ctx.Err()
			},
		})
		defer pool.Close()
		b := pool.Update([]string{at(1).String()}, time.Hour)[at(1).String()]
		began := time.Now().Add(-time.Millisecond)
		b.Failed(began, errors.New("no answer"))
		if <-changes == nil || <-changes != nil {
			t.Fatal("it did not go down and come up")
		}
		pool.running.Wait()

		if b.Failed(began, errors.New("no answer")); !b.Up() {
			t.Error("a dial from before the recovery marked it down")
		}
	})
}
