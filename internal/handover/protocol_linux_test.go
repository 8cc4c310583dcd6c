package handover

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Version 1 of the protocol as it is on the wire. Released binaries speak it,
// so these lines never change.
const (
	wireOffer    = `{"step":"offer","protocol":1,"parts":["nodes"],"executable":"%s","process_group":%d,"sockets":[{"role":"proxy","address":":443","fd":4},{"role":"metrics","address":":9090","fd":5},{"role":"control","address":"","fd":6},{"role":"tunnel","address":":443","fd":7},{"role":"activated","address":"[::]:8443","fd":8}]}`
	wireReady    = `{"step":"ready","protocol":1,"pid":%d,"version":"1.2.3"}`
	wireAck      = `{"step":"ack"}`
	wireCommit   = `{"step":"commit"}`
	wireServing  = `{"step":"serving"}`
	wireReleased = `{"step":"released"}`
	wireFailed   = `{"step":"failed","error":"no such key"}`
	wireVariable = "_MESHGATE_UPGRADE_FD=3"

	// state is a snapshot without frames.
	state = "MGHO\x00\x01\x00\x00\x00\x00\x00\x00"
)

var offered = []Socket{
	{Role: RoleProxy, Address: ":443", FD: 4},
	{Role: RoleMetrics, Address: ":9090", FD: 5},
	{Role: RoleControl, FD: 6},
	{Role: RoleTunnel, Address: ":443", FD: 7},
	{Role: RoleActivated, Address: "[::]:8443", FD: 8},
}

func TestMain(m *testing.M) {
	if slices.Contains(os.Environ(), wireVariable) {
		os.Exit(playSuccessor(os.Args[1]))
	}
	goleak.VerifyTestMain(m)
}

func frame(text string) string {
	return string(binary.BigEndian.AppendUint32(nil, uint32(len(text)))) + text
}

func expect(channel io.Reader, want string) error {
	got := make([]byte, len(want))
	if n, err := io.ReadFull(channel, got); err != nil || string(got) != want {
		return errors.Join(fmt.Errorf("got %q, want %q", got[:n], want), err)
	}
	return nil
}

// playSuccessor is a new process that knows only the wire.
func playSuccessor(part string) int {
	channel := must.Get(openChannel(3))
	group, _ := syscall.Getpgid(os.Getppid())
	check := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(99)
		}
	}
	check(expect(channel, frame(fmt.Sprintf(wireOffer, os.Args[0], group))))
	for _, line := range []struct{ name, hear, say string }{
		{"ready", "", fmt.Sprintf(wireReady, os.Getpid())},
		{"ack", "", wireAck},
		{"serving", frame(wireCommit), wireServing},
	} {
		check(expect(channel, line.hear))
		if line.name == "ack" {
			_, err := readSnapshot(overChannel(channel))
			check(err)
		}
		switch part {
		case "exit before " + line.name:
			return 7
		case "hang before " + line.name:
			time.Sleep(time.Hour)
		case "refuse before " + line.name:
			line.say = wireFailed
		case "future before " + line.name:
			line.say = `{"step":"ready","protocol":2}`
		}
		_, err := io.WriteString(channel, frame(line.say))
		check(err)
	}
	check(expect(channel, frame(wireReleased)))
	return 0
}

// fakeProxy notes whether the new process was alive when it had to thaw.
type fakeProxy struct {
	pid             int
	thawedBesideNew bool
}

func (*fakeProxy) CanMove() error         { return nil }
func (*fakeProxy) Restore(Snapshot) error { return nil }

func (p *fakeProxy) Freeze() (Snapshot, func(bool), error) {
	thaw := func(moved bool) { p.thawedBesideNew = !moved && syscall.Kill(p.pid, 0) == nil }
	return Snapshot{Connections: slices.Repeat([]Connection{{sockets: [2]int{syscall.Stderr}}}, 5)}, thaw, nil
}

func startSuccessor(t *testing.T, part string, proxy *fakeProxy) *Successor {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	plan := Plan{Executable: self, Args: []string{part}, State: State{Parts: []Part{{Name: "nodes"}}, Connections: proxy}, ReadyTimeout: time.Minute, FreezeTimeout: time.Minute}
	if part == "hang before ready" {
		plan.ReadyTimeout = 100 * time.Millisecond
	} else if strings.HasPrefix(part, "hang") {
		plan.FreezeTimeout = 100 * time.Millisecond
	}
	for _, socket := range offered {
		socket.FD = syscall.Stderr
		plan.Sockets = append(plan.Sockets, socket)
	}
	successor, err := start(plan)
	if err != nil {
		t.Fatal(err)
	}
	return successor
}

