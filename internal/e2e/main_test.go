// Package e2e tests the real binary from outside, beside real neighbours.
//
// A file's name begins with its feature: awx, backends, cli, doctor, drain, relay, reload, restart,
// serve, service, site, status, tunnel or upgrade. They share a package, so that the binary is linked once.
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
