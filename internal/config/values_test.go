package config

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// checkParser tries parse on texts that it must read, and on some that it must refuse.
func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad ...string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); err != nil || got != want {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range bad {
		if got, err := parse(text); err == nil {
			t.Errorf("%q gives %v; want an error", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	checkParser(t, ParseDuration, map[string]time.Duration{
		"0": 0, "0s": 0, "500ms": time.Second / 2, ".5s": time.Second / 2, "10S": 10 * time.Second, "10 sec": 10 * time.Second,
		"1.5 Minutes": 90 * time.Second, "1h 30min": 90 * time.Minute, "1h30m": 90 * time.Minute, "2d": 48 * time.Hour,
	}, "", "30", "1h30", "1,5s", "-1s", "s", "1 month", "366d", "00:30", "inf", "NaN", "1e400s")
}

func TestDurationsThatGoPrintsReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Range(0, int64(30*day)).Draw(t, "duration"))
		if got, err := ParseDuration(want.String()); err != nil || got != want {
			t.Fatalf("%v gives %v, %v", want, got, err)
		}
	})
}

func TestCounts(t *testing.T) {
	checkParser(t, parseCount, map[string]int{
		"0": 0, "010": 10, "10000": 10000, "10,000": 10000, "10_000": 10000, "10 000": 10000, "20.0": 20, "1e+06": 1_000_000,
	}, "", "-1", "1.5", "1.000", "1,5", "10k", "0x10", "1e-1", "1e99", "99999999999999999999")
}

func TestRouteHosts(t *testing.T) {
	checkParser(t, parseRouteHost, map[string]string{
		"*": "*", "*.Example.com:443": "*.example.com", "https://a.example/": "a.example",
		"2001:DB8::7": "2001:db8::7", "wss://[2001:db8::7]:443": "2001:db8::7", "203.0.113.7:443": "203.0.113.7",
	}, "", "wss://", "ftp://a", "wss://user@a", "a:port", "a.*.com", "${HOST}")
}

func TestListenAddresses(t *testing.T) {
	checkParser(t, parseListenAddress, map[string]string{
		"443": ":443", "*:443": ":443", "0.0.0.0:0443": "0.0.0.0:443", "[::]:443": "[::]:443", "LocalHost:0": "localhost:0",
	}, "", "-1", "::1", ":https", "a b:1", "*.a:1")
}

func TestMappedNetworksMatchPlainAddresses(t *testing.T) {
	equal(t, must.Get(ParseNetwork("::ffff:10.0.0.0/104")).String(), "10.0.0.0/8")
	equal(t, must.Get(ParseNetwork("::ffff:10.0.0.1")).String(), "10.0.0.1/32")
}

func TestMemory(t *testing.T) {
	for text, want := range map[string]int64{
		"256MiB": 256 << 20, "256Mi": 256 << 20, "256 mib": 256 << 20, "1.5GiB": 3 << 29, "64MB": 64e6, "64m": 64e6,
		"2048KiB": 2 << 20, "268435456": 256 << 20, "2.68435456e+08": 256 << 20, "0": 0, "1TiB": 1 << 40,
	} {
		if got, err := ParseMemory(text); got != want || err != nil {
			t.Errorf("%q is %d (%v), want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"256": "needs a unit", "512KiB": "from 1MiB", "2TiB": "to 1TiB", "1e999": "to 1TiB", "-1MiB": "such as", "25%": "such as", "": "such as",
	} {
		if _, err := ParseMemory(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
