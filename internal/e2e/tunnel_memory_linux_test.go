package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// kernelBuffers returns what waits in the TCP sockets of a process, as the kernel charges for it.
func kernelBuffers(t *testing.T, pid int) (total int) {
	listing := string(must.Get(exec.Command(testkit.Program(t, "ss"), "-tnpmOH").Output()))
	queues := regexp.MustCompile(`skmem:\(r(\d+),.*,w(\d+),`)
	for line := range strings.Lines(listing) {
		if found := queues.FindStringSubmatch(line); found != nil && strings.Contains(line, fmt.Sprintf("pid=%d,", pid)) {
			total += must.Get(strconv.Atoi(found[1])) + must.Get(strconv.Atoi(found[2]))
		}
	}
	return total
}

func TestResumableLinksThatStallBothWaysKeepToHalfAMebibyte(t *testing.T) {
	testkit.Slow(t)
	testkit.Program(t, "ss")
	// A link's two queues and its four small buffers are in the heap.
	const links, limit, own, inHeap = 60, 4 << 20, 512 << 10, 48 << 10
	const fast = 1 << 20
	r := newTunnelRig(t)
	backend := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer backend.Close()
	r.hop = &testkit.Hop{Addr: backend.Addr().String()}
	r.startWith("limits: {max_buffer_memory: 4MiB}\n")

	var stalling sync.WaitGroup
	for range links {
		hello := echo.Hello("mesh.test")
		peer := must.Get(net.Dial("tcp", r.listen))
		defer peer.Close()
		must.Get(peer.Write(hello))
		hop := must.Get(backend.Accept())
		defer hop.Close()
		must.Get(io.ReadFull(hop, make([]byte, len(hello))))
		for _, end := range []*net.TCPConn{peer.(*net.TCPConn), hop.(*net.TCPConn)} {
			must.Succeed(t, errors.Join(end.SetReadBuffer(128<<10), end.SetWriteBuffer(64<<10), end.SetDeadline(time.Now().Add(testkit.Patience))))
			stalling.Go(func() { // It is fast first, so that the kernel grows its buffers.
				if _, err := io.CopyN(io.Discard, end, fast); err != nil {
					t.Error(err)
				}
			})
			stalling.Go(func() {
				for _, err := end.Write(make([]byte, fast)); err == nil; _, err = end.Write(make([]byte, 16<<10)) {
					_ = end.SetWriteDeadline(time.Now().Add(2 * time.Second)) // The write reports any failure.
				}
			})
		}
	}
	stalling.Wait()

	counted, held := int(r.gateway.Metric("meshgate_buffer_memory_bytes")), kernelBuffers(t, r.gateway.PID())+links*inHeap
	t.Logf("the links hold %d KiB, and the budget counts %d KiB", held>>10, counted>>10)
	if open := r.gateway.Metric("meshgate_tunnel_streams_active"); open != links || held > min(counted, limit)+links*own {
		t.Errorf("each of %v links has %d KiB beyond the budget", open, (held-min(counted, limit))/links>>10)
	}
}
