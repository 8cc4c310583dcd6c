package certs

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// Outdated returns the client certificate that err refuses, if one of roots signed it
// and only its dates are wrong. The names in any other are a stranger's word.
func Outdated(err error, roots *x509.CertPool) *x509.Certificate {
	unverified, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok || len(unverified.UnverifiedCertificates) == 0 {
		return nil
	}
	leaf, intermediates := unverified.UnverifiedCertificates[0], x509.NewCertPool()
	for _, issuer := range unverified.UnverifiedCertificates[1:] {
		intermediates.AddCert(issuer)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates,
		CurrentTime: leaf.NotAfter, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}); err != nil {
		return nil
	}
	return leaf
}
