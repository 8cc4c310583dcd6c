package config

import (
	"net/netip"
	"strings"
	"testing"
)

func TestNodes(t *testing.T) {
	path := configPath(t)
	settings := mustParse(t, path, "nodes:\n- {name: Berlin, from: '203.0.113.7, 2001:db8::/48'}\n- exec-7\n")
	equal(t, settings.Nodes, []Node{
		{"Berlin", []netip.Prefix{netip.MustParsePrefix("203.0.113.7/32"), netip.MustParsePrefix("2001:db8::/48")}}, {Name: "exec-7"},
	})
	mentions(t, strings.Join(settings.WithClusterRoutes(nil).Warnings, "\n"), `"exec-7" will always be absent`)

	settings = mustParse(t, path, "tunnel: {cert: relay.crt, key: relay.key, client_ca: ca.crt}\nnodes: ['oslo, new york,', 'exec-*', {name: 'a, b'}]")
	equal(t, settings.Nodes, []Node{{Name: "oslo"}, {Name: "new york"}, {Name: "exec-*"}, {Name: "a, b"}})
	mentions(t, strings.Join(settings.WithClusterRoutes(nil).Warnings, "\n"), `"exec-*" is taken as one node's ID`)

	for text, want := range map[string]string{
		"nodes:\n- a\n- {name: a}":                  "already on line 2",
		"nodes: [{from: 10.0.0.1}]":                 "name",
		"nodes: [{name: a, from: berlin.example}]":  "nodes[0].from",
		"nodes: [" + strings.Repeat("x", 256) + "]": "255 bytes",
	} {
		if _, err := parseFile(path, "", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v", text, err)
		}
	}
}
