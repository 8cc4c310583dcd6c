// quic-go notes the failure in a flag that two of its goroutines share without a lock.

//go:build !race

package carrier

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// On an IPsec route, the kernel refuses even a single packet that asks to be segmented.
func TestATunnelWorksWhereTheKernelCannotSegment(t *testing.T) {
	kernel := sendMessage
	t.Cleanup(func() { sendMessage = kernel })
	sendMessage = func(conn *net.UDPConn, b, oob []byte, to *net.UDPAddr) (int, int, error) {
		for _, m := range must.Get(unix.ParseSocketControlMessage(oob)) {
			if m.Header.Level == unix.IPPROTO_UDP && m.Header.Type == unix.UDP_SEGMENT {
				return 0, 0, &net.OpError{Op: "write", Err: os.NewSyscallError("sendmsg", unix.EIO)}
			}
		}
		return kernel(conn, b, oob, to)
	}
	r := newLoneRig(t)
	site := r.dial()
	testkit.Eventually(t, "heartbeats, which are single packets", func() bool { return site.ponged.Load() > 2 })
	near, far := r.open(site)
	upload := strings.Repeat("job", 100_000)
	go func() { _, _ = io.WriteString(near, upload) }()
	expect(t, far, upload)
}
