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

// KeyPair is a certificate and key that follow their files.
type KeyPair struct {
	current atomic.Pointer[tls.Certificate]
}

// Current returns the last good pair. Its Leaf is set.
func (k *KeyPair) Current() *tls.Certificate { return k.current.Load() }

// Pool is a bundle of CA certificates that follows its file.
type Pool struct {
	current atomic.Pointer[x509.CertPool]
}

// Current returns the last good bundle.
func (p *Pool) Current() *x509.CertPool { return p.current.Load() }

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
	Credentials

	inUse     []*x509.Certificate
	complaint string // the last failure logged, so that it is logged once
	warned    time.Time
}

// load reads the files, and changes nothing unless they are good.
func (s *source) load() (changed bool, err error) {
	found, err := readCertificates(s.cert)
	if err != nil {
		return false, err
	}
	same := slices.EqualFunc(found, s.inUse, (*x509.Certificate).Equal)
	if s.key != "" {
		pair, err := pairWithKey(found, s.cert, s.key)
		if err != nil || same {
			return false, err
		}
		if leaf := found[0]; s.inUse != nil && validNow(s.inUse[0]) && !validNow(leaf) {
			return false, fmt.Errorf("%s is valid only from %s to %s", s.cert,
				leaf.NotBefore.Format(time.RFC3339), leaf.NotAfter.Format(time.RFC3339))
		}
		s.Pair.current.Store(pair)
	} else {
		if same {
			return false, nil
		}
		s.CA.current.Store(poolOf(found))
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
