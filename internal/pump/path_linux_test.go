package pump

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestOnlyALongPathGainsFromBBR(t *testing.T) {
	for name, path := range map[string]struct {
		info unix.TCPInfo
		want bool
	}{
		"next door":                       {unix.TCPInfo{Min_rtt: 200, Rtt: 250}, false},
		"next door, and lossy":            {unix.TCPInfo{Min_rtt: 200, Rtt: 250, Total_retrans: 50}, false},
		"with late acknowledgements":      {unix.TCPInfo{Min_rtt: 200, Rtt: 30_000}, false},
		"with needless retransmissions":   {unix.TCPInfo{Min_rtt: 200, Rtt: 30_000, Total_retrans: 9, Dsack_dups: 9}, false},
		"not yet measured":                {unix.TCPInfo{Min_rtt: math.MaxUint32}, false},
		"far":                             {unix.TCPInfo{Min_rtt: 50_000, Rtt: 50_000}, true},
		"far and lossy, behind a gateway": {unix.TCPInfo{Min_rtt: 200, Rtt: 90_000, Total_retrans: 5}, true},
	} {
		if got := gainsFromBBR(&path.info); got != path.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAMissingCongestionControlIsAskedForOnceASecond(t *testing.T) {
	fd := must.Get(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	defer closeFD(fd)
	c := optionalCongestion{name: "missing"}
	if c.set(fd, time.Minute) {
		t.Fatal("the kernel took a name that it lacks")
	}
	c.name = "reno" // As if the module had been loaded.
	if early, later := c.set(fd, time.Minute+time.Second/2), c.set(fd, time.Minute+time.Second); early || !later {
		t.Errorf("set within the second: %v, and after it: %v", early, later)
	}
}

func TestACongestionControlMayBeWrittenAsItsModule(t *testing.T) {
	for _, text := range []string{"bbr", "BBR", "tcp_bbr"} {
		if got, err := ParseCongestion(text); got != "bbr" {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}
