package e2e

import (
	"fmt"
	"net"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func TestProbesOfBlackHoledBackendsLeaveDescriptorsForOtherRoutes(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "nft")
	if !testkit.InNamespace(t) {
		return
	}
	const holes = 120
	network := testkit.OwnNamespace(t)
	network.Run("nft", "add table inet hole; add chain inet hole in { type filter hook input priority 0; }; add rule inet hole in ip daddr 127.0.9.0/24 drop")
	args := serveEchoRoute(t)
	for i := range holes {
		args = append(args, "--route", fmt.Sprintf("hole%d.example.com=127.0.9.%d:27199", i, i+1))
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:   args,
		Config: "timeouts: {dial: 2s, hello: 1m, backend_wait: 2m, backend_reply: 1m}",
		Prefix: serveShell("ulimit -n 1024"),
	})
	var held net.Conn
	for i := range holes {
		held = serveDial(t, gateway.Addr())
		_, err := held.Write(serveHello(fmt.Sprintf("hole%d.example.com", i)))
		must.Succeed(t, err)
	}
	testkit.Eventually(t, "every hole to be down", func() bool { return len(gateway.Logs("backend down")) >= holes })
	time.Sleep(2 * time.Second) // As long as one probe may last, so that they overlap fully.
	for range 250 {
		serveOpen(t, gateway.Addr(), serveHost)
	}

	returned := serveEcho(t, fmt.Sprintf("127.0.9.%d:27199", holes))
	network.Run("nft", fmt.Sprintf("insert rule inet hole in ip daddr 127.0.9.%d accept", holes))
	gateway.WaitLog("backend up", "backend", returned)
	_, err := held.Read(make([]byte, 1))
	must.Succeed(t, err)
}

// serveNames answers every A query with 127.0.0.1, unless it is silent.
func serveNames(t *testing.T, host string, silent bool) {
	socket, err := net.ListenPacket("udp", host+":53")
	must.Succeed(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() {
		for buf := make([]byte, 1500); !silent; {
			n, from, err := socket.ReadFrom(buf)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buf[:n]) != nil {
				return
			}
			message.Response, message.Authoritative = true, true
			if question := message.Questions[0]; question.Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
					Body:   &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}},
				}}
			}
			reply, _ := message.Pack()
			_, _ = socket.WriteTo(reply, from)
		}
	}()
}

func TestAHopIsReachedPastASilentNameserver(t *testing.T) {
	t.Parallel()
	unshare := testkit.Program(t, "unshare")
	if !testkit.InNamespace(t) {
		return
	}
	serveNames(t, "127.0.0.2", true)
	serveNames(t, "127.0.0.3", false)
	resolvConf := testkit.WriteFile(t, t.TempDir(), "resolv.conf", "nameserver 127.0.0.2\nnameserver 127.0.0.3\noptions timeout:2\n")
	private := append([]string{unshare, "--mount", "--propagation", "private"}, serveShell("mount --bind "+resolvConf+" /etc/resolv.conf")...)
	if result := testkit.RunCommand(t, process.Command(append(private, "true"), nil)); result.Code != 0 {
		t.Skipf("skipped: cannot make a mount namespace: %v", result)
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{
		Args:   []string{"--route", fmt.Sprintf("%s=hop.test:%d", serveHost, testkit.Port(t, serveEcho(t, "127.0.0.1:0")))},
		Config: "timeouts: {dial: 1s, backend_wait: 1m, backend_reply: 1m}",
		Prefix: private,
	})
	for range 2 {
		serveOpen(t, gateway.Addr(), serveHost)
	}
}
