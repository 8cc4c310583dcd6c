package proxy_test

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// epollEntries is one higher for each flow that is gathered. Unlike a delay, it shows on a busy machine too.
func epollEntries() (n int) {
	for _, file := range must.Get(filepath.Glob("/proc/self/fdinfo/*")) {
		info, _ := os.ReadFile(file) // The listing's own descriptor has closed.
		for _, entry := range regexp.MustCompile(`tfd: +(\d+)`).FindAllSubmatch(info, -1) {
			// The server's own timer may join Go's poller at any moment.
			if target, _ := os.Readlink("/proc/self/fd/" + string(entry[1])); strings.HasPrefix(target, "socket:") {
				n++
			}
		}
	}
	return n
}

func TestOnlyAMeshIsGatheredThroughReloadsAndUpgrades(t *testing.T) {
	g, h := newGateway(t, proxy.Options{}), newHop(t)
	g.Start()
	route := routeTo(meshName, h.addr)
	setMesh := func(mesh bool) {
		route.NotMesh = !mesh
		g.apply(route)
	}
	setMesh(false)
	peer, backend := g.link(meshName, h)
	converse(t, peer, backend)
	trickle := func() {
		time.Sleep(10 * time.Millisecond)
		message := make([]byte, 200)
		must.Get(backend.Write(message))
		must.Get(io.ReadFull(peer, message))
	}
	expectPrompt := func(when string) (calm int) {
		calm = epollEntries()
		for range 30 {
			if trickle(); epollEntries() > calm {
				t.Fatal("it is gathered", when)
			}
		}
		return epollEntries()
	}
	calm := expectPrompt("from the start")

	setMesh(true)
	testkit.Eventually(t, "a mesh to be gathered", func() bool { trickle(); return epollEntries() > calm })
	setMesh(false)
	testkit.Eventually(t, "a reload to end that", func() bool { trickle(); return epollEntries() <= calm })
	expectPrompt("after a reload")

	g = g.handOff(t, nil)
	must.Succeed(t, g.Ping(t.Context())) // The new loops add entries of their own as they start.
	converse(t, peer, backend)
	expectPrompt("after an upgrade")
}
