package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func BenchmarkLoad(b *testing.B) {
	formats := []struct{ name, head, route, tail string }{
		{"yaml", "routes:\n", "  - host: mesh-%d.example.com\n    backends: [\"hop-%[1]d:27199\", spare]\n", ""},
		{"json", `{"routes":[`, `{"host":"mesh-%d.example.com","backends":["hop-%[1]d:27199","spare"]},`, `{"host":"*","backends":"hop"}]}`},
		{"aliases", "x-a: &a {backends: [hop, spare]}\nroutes:\n", "  # A comment.\n  - {<<: *a, host: mesh-%d.example.com}\n", ""},
	}
	for _, format := range formats {
		for _, routes := range []int{10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", format.name, routes), func(b *testing.B) {
				var text strings.Builder
				for i := range routes {
					fmt.Fprintf(&text, format.route, i)
				}
				flags := &Flags{Config: configPath(b)}
				writeFile(b, flags.Config, format.head+text.String()+format.tail)
				b.ReportAllocs()
				for b.Loop() {
					if loaded := len(must.Get(Load(flags)).Proxy.Routes); loaded < routes {
						b.Fatalf("loaded %d routes", loaded)
					}
				}
			})
		}
	}
}
