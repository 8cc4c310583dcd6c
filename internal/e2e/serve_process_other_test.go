//go:build !linux

package e2e

import (
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

func serveExpectIdle(t *testing.T, _ *testkit.Gateway) {
	t.Log("CPU use is checked only on Linux")
}
