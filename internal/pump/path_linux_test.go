package pump

import (
	"math"
	"testing"

	"golang.org/x/sys/unix"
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
