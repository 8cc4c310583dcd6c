package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

func TestOnlyLossyDistantLinksWithoutBBRGetAHint(t *testing.T) {
	const far = 100 * time.Millisecond
	got := hints([]proxy.ConnInfo{
		{Node: "lossy", RTT: far, Loss: 0.01, CongestionControl: "cubic"},
		{Node: "clean", RTT: far, CongestionControl: "cubic"},
		{Node: "near", RTT: time.Millisecond, Loss: 0.01, CongestionControl: "cubic"},
		{Node: "served", RTT: far, Loss: 0.01, CongestionControl: "bbr"},
		{Site: "ship", RTT: far, Loss: 0.01, CongestionControl: "reno", Transport: "quic"},
	})
	if len(got) != 2 || !strings.Contains(got[0], "(lossy)") || !strings.Contains(got[0], "modprobe tcp_bbr") ||
		!strings.Contains(got[1], "(ship)") || !strings.Contains(got[1], "tls carrier") {
		t.Errorf("got %q", got)
	}
}
