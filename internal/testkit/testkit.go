// Package testkit holds what the tests of several packages share: the real
// binary as a process, stand-ins for Receptor nodes, and real neighbours.
//
// A helper that takes a [testing.TB] fails the test on an error, and undoes
// its work when the test ends.
package testkit

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/ports"
)

// Patience bounds every wait. It is long because only a failing test uses it up.
const Patience = 60 * time.Second

// Eventually polls until done returns true. what completes "waiting for".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %v waiting for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Slow skips, under -short, a test that takes several seconds.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("skipped: too slow for -short")
	}
}

// Program returns the path of an outside program, or skips the test. With
// MESHGATE_TEST_REQUIRE_PROGRAMS=1 a missing program fails the test, except
// for receptor, which no distribution packages.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		return path
	}
	// Debian keeps daemons off an ordinary user's PATH.
	if path, err := exec.LookPath(filepath.Join("/usr/sbin", name)); err == nil {
		return path
	}
	if os.Getenv("MESHGATE_TEST_REQUIRE_PROGRAMS") == "1" {
		t.Fatalf("%s is required but is not on PATH", name)
	}
	t.Skipf("skipped: %s is not on PATH", name)
	return ""
}

// WantText fails the test for each part that text lacks.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// ShortDir returns a temporary directory whose path leaves room for the name
// of a Unix socket, which the path from t.TempDir may not.
func ShortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "mg")
	must.Succeed(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// WriteFile writes a file in dir and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// FreeAddr returns an address on 127.0.0.1 where nothing listens, on TCP or
// UDP, and which no other test takes until this one ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	reservation, err := ports.Reserve()
	must.Succeed(t, err)
	t.Cleanup(reservation.Release)
	return reservation.Address()
}

// Port returns the port of a host:port address.
func Port(t testing.TB, address string) int {
	t.Helper()
	_, text, err := net.SplitHostPort(address)
	must.Succeed(t, err)
	port, err := strconv.Atoi(text)
	must.Succeed(t, err)
	return port
}

// WaitListening dials a TCP address until it accepts.
func WaitListening(t testing.TB, address string) {
	t.Helper()
	Eventually(t, "a listener on "+address, func() bool {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}