func TestOldProcessSpeaksVersion1(t *testing.T) {
	t.Parallel()
	successor := startSuccessor(t, "succeed", &fakeProxy{})
	err := successor.handOver(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	successor.Release()
	successor.Close()
	<-successor.exited
	if successor.Moved != 5 || successor.Pause <= 0 || successor.Version != "1.2.3" || successor.PID != successor.exit.Pid() || !successor.exit.Success() {
		t.Errorf("moved %d in %s to version %q, process %d, %s", successor.Moved, successor.Pause, successor.Version, successor.PID, successor.exit)
	}
}

func TestAFailedSuccessorIsReapedBeforeTheThaw(t *testing.T) {
	for part, want := range map[string]string{
		"exit before ready":   "ended (exit status 7) before it was ready",
		"hang before ready":   "hung for 100ms before it was ready",
		"refuse before ready": "refused: no such key",
		"future before ready": "version 2 of the upgrade protocol",
		"exit before ack":     "ended (exit status 7) before it took the connections",
		"hang before ack":     "hung for 100ms",
		"refuse before ack":   "refused: no such key",
		"exit before serving": "as it began to serve",
		"hang before serving": "hung for 100ms",
	} {
		t.Run(part, func(t *testing.T) {
			t.Parallel()
			proxy := &fakeProxy{}
			successor := startSuccessor(t, part, proxy)
			proxy.pid = successor.process.Pid
			err := successor.handOver(t.Context())
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			if proxy.thawedBesideNew || successor.exit == nil {
				t.Error("the new process outlived the freeze")
			}
		})
	}
}

// meet returns the old process's end of a channel, after its offer.
func meet(t *testing.T, offer string) (*net.UnixConn, *Predecessor, error) {
	t.Helper()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	old, oldErr := openChannel(pair[0])
	channel, err := openChannel(pair[1])
	if err := errors.Join(oldErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { old.Close(); channel.Close() })
	fmt.Fprint(old, frame(offer))
	predecessor, err := readOffer(channel)
	return old, predecessor, err
}

func TestNewProcessSpeaksVersion1(t *testing.T) {
	for name, c := range map[string]struct {
		hears  string
		starts bool
	}{
		"the old process commits":           {state + frame(wireCommit) + frame(wireReleased), true},
		"it dies after sending everything":  {state, true},
		"it dies before sending everything": {state[:3], false},
	} {
		t.Run(name, func(t *testing.T) {
			old, predecessor, err := meet(t, fmt.Sprintf(wireOffer, "/usr/bin/meshgate", 0))
			if err != nil || predecessor.offer.Executable != "/usr/bin/meshgate" || !slices.Equal(predecessor.offer.Sockets, offered) {
				t.Fatalf("got %+v, %v", predecessor, err)
			}
			fmt.Fprint(old, c.hears)
			if err := old.CloseWrite(); err != nil {
				t.Fatal(err)
			}
			started := false
			_, err = predecessor.takeOver("1.2.3", State{Connections: &fakeProxy{}}, func() { started = true })
			if started != c.starts || (err == nil) != c.starts {
				t.Fatalf("started: %t, error: %v", started, err)
			}
			says := frame(fmt.Sprintf(wireReady, os.Getpid()))
			if started {
				predecessor.AwaitRelease(func(io.Reader) {})
				says += frame(wireAck) + frame(wireServing)
			} else {
				predecessor.Refuse(errors.New("no such key"))
				says += frame(wireFailed)
			}
			if err := expect(old, says); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestOffersOfOtherReleases(t *testing.T) {
	if _, _, err := meet(t, `{"step":"offer","protocol":1,"parts":["nodes"],"precopy":true,"added_later":true}`); err != nil {
		t.Errorf("an unknown field: %v", err)
	}
	old, _, err := meet(t, `{"step":"offer","protocol":1}`)
	if _, told := receive(old, stepReady); !errors.Is(err, errTooOld) || told == nil || !strings.Contains(told.Error(), "stop meshgate") {
		t.Errorf("the offer of decc615: %v, and the old process heard %v", err, told)
	}
	old, _, err = meet(t, `{"step":"offer","protocol":2}`)
	if _, told := receive(old, stepReady); err == nil || told == nil || !strings.Contains(told.Error(), "version 2") {
		t.Errorf("an unknown version: %v, and the old process heard %v", err, told)
	}
}

func FuzzReceiveTakesOneMessage(f *testing.F) {
	for _, text := range []string{fmt.Sprintf(wireOffer, "/m", 1), wireAck, wireFailed, "null", "{"} {
		f.Add([]byte(frame(text) + state))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		channel := bytes.NewReader(data)
		m, err := receive(channel, stepOffer)
		if err == nil && (m.Protocol != protocolVersion || len(data)-channel.Len() != 4+int(binary.BigEndian.Uint32(data))) {
			t.Errorf("accepted %+v and left %d of %d bytes", m, channel.Len(), len(data))
		}
	})
}
