package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"
)

// Outdated returns the client certificate that err refuses, if one of roots signed it
// and only its dates are wrong. The names in any other are a stranger's word.
func Outdated(err error, roots *x509.CertPool) *x509.Certificate {
	unverified, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok || len(unverified.UnverifiedCertificates) == 0 {
		return nil
	}
	chain := unverified.UnverifiedCertificates
	if _, err := verifyAt(chain[0].NotAfter, chain, roots, x509.ExtKeyUsageClientAuth); err != nil {
		return nil
	}
	return chain[0]
}

// VerifyChain returns the certificate that expires first on a path from the chain's leaf to one of the roots.
func VerifyChain(chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage) (*x509.Certificate, error) {
	return verifyAt(time.Now(), chain, roots, usage)
}

func verifyAt(now time.Time, chain []*x509.Certificate, roots *x509.CertPool, usage x509.ExtKeyUsage) (*x509.Certificate, error) {
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: poolOf(chain[1:]), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return nil, err
	}
	return firstToExpire(paths[0]), nil
}

func firstToExpire(bundle []*x509.Certificate) *x509.Certificate {
	return slices.MinFunc(bundle, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}
