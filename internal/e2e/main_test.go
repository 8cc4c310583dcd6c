// Package e2e tests the real binary from outside, beside real neighbours.
package e2e

import (
	"flag"
	"runtime"
	"strconv"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// atOnce is how many tests run side by side, unless -parallel says otherwise. They
// mostly wait, for timers and for other processes, so one for each core is too few.
const atOnce = 6

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", strconv.Itoa(max(atOnce, runtime.GOMAXPROCS(0)))) // The command line is parsed later.
	testkit.Main(m)
}
