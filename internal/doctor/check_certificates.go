package doctor

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	day        = 24 * time.Hour
	timeLayout = "2006-01-02 15:04 MST"
)

// expiryNotice is how long before its end a certificate draws a warning, as on the gateway.
const expiryNotice = 30 * day

func (p *probe) judgeHopCertificate() Step {
	return p.judgeExpiry(p.judgeHopChain(), "hop's", p.chain, x509.ExtKeyUsageServerAuth)
}

func (p *probe) judgeClientCertificate() Step {
	return p.judgeExpiry(p.judgeClientChain(), "client", p.clientChain(), x509.ExtKeyUsageClientAuth)
}

// judgeExpiry adds to a step the end of whichever certificate on a chain's path ends first.
func (p *probe) judgeExpiry(v Step, whose string, chain []*x509.Certificate, usage x509.ExtKeyUsage) Step {
	if len(chain) == 0 {
		return v
	}
	first, _ := certs.VerifyChain(chain, p.roots, usage) // The step has any fault already.
	first = cmp.Or(first, chain[0])
	v.Expires = first.NotAfter.UTC()
	if first != chain[0] {
		whose = nameOf(first.Subject) + " CA's"
	}
	finding := fmt.Sprintf("The %s certificate %s", whose, expiry(first))
	fix := fmt.Sprintf("Renew the %s certificate, and restart the Receptor that uses it.", whose)
	switch left := time.Until(first.NotAfter); {
	case v.Result == Fail || left < 0:
	case left < p.options.MinValidity:
		v.Result, v.Detail, v.Fix = Fail, finding+", sooner than --min-validity allows.", fix
	case left < expiryNotice:
		return v.withWarning("%s.", finding).withFix("%s", fix)
	}
	return v
}

func (p *probe) clientChain() []*x509.Certificate {
	if p.client == nil {
		return nil
	}
	chain, _ := x509.ParseCertificates(slices.Concat(p.client.Certificate...)) // They were parsed when read.
	return chain
}

func (p *probe) judgeHopChain() Step {
	leaf, host := p.chain[0], p.target.Host()
	if p.rootsErr != nil {
		fix := receptor.FixFile(p.rootsErr, "Give the mesh CA's certificate, in PEM and readable by this user, as --ca or rootcas.")
		return fail("The CA file cannot be used: %v.", p.rootsErr).withFix("%s", fix)
	}
	if p.target.SkipVerify {
		return skip("The node's config sets insecureskipverify, so it accepts any certificate.")
	}
	if v := p.judgeDates("hop's", leaf); v.Result == Fail {
		return v
	}
	_, trustErr := certs.VerifyChain(p.chain, p.roots, x509.ExtKeyUsageServerAuth)
	// Only the system's CAs were there to try, and a mesh has its own.
	unchecked := trustErr != nil && p.roots == nil && !p.target.FromConfig
	switch {
	case trustErr != nil && !unchecked:
		return p.judgeTrust(trustErr)
	case leaf.VerifyHostname(host) != nil:
		return fail("The hostname %s is missing from the hop's certificate, which names %s.", host, hostNames(leaf)).
			withFix("Dial one of its names, or reissue it with this one (external_hostname or external_ipaddress in the AWXMeshIngress).")
	case !matchesPins(leaf, p.target.Pins):
		return fail("The hop's certificate matches no fingerprint in pinnedservercert.").
			withFix("If the certificate was renewed on purpose, pin its SHA-256 fingerprint, %x.", sha256.Sum256(leaf.Raw))
	case unchecked:
		return skip("It names %s and %s, but its CA %s was not checked.", host, expiry(leaf), nameOf(leaf.Issuer)).
			withFix("Give the mesh CA's certificate with --ca.")
	default:
		return pass("It names %s, is signed by %s, and %s.", host, nameOf(leaf.Issuer), expiry(leaf))
	}
}

// isUnknownCA reports whether the verifier found no CA to try. If it tried one, its error carries the reason.
func isUnknownCA(err error) bool {
	unknown, ok := errors.AsType[x509.UnknownAuthorityError](err)
	return ok && unknown == x509.UnknownAuthorityError{Cert: unknown.Cert}
}

