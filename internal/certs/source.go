package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"
)

const (
	expiryNotice   = 30 * 24 * time.Hour
	expiryReminder = 24 * time.Hour
)

// Followed is a key pair or a bundle of CA certificates that follows its files.
type Followed[T tls.Certificate | x509.CertPool] struct {
	current atomic.Pointer[T]
}

// Current returns the last good one. A pair's Leaf is set.
func (f *Followed[T]) Current() *T { return f.current.Load() }

// origin names the files of a key pair, or with no key those of a pool.
type origin struct{ cert, key string }

func (o origin) files() []string {
	if o.key == "" {
		return []string{o.cert}
	}
	return []string{o.cert, o.key}
}

// source keeps one pair or one pool up to date. The store's lock guards it.
type source struct {
	origin
	pair Followed[tls.Certificate]
	pool Followed[x509.CertPool]

	inUse     []*x509.Certificate
	complaint string // the last failure logged, so that it is logged once
	warned    time.Time
}

// load reads the files, and changes nothing unless they are good.
func (s *source) load() (changed bool, err error) {
	found, err := readCertificates(s.cert)
	var pair *tls.Certificate
	if err == nil && s.key != "" {
		pair, err = pairWithKey(found, s.cert, s.key)
	}
	switch {
	case err != nil, slices.EqualFunc(found, s.inUse, (*x509.Certificate).Equal):
		return false, err
	case pair == nil:
		s.pool.current.Store(poolOf(found))
	case s.inUse != nil && validNow(s.inUse[0]) && !validNow(found[0]):
		return false, fmt.Errorf("%s is valid only from %s to %s", s.cert,
			found[0].NotBefore.Format(time.RFC3339), found[0].NotAfter.Format(time.RFC3339))
	default:
		s.pair.current.Store(pair)
	}
	s.inUse, s.warned = found, time.Time{}
	return true, nil
}

func validNow(cert *x509.Certificate) bool {
	now := time.Now()
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}

func (s *source) refresh(log *slog.Logger) {
	switch changed, err := s.load(); {
	case err == nil:
		s.complaint = ""
		if changed {
			log.Info("certificate reloaded", "file", s.cert, "expires", firstToExpire(s.inUse).NotAfter)
		}
	case err.Error() != s.complaint:
		s.complaint = err.Error()
		log.Warn("certificate not reloaded; keeping the previous one", "file", s.cert, "error", err)
	}
	s.warnOfExpiry(log)
}

func (s *source) warnOfExpiry(log *slog.Logger) {
	cert, now := firstToExpire(s.inUse), time.Now()
	expired := now.After(cert.NotAfter)
	justExpired := expired && !s.warned.After(cert.NotAfter)
	if cert.NotAfter.Sub(now) > expiryNotice || (now.Sub(s.warned) < expiryReminder && !justExpired) {
		return
	}
	s.warned = now
	message := "certificate expires soon"
	if expired {
		message = "certificate has expired"
	}
	log.Warn(message, "file", s.cert, "subject", cert.Subject.String(), "expires", cert.NotAfter)
}
