package daemon

import (
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestBindAdvice(t *testing.T) {
	for _, c := range []struct {
		addr  net.Addr
		cause error
		want  string
	}{
		{&net.TCPAddr{Port: 443}, os.ErrPermission, "setcap cap_net_bind_service=+ep /usr/bin/meshgate"},
		{&net.TCPAddr{Port: 443}, syscall.EADDRINUSE, `"ss -ltnp sport = :443"`},
		{&net.TCPAddr{Port: 443}, os.ErrPermission, "1024 up:  --flag :8443"},
		{&net.TCPAddr{Port: 443}, syscall.EADDRINUSE, "as with --flag :8443."},
		{&net.UDPAddr{Port: 443}, syscall.EADDRINUSE, `"ss -lunp sport = :443"`},
		{&net.TCPAddr{Port: 8443}, syscall.EADDRNOTAVAIL, "as in :8443"},
		{&net.TCPAddr{Port: 8443}, os.ErrPermission, ""},
		{nil, syscall.EADDRINUSE, ""},
	} {
		failure := &net.OpError{Op: "listen", Addr: c.addr, Err: c.cause}
		err := withBindAdvice(failure, "--flag :8443", "/usr/bin/meshgate")
		advice := strings.TrimPrefix(err.Error(), failure.Error())
		if !errors.Is(err, c.cause) || !strings.Contains(advice, c.want) || c.want == "" && advice != "" {
			t.Errorf("%v: got the advice %q, want %q", failure, advice, c.want)
		}
	}
}
