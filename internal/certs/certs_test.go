package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type fixture struct {
	*Store
	t         *testing.T
	ca        *pki.CA
	cert, key string

	mu  sync.Mutex
	out bytes.Buffer
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	dir := t.TempDir()
	f := &fixture{t: t, ca: must.Get(pki.NewCA("mesh")), cert: filepath.Join(dir, "a.crt"), key: filepath.Join(dir, "a.key")}
	f.Store = NewStore(slog.New(slog.NewTextHandler(f, nil)))
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.out.Write(line)
}

func (f *fixture) logged(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.out.String(), text)
}

func (f *fixture) save(file string, content ...[]byte) {
	if err := os.WriteFile(file, slices.Concat(content...), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) install(lifetime time.Duration) *x509.Certificate {
	leaf := must.Get(f.ca.Issue(pki.Request{CommonName: "relay", NotAfter: time.Now().Add(lifetime)}))
	f.save(f.cert, leaf.CertPEM)
	f.save(f.key, leaf.KeyPEM)
	return leaf.TLS.Leaf
}

func (f *fixture) await(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatal("gave up waiting for", what)
		}
	}
}

const longLife = 3 * expiryNotice

func TestKeyPairFollowsItsFiles(t *testing.T) {
	f := newFixture(t)
	f.install(longLife)
	pair := must.Get(f.KeyPair(f.cert, f.key))
	for _, lifetime := range []time.Duration{2 * longLife, 3 * longLife} {
		next := f.install(lifetime)
		f.await("the new pair", func() bool { return pair.Current().Leaf.Equal(next) })
		if got := f.Expiries(); len(got) != 1 || !got[f.cert].Equal(next.NotAfter) {
			t.Errorf("expiries are %v, want %v", got, next.NotAfter)
		}
	}
	if f.logged("expires soon") > 0 {
		t.Error("warned of a distant expiry")
	}
}

func TestPoolFollowsItsFile(t *testing.T) {
	f := newFixture(t)
	f.save(f.cert, f.ca.PEM())
	pool := must.Get(f.Pool(f.cert))
	next := must.Get(pki.NewCA("next"))
	f.save(f.cert, f.ca.PEM(), next.PEM()[:200])
	f.await("a complaint", func() bool { return f.logged("cut short") > 0 })
	if !pool.Current().Equal(f.ca.Pool()) {
		t.Error("half a bundle replaced the pool")
	}
	f.save(f.cert, next.PEM())
	f.await("the new pool", func() bool { return pool.Current().Equal(next.Pool()) })
}

func TestBadPairKeepsTheOldOne(t *testing.T) {
	for complaint, spoil := range map[string]func(*fixture, *pki.Leaf){
		"does not match": func(f *fixture, next *pki.Leaf) { f.save(f.cert, next.CertPEM) },
		"is empty":       func(f *fixture, _ *pki.Leaf) { f.save(f.key) },
		"a.key":          func(f *fixture, _ *pki.Leaf) { os.Remove(f.key) },
		"is valid only":  func(f *fixture, _ *pki.Leaf) { f.install(-time.Hour) },
		"cut short": func(f *fixture, next *pki.Leaf) {
			f.save(f.cert, next.CertPEM, f.ca.PEM()[:7])
			f.save(f.key, next.KeyPEM)
		},
	} {
		t.Run(complaint, func(t *testing.T) {
			f := newFixture(t)
			old := f.install(longLife)
			pair := must.Get(f.KeyPair(f.cert, f.key))
			spoil(f, must.Get(f.ca.Node("next")))
			f.await("a complaint", func() bool { return f.logged(complaint) > 0 })
			if again, err := f.KeyPair(f.cert, f.key); err != nil || again != pair || !pair.Current().Leaf.Equal(old) {
				t.Fatalf("the old pair is gone: %v", err)
			}
			mended := f.install(longLife)
			f.await("the mended pair", func() bool { return pair.Current().Leaf.Equal(mended) })
		})
	}
}

