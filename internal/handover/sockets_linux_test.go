package handover

import (
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// pass gives up conn as a process would that starts this one.
func pass(role Role, address string, conn interface {
	syscall.Conn
	Close() error
},
) Socket {
	defer conn.Close()
	socket := borrow(role, address, conn)
	socket.FD = must.Get(syscall.Dup(socket.FD))
	return socket
}

func borrow(role Role, address string, conn syscall.Conn) Socket {
	var set Sockets
	set.Add(role, address, conn)
	return set.All()[0]
}

func TestOnlyOpenSocketsArePassedOn(t *testing.T) {
	var set Sockets
	closed, open := listen(), listen()
	defer open.Close()
	set.Add(RoleMetrics, ":1", closed)
	set.Add(RoleMetrics, ":2", open)
	closed.Close()
	if all := set.All(); len(all) != 1 || all[0].Address != ":2" {
		t.Errorf("got %v", all)
	}
}

func listen() *net.TCPListener {
	return must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

func TestMatching(t *testing.T) {
	set := &Sockets{}
	for _, address := range []string{"[::]:443", "0.0.0.0:8443", "[::]:8443", "10.0.0.1:9443"} {
		set.owned = append(set.owned, Socket{Role: RoleActivated, Address: address, network: "tcp"})
	}
	for address, want := range map[string][]string{
		":443":          {"[::]:443"},
		"0.0.0.0:443":   {"[::]:443"},
		"127.0.0.1:443": nil,
		":8443":         {"0.0.0.0:8443", "[::]:8443"},
		"[::]:8443":     {"[::]:8443"},
		":9443":         {"10.0.0.1:9443"},
		"10.0.0.1:9443": {"10.0.0.1:9443"},
		"10.0.0.2:9443": nil,
		":0":            nil,
	} {
		if got := set.Matching("tcp", address); !slices.Equal(got, want) {
			t.Errorf("%s matches %v, want %v", address, got, want)
		}
	}
	if got := set.Matching("udp", ":443"); got != nil {
		t.Errorf("a UDP address matches the TCP sockets %v", got)
	}
}

func TestOnlyActivatedSocketsOutliveTheStart(t *testing.T) {
	activated, inherited := listen(), listen()
	datagrams := must.Get(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	address, udpAddress := activated.Addr().String(), datagrams.LocalAddr().String()
	var set Sockets
	must.Succeed(t, set.adopt([]Socket{pass(RoleActivated, "", activated), pass(RoleActivated, "", datagrams), pass(RoleProxy, "127.0.0.1:0", inherited)}))
	defer closeAll(set.owned[0].FD, set.owned[1].FD)

	if must.Get(set.Listener(RoleMetrics, "127.0.0.1:0")) != nil {
		t.Error("the proxy's socket was given to the metrics")
	}
	listener := must.Get(set.Listener(RoleProxy, "127.0.0.1:0"))
	if listener.Addr().String() != inherited.Addr().String() {
		t.Errorf("got %s, want %s", listener.Addr(), inherited.Addr())
	}
	listener.Close()
	set.CloseInherited()
	if must.Get(set.Listener(RoleProxy, "127.0.0.1:0")) != nil {
		t.Error("an inherited socket outlived the start")
	}
	for range 2 {
		listener, conn := must.Get(set.Listener(RoleProxy, address)), must.Get(set.UDP(udpAddress))
		if listener.Addr().String() != address || conn.LocalAddr().String() != udpAddress {
			t.Errorf("got %s and %s", listener.Addr(), conn.LocalAddr())
		}
		listener.Close()
		conn.Close()
	}
}

func TestAConnectedSocketIsRefused(t *testing.T) {
	listener := listen()
	defer listener.Close()
	socket := pass(RoleActivated, "", must.Get(net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))))
	defer closeAll(socket.FD)
	if err := new(Sockets).adopt([]Socket{socket}); err == nil || !strings.Contains(err.Error(), "Accept=no") {
		t.Errorf("got %v", err)
	}
}