const fixReissue = "Reissue it from the mesh CA with receptor --cert-signreq. If the CA was made anew, give both ends the new one."

func (p *probe) judgeTrust(err error) Step {
	issuer := nameOf(p.chain[0].Issuer)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok {
		if v := p.judgeDates("mesh CA's", invalid.Cert); v.Result == Fail {
			return v
		}
	}
	if !isUnknownCA(err) {
		return fail("The hop's certificate does not verify: %.400v.", err).withFix(fixReissue)
	}
	if p.roots == nil {
		return fail("The hop's certificate is signed by %s, which is not among the system's CAs.", issuer).
			withFix("Set rootcas in the peer's tls-client to the mesh CA's certificate.")
	}
	return fail("The hop's certificate is signed by an unknown CA: %s is not the one in %s.", issuer, p.target.CA).
		withFix("Give this node the CA certificate of this mesh, or check that the address is the right mesh's.")
}

func matchesPins(cert *x509.Certificate, pins [][]byte) bool {
	short, long := sha256.Sum256(cert.Raw), sha512.Sum512(cert.Raw)
	return len(pins) == 0 || slices.ContainsFunc(pins, func(pin []byte) bool {
		return bytes.Equal(pin, short[:]) || bytes.Equal(pin, long[:])
	})
}

// turnedAway reports whether the server asked for a client certificate and
// then ended the connection without a word above TLS.
func (p *probe) turnedAway() bool {
	return p.certRequest != nil && p.err != nil && !p.timedOut() && len(p.answer.start) == 0
}

// lacksCertificate reports whether the probe could go no further for want of one.
func (p *probe) lacksCertificate() bool { return p.client == nil && p.turnedAway() }

func (p *probe) judgeClientChain() Step {
	switch {
	case p.clientErr != nil:
		return fail("The client certificate and key cannot be used: %v.", p.clientErr).
			withFix("%s", receptor.FixFile(p.clientErr, receptor.FixKeyPair))
	case p.lacksCertificate() && p.target.FromConfig:
		return fail("The hop requires a client certificate, and the node's config gives this peer none.").
			withFix("Set the peer's tls to the name of a tls-client that has cert and key.")
	case p.lacksCertificate():
		return needCertificate("The hop requires one, and none was given.")
	case p.client == nil:
		return skip("None was given, and the server let the connection in without one.")
	}
	leaf := p.client.Leaf
	return cmp.Or(p.judgeDates("client", leaf), p.judgeAcceptance(leaf), p.judgeNodeID(leaf))
}

func needCertificate(detail string) Step {
	return skip("%s", detail).withFix("Give --ca, --cert and --key, or --receptor-config, to check the rest.")
}

// judgeAcceptance returns the zero Step unless the certificate was refused.
func (p *probe) judgeAcceptance(leaf *x509.Certificate) Step {
	const fixCA = "Get this node a certificate from the mesh CA, or add its CA to the hop's clientcas."
	if !p.turnedAway() {
		return Step{}
	}
	chain, accepted := p.clientChain(), p.certRequest.AcceptableCAs
	issuerAccepted := slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(accepted, func(name []byte) bool { return bytes.Equal(name, cert.RawIssuer) })
	})
	unsupported := p.certRequest.SupportsCertificate(p.client)
	// The node's own CA gives the reason that an alert lacks, and explains a refusal whose alert a reset overtook.
	var invalid error
	if p.roots != nil {
		_, invalid = certs.VerifyChain(chain, p.roots, x509.ExtKeyUsageClientAuth)
	}
	switch {
	case len(accepted) > 0 && !issuerAccepted:
		return fail("The hop does not trust the client certificate's CA %s: it accepts only %s.",
			nameOf(leaf.Issuer), caNames(accepted)).withFix(fixCA)
	case unsupported != nil:
		return fail("The hop does not take a certificate with this kind of key (%v).", unsupported).withFix(fixReissue)
	case p.alerted(tlsutil.AlertCertificateExpired):
		return fail("The hop says that the client certificate or its CA has expired, though by this machine's clock the certificate %s.",
			expiry(leaf)).
			withFix("Set both machines' clocks right, and check the dates of the CA in the hop's clientcas.")
	case isUnknownCA(invalid):
		return fail("The hop rejected the client certificate, whose CA is %s (%v).", nameOf(leaf.Issuer), p.err).withFix(fixCA)
	case invalid != nil:
		return fail("The hop rejected the client certificate, which does not verify: %.400v.", invalid).withFix(fixReissue)
	case p.alerted() || p.stopped == stageHandshake:
		return fail("The hop rejected the client certificate (%v), in which this node finds no fault.", p.err).
			withFix("Read the reason in the hop's log, and check its clientcas and pinnedclientcert.")
	default:
		return Step{}
	}
}

