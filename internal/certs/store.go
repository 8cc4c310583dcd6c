// Package certs keeps certificates, keys and CA bundles in step with their
// files. Files that are bad or half written leave the last good ones in use.
//
// It also verifies chains, and issues certificates for the sidecar and the demo.
package certs

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/filewatch"
	"github.com/meshgate/meshgate/internal/resource"
)

// recheckInterval paces the checks for what no file event announces, such as
// an expiry that draws near.
const recheckInterval = time.Minute

// Store holds the certificates of one process.
type Store struct {
	log     *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup
	fixed   *Credentials

	mu      sync.Mutex
	sources map[origin]*source
	// rewatch ends the watch on the present set of files.
	rewatch context.CancelFunc
}

// NewStore returns an empty store, which must be closed. A nil log discards.
func NewStore(log *slog.Logger) *Store {
	log = cmp.Or(log, slog.New(slog.DiscardHandler))
	ctx, stop := context.WithCancel(context.Background())
	s := &Store{log: log, stop: stop, rewatch: func() {}, sources: map[origin]*source{}}
	s.running.Go(func() {
		for ctx.Err() == nil {
			s.follow(ctx)
		}
	})
	s.running.Go(func() { resource.EveryByTicker(ctx, recheckInterval, func(time.Time) { s.refresh() }) })
	return s
}

// Fixed returns a store whose [Store.Credentials] are these, whatever files are
// named. It is for certificates that exist only in memory, and needs no closing.
func Fixed(pair *tls.Certificate, ca *x509.CertPool) *Store {
	var src source
	src.pair.current.Store(pair)
	src.pool.current.Store(ca)
	return &Store{stop: func() {}, fixed: &Credentials{&src.pair, &src.pool}}
}

// Close stops following the files. What the store gave out stays usable.
func (s *Store) Close() {
	s.stop()
	s.running.Wait()
}

// Credentials are one end's certificate and the CA that it trusts. Either may be nil.
type Credentials struct {
	Pair *Followed[tls.Certificate]
	CA   *Followed[x509.CertPool]
}

// Credentials loads and follows whichever of the files are named. For
// files that it already follows it looks at them again, and never fails.
func (s *Store) Credentials(certFile, keyFile, caFile string) (c Credentials, err error) {
	if s.fixed != nil {
		return *s.fixed, nil
	}
	if certFile != "" && keyFile == "" {
		return c, errors.New("a certificate needs a key file")
	}
	if certFile != "" {
		c, err = s.open(origin{cert: certFile, key: keyFile})
	}
	if caFile == "" || err != nil {
		return Credentials{Pair: c.Pair}, err
	}
	trusted, err := s.open(origin{cert: caFile})
	return Credentials{c.Pair, trusted.CA}, err
}

// open fills the pair if a key is named, and otherwise the CA.
func (s *Store) open(from origin) (Credentials, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if src, ok := s.sources[from]; ok {
		src.refresh(s.log)
		return Credentials{&src.pair, &src.pool}, nil
	}
	src := &source{origin: from}
	if _, err := src.load(); err != nil {
		return Credentials{}, err
	}
	src.warnOfExpiry(s.log)
	s.sources[from] = src
	s.rewatch()
	return Credentials{&src.pair, &src.pool}, nil
}

// Retain forgets every pair and pool that uses a file other than these. They
// stay usable, but no longer reload, warn or report an expiry.
func (s *Store) Retain(files ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unwanted := func(file string) bool { return !slices.Contains(files, file) }
	for from := range s.sources {
		if slices.ContainsFunc(from.files(), unwanted) {
			delete(s.sources, from)
			s.rewatch()
		}
	}
}

// Expiries gives, by file, when the first of the certificates in use expires.
func (s *Store) Expiries() map[string]time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	expiries := make(map[string]time.Time, len(s.sources))
	for from, src := range s.sources {
		expiry := firstToExpire(src.inUse).NotAfter
		if other, ok := expiries[from.cert]; !ok || expiry.Before(other) {
			expiries[from.cert] = expiry
		}
	}
	return expiries
}

// follow watches the present set of files until that set changes or ctx ends.
// One watch serves them all, since a user may have only so many.
func (s *Store) follow(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var files []string
	s.mu.Lock()
	s.rewatch = stop
	for from := range s.sources {
		files = append(files, from.files()...)
	}
	s.mu.Unlock()
	if len(files) > 0 {
		watcher := filewatch.New(files, s.log)
		s.refresh() // for a change between the last read and the new watch
		watcher.Run(ctx, s.refresh)
	}
	<-ctx.Done()
}

func (s *Store) refresh() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, src := range s.sources {
		src.refresh(s.log)
	}
}
