//go:build linux

package systemd

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// The test plays a hop: it has two links and no work of its own, and an upload passes through it.
func TestTheRoleWaitsForAnUploadThroughAHop(t *testing.T) {
	testkit.Slow(t)
	ansible, c := testkit.Program(t, "ansible"), newControlNode(t)
	testkit.Program(t, "ss")
	socket := filepath.Join(testkit.ShortDir(t), "receptor.sock")
	control := must.Get(net.Listen("unix", socket))
	defer control.Close()
	var reloads atomic.Int32
	go func() {
		for conn, err := control.Accept(); err == nil; conn, err = control.Accept() {
			fmt.Fprintln(conn, "Receptor Control, node hop")
			command, _ := bufio.NewReader(conn).ReadString('\n') // Without one, it only asks who this is.
			if command == "reload\n" {
				reloads.Add(1)
			}
			fmt.Fprintln(conn, map[string]string{
				"status\n":    `{"Connections": [{"NodeID": "mesh"}, {"NodeID": "exec"}], "KnownConnectionCosts": {"mesh": {}, "hop": {}, "exec": {}}}`,
				"work list\n": `{}`,
				"reload\n":    `{"Success": true}`,
			}[command])
			conn.Close()
		}
	}()
	mesh := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer mesh.Close()
	near, far := must.Get(net.Dial("tcp", mesh.Addr().String())), must.Get(mesh.Accept())
	defer near.Close()
	defer far.Close()
	var tenth atomic.Int32 // The bytes of each tenth of a second.
	go func() { _, _ = io.Copy(io.Discard, near) }()
	go func() {
		for err := error(nil); err == nil; time.Sleep(100 * time.Millisecond) {
			_, err = far.Write(make([]byte, tenth.Load()))
		}
	}()
	redial := func() testkit.Result {
		args := fmt.Sprintf("socket=%s port=%d timeout=1", socket, testkit.Port(t, mesh.Addr().String()))
		return testkit.RunCommand(t, process.Command([]string{ansible, "localhost", "-m", "meshgate.meshgate.receptor_link", "-a", args},
			[]string{"ANSIBLE_HOME=" + c.dir, "ANSIBLE_COLLECTIONS_PATH=" + c.dir, "PYTHONDONTWRITEBYTECODE=1", "LC_ALL=C.UTF-8"}))
	}

	tenth.Store(4000)
	if result := redial(); !strings.Contains(result.Stdout, "an upload to a node behind this one") || reloads.Load() != 0 {
		t.Fatalf("%d reloads: %v", reloads.Load(), result)
	}
	tenth.Store(100)
	if result := redial(); result.Code != 0 || reloads.Load() != 1 {
		t.Fatalf("%d reloads: %v", reloads.Load(), result)
	}
}
