// Package e2e tests the real binary from outside, beside real neighbours.
package e2e

import (
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
