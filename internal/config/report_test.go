package config

import (
	"encoding/json"
	"strings"
	"testing"
)

// The report uses the file's keys, so reading it back shows that it leaves nothing out.
func TestReportReadsBackAsTheSameSettings(t *testing.T) {
	path := configPath(t)
	original := mustParse(t, path, fullSample())
	var out strings.Builder
	if err := original.WriteJSON(&out); err != nil || !json.Valid([]byte(out.String())) {
		t.Fatal(err, out.String())
	}
	asFile := strings.NewReplacer(`"source": "file"`, "", `"warnings": []`, "").Replace(out.String())
	again := mustParse(t, path, asFile)
	routes := original.Proxy.Routes
	original.Proxy.Routes = append(routes[2:], routes[:2]...) // sorted by host
	equal(t, again, original)
}

func TestTables(t *testing.T) {
	var out strings.Builder
	if err := mustParse(t, configPath(t), fullSample()).WriteTables(&out); err != nil {
		t.Fatal(err)
	}
	equal(t, out.String(), `LISTENER        PROTOCOL  OPTIONS
:443            tls       accept_proxy_from=10.0.0.0/8 congestion_control=system
127.0.0.1:8080  ws        trust_forwarded_from=10.1.0.0/16
:8443           quic      -

HOST               MODE         BACKENDS                 SOURCE  OPTIONS
*.lb.example.com   relay        hop-d:27199              file    backend_protocol=tls allow_unauthenticated
mesh.example.com   passthrough  hop-a:27200,hop-b:27199  file    allow_from=203.0.113.0/24,2001:db8::7/128 balance=least_connections send_proxy=v2
relay.example.com  relay        hop-c:27199              file    backend_protocol=wss allow_nodes=Exec-* deny_nodes=Exec-7
`)
}
