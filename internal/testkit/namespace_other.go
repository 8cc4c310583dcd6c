//go:build !linux

package testkit

import (
	"os/exec"
	"testing"
)

func unshareNetwork(t testing.TB, _ *exec.Cmd) {
	t.Skip("skipped: only Linux has network namespaces")
}
