package daemon

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// stallingLog stops the event loop that logs a close, until it is resumed.
type stallingLog struct {
	slog.Handler
	resumed chan struct{}
	unfed   atomic.Int32
}

func (*stallingLog) Enabled(context.Context, slog.Level) bool { return true }

func (l *stallingLog) Handle(_ context.Context, record slog.Record) error {
	switch record.Message {
	case "connection closed":
		<-l.resumed
	case "systemd's watchdog is not fed":
		l.unfed.Add(1)
	}
	return nil
}

func TestAStuckLoopFailsHealthzAndStarvesTheWatchdog(t *testing.T) {
	testkit.Slow(t)
	dir, address, metrics := testkit.ShortDir(t), testkit.FreeAddr(t), testkit.FreeAddr(t)
	manager := must.Get(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dir, "notify")}))
	defer manager.Close()
	var fed atomic.Int32
	go func() {
		for message := make([]byte, 1024); ; {
			if n, err := manager.Read(message); err != nil {
				return
			} else if string(message[:n]) == "WATCHDOG=1" {
				fed.Add(1)
			}
		}
	}()
	t.Setenv("NOTIFY_SOCKET", manager.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "30000")
	t.Setenv("WATCHDOG_PID", "")

	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags := config.BindFlags(set)
	must.Succeed(t, set.Parse([]string{"--listen", address, "--metrics-listen", metrics,
		"--control-socket", filepath.Join(dir, "control"), "--route", echo.Host + "=" + echo.Serve(t, "127.0.0.1:0")}))
	log, stalling := logging.New(io.Discard, "text", "info", false), &stallingLog{Handler: slog.DiscardHandler, resumed: make(chan struct{})}
	defer log.Close()
	log.Logger = slog.New(stalling)
	resume, ended := sync.OnceFunc(func() { close(stalling.resumed) }), make(chan error)
	go func() { ended <- Run(Options{Flags: flags, Log: log, Workers: 2}) }()
	healthz := func(want int, text string) {
		t.Helper()
		testkit.Eventually(t, "/healthz to say "+text, func() bool {
			status, body := testkit.Get(t, "http://"+metrics+"/healthz")
			return status == want && strings.Contains(body, text)
		})
	}
	testkit.Eventually(t, "the watchdog to be fed", func() bool { return fed.Load() > 0 })
	defer func() {
		resume()
		must.Succeed(t, syscall.Kill(os.Getpid(), syscall.SIGINT))
		must.Succeed(t, <-ended)
	}()
	healthz(http.StatusOK, "ok")

	echo.Open(t, address, echo.Host).Close()
	healthz(http.StatusServiceUnavailable, "an event loop has not answered")
	testkit.Eventually(t, "the watchdog to notice", func() bool { return stalling.unfed.Load() > 0 })
	before, noticed := fed.Load(), stalling.unfed.Load()
	testkit.Eventually(t, "its next check", func() bool { return stalling.unfed.Load() > noticed })
	if fed.Load() != before {
		t.Error("the watchdog was fed while a loop was stuck")
	}

	resume()
	healthz(http.StatusOK, "ok")
	testkit.Eventually(t, "the watchdog to be fed again", func() bool { return fed.Load() > before })
}
