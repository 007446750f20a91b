package pki

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/identity/pin"
)

// MaxCAs bounds a lineage, each of whose CAs adds to every handshake.
const MaxCAs = 8

// A Lineage is the CAs that are in service, newest first, each certified by the
// next. The newest signs, and whoever knows any of them can check the result.
type Lineage []*CA

// Succeed returns a CA with a fresh key, certified by ca.
func (ca *CA) Succeed() (*CA, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	t := caTemplate()
	t.NotBefore = ca.cert.NotBefore // a slow clock needs one moment at which the whole chain is valid
	cert, err := sign(t, ca.cert, key.Public(), ca.key)
	if err != nil {
		return nil, err
	}
	return &CA{cert, key}, nil
}

// Issued reports whether cert names ca as its issuer. It checks no signature.
func (ca *CA) Issued(cert *x509.Certificate) bool {
	return bytes.Equal(ca.cert.RawSubject, cert.RawIssuer)
}

// Pins returns the CAs' pins.
func (l Lineage) Pins() pin.Set {
	pins := make(pin.Set, len(l))
	for i, ca := range l {
		pins[i] = ca.Pin()
	}
	return pins
}

// Certificates returns the CAs' certificates in DER.
func (l Lineage) Certificates() [][]byte {
	certs := make([][]byte, len(l))
	for i, ca := range l {
		certs[i] = ca.cert.Raw
	}
	return certs
}

// IssueGateway is like [CA.IssueGateway], with a chain that holds every CA. The stamp
// is that of the newest.
func (l Lineage) IssueGateway(host string, stamp Stamp) (tls.Certificate, error) {
	cert, err := l[0].issueGateway(host, stamp)
	cert.Certificate = append(cert.Certificate, l[1:].Certificates()...)
	return cert, err
}

// VerifyAgent returns the identity in the first certificate of chain, and the
// index of the CA that vouches for it. That CA may have signed it only through
// successors in chain that this lineage lacks, as after restoring a backup.
//
// Dates are ignored: whether the agent is still welcome is for its pinned key
// to decide.
func (l Lineage) VerifyAgent(chain []*x509.Certificate) (id Identity, ca int, err error) {
	for i, cert := range chain[:min(len(chain), MaxCAs)] {
		if i > 0 && chain[i-1].CheckSignatureFrom(cert) != nil {
			break
		}
		at := slices.IndexFunc(l, func(ca *CA) bool { return ca.Issued(cert) })
		if at >= 0 && cert.CheckSignatureFrom(l[at].cert) == nil {
			id, err = IdentityOf(chain[0])
			return id, at, err
		}
	}
	return Identity{}, 0, errors.New("the certificate was not issued by this gateway, or its CA is retired")
}

// Seal returns the certificate of other in DER, and its key encrypted so that
// only ca can read it. A database can then share a CA without giving it away.
func (ca *CA) Seal(other *CA) (cert, sealedKey []byte, err error) {
	sealedKey, err = ca.SealKey(other.key, other.cert.Raw)
	return other.cert.Raw, sealedKey, err
}

// Unseal undoes [CA.Seal].
func (ca *CA) Unseal(cert, sealedKey []byte) (*CA, error) {
	key, err := ca.UnsealKey(sealedKey, cert)
	if err != nil {
		return nil, err
	}
	other := &CA{key: key}
	if other.cert, err = x509.ParseCertificate(cert); err != nil {
		return nil, err
	}
	return other, nil
}

func (ca *CA) box() (cipher.AEAD, error) {
	secret, err := ca.key.Bytes()
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, secret, nil, "holdfast sealed CA keys", 32)
	if err != nil {
		return nil, fmt.Errorf("derive the sealing key: %w", err)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
