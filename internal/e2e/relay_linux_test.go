package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestRelayConnectionsStayBehindInAnUpgrade(t *testing.T) {
	r := startRelayRig(t, "")
	passthrough := r.peer("direct", "pass.example.com").Connect(t)
	var relayed []*testkit.Link
	for i := range 4 {
		relayed = append(relayed, r.peer(fmt.Sprint("exec-", i), relayHost).Connect(t))
	}
	relayEcho(t, relayed...)

	began := time.Now()
	result := r.Control("upgrade")
	if result.Code != 0 || !strings.Contains(result.Stdout, "moved 1 connection") || !strings.Contains(result.Stdout, "4 relay connections") {
		t.Fatalf("upgrade: %+v", result)
	}
	for i, link := range relayed {
		if code := relayCloseCode(link); code != websocket.CloseGoingAway {
			t.Errorf("close code %d", code)
		}
		r.WaitLog("connection closed", "reason", "shutdown", "node", fmt.Sprint("exec-", i))
	}
	if took := time.Since(began); took < 2*time.Second {
		t.Errorf("all were closed within %v, though drain is 4s", took)
	}
	relayEcho(t, passthrough, r.peer("exec-0", relayHost).Connect(t))
}
