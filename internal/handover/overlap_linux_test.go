package handover

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestOnlyTheRunningSocketIsBoundOver(t *testing.T) {
	port := testkit.Port(t, testkit.FreeAddr(t))
	bind := func(host byte) *net.UDPConn {
		return must.Get(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, host), Port: port}))
	}
	running, stranger, all := bind(1), bind(2), fmt.Sprintf(":%d", port)
	defer running.Close()
	if _, err := ListenUDPOver(running, all); !errors.Is(err, syscall.EADDRINUSE) {
		t.Fatalf("binding over a stranger gave %v", err)
	}
	stranger.Close()
	next := must.Get(ListenUDPOver(running, all))
	defer next.Close()
	for _, conn := range []*net.UDPConn{running, next} {
		if shared := must.Get(syscall.GetsockoptInt(borrow(RoleTunnel, "", conn).FD, syscall.SOL_SOCKET, syscall.SO_REUSEADDR)); shared != 0 {
			t.Errorf("anyone can now bind over %s", conn.LocalAddr())
		}
	}
}
