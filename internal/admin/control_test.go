//go:build unix

package admin

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func startControl(t *testing.T, listener net.Listener, control *ControlServer) *ControlServer {
	control.Start(listener)
	t.Cleanup(func() { _ = control.Shutdown(context.Background()) })
	return control
}

func listenInTemp(t *testing.T) (*net.UnixListener, Client) {
	path := filepath.Join(testkit.ShortDir(t), "run", socketName)
	return must.Get(ListenControl(path, false)), Client{Socket: path}
}

func TestCommands(t *testing.T) {
	listener, client := listenInTemp(t)
	startControl(t, listener, &ControlServer{
		Gateway: crowdedGateway(10000),
		Reload:  func() (string, error) { return "2 routes", nil },
		Upgrade: func() (string, error) { return "", errors.New("the new binary crashed") },
	})
	ctx := t.Context()
	if got := len(must.Get(client.Status(ctx, Filter{})).Connections); got != 10000 {
		t.Errorf("got %d connections", got)
	}
	// exec-99, exec-990 to exec-999, and exec-9900 to exec-9999.
	if got := must.Get(client.Status(ctx, Filter{Node: "exec-99*", Limit: 11})); len(got.Connections) != 11 || got.Omitted != 100 {
		t.Errorf("got %d connections and %d omitted", len(got.Connections), got.Omitted)
	}
	if err := client.Disconnect(ctx, 7); err != nil {
		t.Error(err)
	}
	wantError(t, client.Disconnect(ctx, 7), "no connection has the ID 7")
	if got := must.Get(client.Reload(ctx)); got != "2 routes" {
		t.Errorf("got %q", got)
	}
	_, err := client.Upgrade(ctx)
	wantError(t, err, "the new binary crashed")
}

func TestBadRequestsGetAnError(t *testing.T) {
	listener, client := listenInTemp(t)
	startControl(t, listener, &ControlServer{Gateway: sampleGateway()})
	for sent, want := range map[string]string{
		"GET / HTTP/1.1\r\n\r\n":                              "one JSON object",
		`{"command":"` + strings.Repeat("x", maxRequestBytes): "at most 16384 bytes",
		`{"command":"explode"}`:                               "has no command",
		`{"command":"status","filter":{"peer":"x"}}`:          "not an IP address",
	} {
		conn := must.Get(net.Dial("unix", client.Socket))
		_, _ = io.WriteString(conn, sent)
		if got, _ := io.ReadAll(conn); !strings.Contains(string(got), want) {
			t.Errorf("%.30q: got %s", sent, got)
		}
		_ = conn.Close()
	}
}

func TestSocketIsPrivateAndGoesAtShutdown(t *testing.T) {
	listener, client := listenInTemp(t)
	if mode := must.Get(os.Stat(client.Socket)).Mode().Perm(); mode != 0o600 {
		t.Errorf("mode %o", mode)
	}
	if err := startControl(t, listener, &ControlServer{}).Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(client.Socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
	_, err := client.Reload(t.Context())
	wantError(t, err, "no gateway is listening on "+client.Socket)
}

func TestUpgradeIsAnsweredByTheOldServerAndTheSocketStays(t *testing.T) {
	listener, client := listenInTemp(t)
	file := must.Get(listener.File())
	inherited := must.Get(net.FileListener(file))
	_ = file.Close()

	asked, finish, answered := make(chan struct{}), make(chan struct{}), make(chan string)
	old := startControl(t, listener, &ControlServer{Upgrade: func() (string, error) {
		close(asked)
		<-finish
		return "upgraded", nil
	}})
	go func() { answered <- must.Get(client.Upgrade(t.Context())) }()
	<-asked
	stopped := make(chan error)
	go func() { stopped <- old.Shutdown(t.Context()) }()
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) { // waits for Shutdown to begin
		t.Fatal(err)
	}
	close(finish)
	if got, err := <-answered, <-stopped; got != "upgraded" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	startControl(t, inherited, &ControlServer{Gateway: sampleGateway(), Version: "new"})
	if got := must.Get(client.Status(t.Context(), Filter{})).Version; got != "new" {
		t.Errorf("answered by %q", got)
	}
}

func TestClientGivesUpOnAHungGateway(t *testing.T) {
	listener, client := listenInTemp(t)
	ctx, cancel := context.WithCancel(t.Context())
	startControl(t, listener, &ControlServer{Reload: func() (string, error) {
		cancel()
		<-t.Context().Done()
		return "", nil
	}})
	_, err := client.Reload(ctx)
	wantError(t, err, "did not answer in time")
}

func TestOneOfManyReplacesAStaleSocket(t *testing.T) {
	dead, client := listenInTemp(t)
	_ = dead.Close()
	var winners atomic.Int32
	var starters sync.WaitGroup
	for range 4 {
		starters.Go(func() {
			listener, err := ListenControl(client.Socket, false)
			if err == nil {
				winners.Add(1)
				t.Cleanup(func() { _ = listener.Close() })
			} else if !errors.Is(err, errSocketInUse) {
				t.Error(err)
			}
		})
	}
	starters.Wait()
	if winners.Load() != 1 {
		t.Errorf("%d gateways got the socket", winners.Load())
	}
}

func TestListenRefusesBadPaths(t *testing.T) {
	directory := testkit.ShortDir(t)
	notes := filepath.Join(directory, "notes")
	_ = must.Get(os.Create(notes)).Close()
	_, err := ListenControl(notes, false)
	wantError(t, err, "something other than a socket")
	if !must.Get(os.Stat(notes)).Mode().IsRegular() {
		t.Error("the file was replaced")
	}
	_, err = ListenControl(filepath.Join(directory, strings.Repeat("x", 200)), false)
	wantError(t, err, "the system allows")

	t.Chdir(directory)
	defer must.Get(ListenControl("@gate", false)).Close()
	if _, err := os.Stat("@gate"); err != nil {
		t.Errorf("the socket is abstract, and so open to all: %v", err)
	}
}

func TestDefaultPath(t *testing.T) {
	if checkPrivate(serviceDirectory) == nil {
		t.Skip("this user owns " + serviceDirectory + ", which a test must not touch")
	}
	shared := testkit.ShortDir(t)
	if err := errors.Join(os.Mkdir(shared+"/meshgate", 0o700), os.Chmod(shared+"/meshgate", 0o777)); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ name, run, wantIn string }{
		{"a login session", testkit.ShortDir(t), "XDG_RUNTIME_DIR"},
		{"a container", "", "TMPDIR"},
		{"a directory that others can write to", shared, "TMPDIR"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("TMPDIR", testkit.ShortDir(t))
			t.Setenv("XDG_RUNTIME_DIR", test.run)
			t.Setenv("HOME", "")
			listener := must.Get(ListenControl("", false))
			startControl(t, listener, &ControlServer{Gateway: sampleGateway()})
			path := listener.Addr().String()
			if paths, _ := (Client{}).paths(); paths[0] != path || !strings.HasPrefix(path, os.Getenv(test.wantIn)) {
				t.Fatalf("the gateway listens on %s, and clients start at %s", path, paths[0])
			}
			if _, err := (Client{}).Status(t.Context(), Filter{}); err != nil {
				t.Error(err)
			}
			if _, err := ListenControl("", false); !errors.Is(err, errSocketInUse) {
				t.Errorf("a second gateway got %v", err)
			}
		})
	}
}
