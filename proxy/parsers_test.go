package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/proxy/internal/backend"
	"github.com/meshgate/meshgate/tlsutil"
)

func compileHosts(hosts []string) *table {
	var config Config
	for _, host := range hosts {
		config.Routes = append(config.Routes, Route{Host: host})
	}
	return compile(config, backend.NewPool(backend.Options{}))
}

// slowMatch is the routing rule as the manual words it.
func slowMatch(hosts []string, name string) (best string) {
	name = strings.Map(func(r rune) rune {
		if r < 128 {
			return []rune(strings.ToLower(string(r)))[0]
		}
		return r
	}, strings.TrimSuffix(name, "."))
	for _, host := range hosts {
		if host == name {
			return host
		}
		below := strings.HasPrefix(host, "*.") && strings.HasSuffix(name, host[1:]) && len(name) >= len(host)
		if (below || host == "*") && len(host) > len(best) {
			best = host
		}
	}
	return best
}

func FuzzRouteMatch(f *testing.F) {
	f.Add("mesh.example.com *.example.com *.eu.example.com *", "A.eu.Example.com.")
	f.Add("*.com 203.0.113.7 ::1 bücher.example", ".com")
	f.Fuzz(func(t *testing.T, written, name string) {
		var hosts []string
		for text := range strings.FieldsSeq(written) {
			host, err := ParseHost(text)
			if err != nil {
				continue
			}
			if again, err := ParseHost(host); again != host {
				t.Fatalf("%q parses to %q, and that to %q (%v)", text, host, again, err)
			}
			hosts = append(hosts, host)
		}
		table, got := compileHosts(hosts), ""
		if r := table.match([]byte(name), netip.Addr{}); r != nil {
			got = r.Host
		}
		if want := slowMatch(hosts, name); got != want && name != "" && len(name) <= maxNameLength {
			t.Fatalf("%q matched %q of %q, want %q", name, got, hosts, want)
		}
	})
}

func BenchmarkRouteMatch(b *testing.B) {
	hosts := []string{"*.sites.example.com"}
	for i := range 10_000 {
		hosts = append(hosts, fmt.Sprintf("mesh-%d.example.com", i))
	}
	table := compileHosts(hosts)
	for kind, name := range map[string][]byte{"exact": []byte("Mesh-77.example.com"), "wildcard": []byte("a.b.sites.example.com")} {
		b.Run(kind, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if table.match(name, netip.Addr{}) == nil {
					b.Fatal("no match")
				}
			}
		})
	}
}

func FuzzProxyHeader(f *testing.F) {
	f.Add([]byte("PROXY TCP4 198.51.100.9 203.0.113.1 4000 443\r\nhello"), 9)
	f.Add([]byte("PROXY TCP6 2001:db8::9 ::ffff:203.0.113.1 4000 443\r\n"), 3)
	f.Add([]byte(proxyV2Signature+"\x21\x11\x00\x10\xc6\x33\x64\x09\xcb\x00\x71\x01\x0f\xa0\x01\xbb\x04\x00\x01\x00"), 15)
	f.Add([]byte(proxyV2Signature+"\x20\x00\x00\x00"), 0)
	f.Fuzz(func(t *testing.T, data []byte, cut int) {
		header, err := parseProxyHeader(data)
		if err != nil {
			if errors.Is(err, tlsutil.ErrIncomplete) && len(data) > proxyV2FixedSize+maxProxyV2Body {
				t.Fatalf("%d bytes are not enough", len(data))
			}
			return
		}
		if alone, err := parseProxyHeader(data[:header.size]); alone != header {
			t.Fatalf("what follows changed %v into %v (%v)", alone, header, err)
		}
		if _, err := parseProxyHeader(data[:uint(cut)%uint(header.size)]); !errors.Is(err, tlsutil.ErrIncomplete) {
			t.Fatalf("a part of a valid header gave %v", err)
		}
		for version := 1; version <= 2 && header.source.IsValid(); version++ {
			sent, err := formatProxyHeader(version, header.source, header.destination)
			if back, _ := parseProxyHeader(sent); err != nil || back.source != header.source {
				t.Fatalf("%v went on as %q (%v)", header, sent, err)
			}
		}
	})
}

func FuzzForwardedClient(f *testing.F) {
	f.Add("X-Forwarded-For: 10.0.0.1, 198.51.100.9:80\r\nForwarded: for=\"198.51.100.9\";by=x")
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	balancer, stranger := netip.MustParseAddrPort("10.0.0.1:1"), netip.MustParseAddrPort("203.0.113.9:1")
	f.Fuzz(func(t *testing.T, headers string) {
		head := requestHead([]byte("GET / HTTP/1.1\r\n" + headers + "\r\n\r\n"))
		request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
		if err != nil {
			return
		}
		if client, err := forwardedClient(request.Header, stranger, trusted); client != stranger {
			t.Fatalf("an untrusted source became %v (%v)", client, err)
		}
		request.Header.Add("X-Forwarded-For", stranger.Addr().String())
		if client, err := forwardedClient(request.Header, balancer, trusted); err == nil && client.Addr() != stranger.Addr() {
			t.Fatalf("a client behind the balancer became %v", client)
		}
	})
}