func TestWarnsOfExpiryOnce(t *testing.T) {
	for warning, lifetime := range map[string]time.Duration{"expires soon": expiryNotice / 2, "has expired": -time.Hour} {
		t.Run(warning, func(t *testing.T) {
			f := newFixture(t)
			f.install(lifetime)
			must.Get(f.KeyPair(f.cert, f.key))
			f.refresh()
			if got := f.logged(warning); got != 1 {
				t.Errorf("warned %d times", got)
			}
		})
	}
}

func TestRetainForgetsTheRest(t *testing.T) {
	f := newFixture(t)
	f.install(longLife)
	caFile := f.cert + ".ca"
	f.save(caFile, f.ca.PEM())
	pair := must.Get(f.KeyPair(f.cert, f.key))
	must.Get(f.Pool(caFile))
	f.Retain(caFile)
	if got := f.Expiries(); len(got) != 1 || got[caFile].IsZero() || pair.Current() == nil {
		t.Errorf("expiries are %v", got)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	f := newFixture(t)
	leaf := must.Get(f.ca.Node("relay"))
	lineEnds := func(end string) func(string) string {
		return func(text string) string { return strings.ReplaceAll(text, "\n", end) }
	}
	for name, mangle := range map[string]func(string) string{
		"CRLF":             lineEnds("\r\n"),
		"CR":               lineEnds("\r"),
		"indented":         lineEnds(" \n\t  "),
		"double spaced":    lineEnds("\n\n"),
		"no final newline": strings.TrimSpace,
		"BOM":              func(text string) string { return "\ufeff" + text },
		"comments":         func(text string) string { return "subject=Zo\xeb\n" + text + "# -----BEGIN of the end\n" },
		"UTF-16": func(text string) string {
			return must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
		},
	} {
		// One file for all, made by joining three that were each saved this way.
		f.save(f.cert, []byte(mangle(string(leaf.KeyPEM))+mangle(string(leaf.CertPEM))+mangle(string(f.ca.PEM()))))
		if pair, err := ReadKeyPair(f.cert, f.cert); err != nil || len(pair.Certificate) != 2 {
			t.Errorf("%s: %v", name, err)
		}
	}
	f.save(f.cert, f.ca.Certificate.Raw)
	if pool, err := ReadPool(f.cert); err != nil || !pool.Equal(f.ca.Pool()) {
		t.Errorf("DER: %v", err)
	}
}

func TestErrorsNameTheFileAndTheCause(t *testing.T) {
	f := newFixture(t)
	leaf := must.Get(f.ca.Node("relay"))
	for cause, files := range map[string][2][]byte{
		"but no certificate": {leaf.KeyPEM, leaf.CertPEM},
		"but no private key": {leaf.CertPEM, leaf.CertPEM},
		"is encrypted":       {leaf.CertPEM, bytes.ReplaceAll(leaf.KeyPEM, []byte(" PRIVATE"), []byte(" ENCRYPTED PRIVATE"))},
		"is not PEM":         {[]byte("<html>"), leaf.KeyPEM},
		"larger than 4 MiB":  {make([]byte, MaxFileSize+1), leaf.KeyPEM},
	} {
		f.save(f.cert, files[0])
		f.save(f.key, files[1])
		_, err := f.KeyPair(f.cert, f.key)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), filepath.Dir(f.cert)) {
			t.Errorf("got %v, want the file and %q", err, cause)
		}
	}
	if _, err := f.Pool(t.TempDir()); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("a folder: %v", err)
	}
}

func FuzzDecodeBlocks(f *testing.F) {
	f.Add([]byte("-----BEGIN A-----\r\nAAAA\r\n-----END A----------BEGIN B-----"))
	f.Add([]byte("\xff\xfe-\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if blocks, err := decodeBlocks(data); (err == nil) == (len(blocks) == 0) {
			t.Fatalf("got %d blocks and the error %v", len(blocks), err)
		}
	})
}

func (s *Store) KeyPair(certFile, keyFile string) (*Followed[tls.Certificate], error) {
	c, err := s.Credentials(certFile, keyFile, "")
	return c.Pair, err
}

func (s *Store) Pool(caFile string) (*Followed[x509.CertPool], error) {
	c, err := s.Credentials("", "", caFile)
	return c.CA, err
}
