package config

import (
	"strings"
	"testing"
)

// FuzzParseFile checks that a file gives either an error that is located and
// fit for a terminal, or settings that the proxy accepts.
func FuzzParseFile(f *testing.F) {
	f.Add([]byte(fullSample()))
	f.Add([]byte(aliasTower(3, 2)))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	for _, mistake := range mistakes {
		f.Add([]byte(mistake.text))
	}
	path := configPath(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		settings, err := parseFile(path, "", data)
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !strings.HasPrefix(line, path+":") || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' }) {
					t.Fatalf("bad error line %q", line)
				}
			}
			return
		}
		for i, route := range settings.Proxy.Routes {
			settings.Proxy.Routes[i].AllowPlaintext = false // It needs the relay's handler.
			relay, relayed := settings.Relays[route.Host]
			if relayed && relay.ClientCA == "" && !relay.AllowUnauthenticated || route.AllowPlaintext != relay.AllowUnauthenticated {
				t.Fatalf("route %+v with relay %+v is open without saying so", route, relay)
			}
			if again, err := parseRouteHost(route.Host); err != nil || again != route.Host || len(route.Backends) == 0 {
				t.Fatalf("route %+v is not canonical: %v", route, err)
			}
		}
		if err := settings.Proxy.Validate(); err != nil {
			t.Fatalf("the proxy refuses what the reader took: %v", err)
		}
	})
}
