package carrier

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
)

func TestSmallBuffersDrawOneWarning(t *testing.T) {
	conn := udppath.Listen(t, "127.0.0.1:0")
	defer conn.Close()
	must.Succeed(t, conn.SetReadBuffer(64<<10))
	var log strings.Builder
	logger := slog.New(slog.NewTextHandler(&log, nil))
	warnedOfBuffers.Store(false)
	warnOfSmallBuffers(conn, logger)
	warnOfSmallBuffers(conn, logger)
	if text := log.String(); strings.Count(text, "level=WARN") != 1 || !strings.Contains(text, "sysctl -w") {
		t.Errorf("the log is %q", text)
	}
}
