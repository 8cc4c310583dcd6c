package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
)

const serveHost = echo.Host

var (
	serveHello   = echo.Hello
	serveEcho    = echo.Serve
	serveDial    = echo.Dial
	serveTrade   = echo.Trade
	serveOpen    = echo.Open
	servePing    = echo.Ping
	serveStreams = echo.Streams
)

// serveExpect checks a command's exit code, and that it printed each text.
func serveExpect(t *testing.T, result testkit.Result, code int, texts ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("want exit code %d: %s", code, result)
	}
	for _, text := range texts {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Fatalf("want %q in the output: %s", text, result)
		}
	}
}

// serveRest returns all that arrives until the gateway closes conn.
func serveRest(t *testing.T, conn net.Conn) []byte {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testkit.Patience))
	rest, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection stayed open")
	}
	return rest
}