func (p *probe) judgeNodeID(leaf *x509.Certificate) Step {
	ids, _ := tlsutil.NodeIDs(leaf) // A malformed ID counts as none.
	const fix = "Reissue it with the node's ID as nodeid in receptor --cert-makereq"
	holder := "It has the node ID " + receptor.QuoteNames(ids)
	switch {
	case p.target.SkipNodeID && len(ids) == 0:
		holder = "It has no node ID, which the node's config allows"
	case p.target.SkipNodeID:
	case len(ids) == 0:
		return fail("The client certificate holds no Receptor node ID, so Receptor will not start with it.").withFix(fix + ".")
	case p.target.NodeID != "" && !slices.Contains(ids, p.target.NodeID):
		return fail("The client certificate is for the node ID %s, but this node is %.253q.", receptor.QuoteNames(ids), p.target.NodeID).
			withFix(fix + ", or correct the node's id.")
	}
	if p.certRequest == nil {
		return pass("%s, matches its key, and %s; the server did not ask for it.", holder, expiry(leaf))
	}
	return pass("%s, matches its key, is signed by %s, and %s.", holder, nameOf(leaf.Issuer), expiry(leaf))
}

// judgeDates returns the zero Step for a certificate that is valid now.
func (p *probe) judgeDates(whose string, cert *x509.Certificate) Step {
	validAt := func(t time.Time) bool { return !t.Before(cert.NotBefore) && !t.After(cert.NotAfter) }
	switch now := time.Now(); {
	case !validAt(now) && p.clockOffset != nil && p.clockFault() != "" && validAt(now.Add(-*p.clockOffset)):
		return fail("%s, and only by that clock is the %s certificate out of date.", p.clockFault(), whose).withFix(fixClock).withClock(p)
	case now.After(cert.NotAfter):
		return fail("The %s certificate expired on %s.", whose, cert.NotAfter.UTC().Format(timeLayout)).
			withFix("Renew the %s certificate, and restart the Receptor that uses it.", whose)
	case now.Before(cert.NotBefore):
		return fail("The %s certificate is not valid until %s.", whose, cert.NotBefore.UTC().Format(timeLayout)).
			withFix("Set the clock right on this machine, where it is %s, or on the one that issued the certificate.",
				now.UTC().Format(timeLayout))
	default:
		return Step{}
	}
}

func expiry(cert *x509.Certificate) string {
	if days := int(time.Until(cert.NotAfter) / day); days > 1 {
		return fmt.Sprintf("expires in %d days", days)
	}
	return "expires at " + cert.NotAfter.UTC().Format(timeLayout)
}

func nameOf(name pkix.Name) string { return receptor.QuoteNames([]string{shortName(name)}) }

func shortName(name pkix.Name) string { return cmp.Or(name.CommonName, name.String()) }

func hostNames(cert *x509.Certificate) string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	return cmp.Or(receptor.QuoteNames(names), "no host")
}

// caNames lists the distinguished names in a certificate request.
func caNames(encoded [][]byte) string {
	var names []string
	for _, der := range encoded {
		var sequence pkix.RDNSequence
		if _, err := asn1.Unmarshal(der, &sequence); err == nil {
			var name pkix.Name
			name.FillFromRDNSequence(&sequence)
			names = append(names, shortName(name))
		}
	}
	return receptor.QuoteNames(names)
}
