package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/identity/pin"
)

const (
	// lifetime is that of a CA and of the gateway's certificate. Trust rests on
	// pinned keys and ends when a pin is withdrawn, so an expiry could only strand
	// a fleet.
	lifetime = 50 * 365 * 24 * time.Hour
	// earliestYear keeps a clock that shows 1970 from making a CA that has expired.
	earliestYear = 2025
	// backdating allows for clocks that are set to the wrong time zone.
	backdating = 24 * time.Hour
)

// CA signs the certificates of one installation.
type CA struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA returns a CA with a fresh certificate for key.
func NewCA(key *ecdsa.PrivateKey) (*CA, error) {
	t := caTemplate()
	cert, err := sign(t, t, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &CA{cert, key}, nil
}

func caTemplate() *x509.Certificate {
	// The suffix tells CAs apart, in a chain and in an error that names the issuer.
	t := template(caName + rand.Text()[:8])
	t.KeyUsage = x509.KeyUsageCertSign
	t.IsCA = true
	return t
}

// LoadCA reads a CA from its two PEM files.
func LoadCA(certPath, keyPath string) (*CA, error) {
	key, err := LoadKey(keyPath)
	if err != nil {
		return nil, err
	}
	der, err := readPEM(certPath, certBlock)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", certPath, err)
	}
	if !key.PublicKey.Equal(cert.PublicKey) {
		return nil, fmt.Errorf("%s is not the key of %s", keyPath, certPath)
	}
	return &CA{cert, key}, nil
}

// WriteCertificate durably writes the CA's certificate to path.
func (ca *CA) WriteCertificate(path string) error { return writePEM(path, certBlock, ca.cert.Raw) }

// Pin returns the pin by which clients know the CA.
func (ca *CA) Pin() pin.Pin { return pin.Of(ca.cert) }

// Created returns when an installation's first CA was made.
func (ca *CA) Created() time.Time { return ca.cert.NotBefore.Add(backdating) }

// IssueGateway returns a server certificate for the public host, with a fresh
// key. Its chain ends in the CA's certificate, since clients have only a pin.
func (ca *CA) IssueGateway(host string) (tls.Certificate, error) {
	return ca.issueGateway(host, nil)
}

func (ca *CA) issueGateway(host string, stamp Stamp) (tls.Certificate, error) {
	key, err := NewKey()
	if err != nil {
		return tls.Certificate{}, err
	}
	t := template("Holdfast gateway", x509.ExtKeyUsageServerAuth)
	t.Subject.SerialNumber = hex.EncodeToString(stamp)
	if ip := net.ParseIP(host); ip != nil {
		t.IPAddresses = []net.IP{ip}
	} else {
		t.DNSNames = []string{host}
	}
	leaf, err := ca.issue(t, key.Public())
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw, ca.cert.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

// SelfSigned returns a client certificate that claims nothing. An agent
// presents it while it enrols, so that TLS proves that it holds key.
func SelfSigned(key crypto.Signer) (tls.Certificate, error) {
	t := template("enrolling", x509.ExtKeyUsageClientAuth)
	leaf, err := sign(t, t, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}, nil
}

// issue gives t the CA's own period of validity, so that the result does not
// depend on the clock being right just now.
func (ca *CA) issue(t *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	t.NotBefore, t.NotAfter = ca.cert.NotBefore, ca.cert.NotAfter
	return sign(t, ca.cert, key, ca.key)
}

func template(name string, usage ...x509.ExtKeyUsage) *x509.Certificate {
	now := time.Now()
	expiry := now.Add(lifetime)
	if earliest := time.Date(earliestYear, 1, 1, 0, 0, 0, 0, time.UTC).Add(lifetime); expiry.Before(earliest) {
		expiry = earliest
	}
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-backdating),
		NotAfter:              expiry,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           usage,
		BasicConstraintsValid: true,
	}
}

func sign(t, parent *x509.Certificate, key crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, t, parent, key, signer)
	if err != nil {
		return nil, fmt.Errorf("sign certificate: %w", err)
	}
	return x509.ParseCertificate(der)
}

const caName = "Holdfast CA "

// LooksLikeGateway reports whether chain names the CA of some installation. That
// proves nothing, but tells the wrong gateway from a proxy that inspects TLS.
func LooksLikeGateway(chain []*x509.Certificate) bool {
	return len(chain) > 1 && strings.HasPrefix(chain[0].Issuer.CommonName, caName) && chain[0].CheckSignatureFrom(chain[1]) == nil
}
