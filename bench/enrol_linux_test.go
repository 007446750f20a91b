package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/tls"
	"database/sql"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/identity/pki"
)

// A credential is all that a simulated agent keeps.
type credential struct {
	Pin              pin.Pin
	Key, Certificate []byte
}

func (c credential) config() (*tls.Config, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), c.Key)
	cfg := c.Pin.TLSConfig("edges.test")
	cfg.Certificates = []tls.Certificate{{Certificate: [][]byte{c.Certificate}, PrivateKey: key}}
	return cfg, err
}

// enrolMany enrols agents in one transaction and without tokens, which takes a tenth
// of the time. Each has a key of its own. They are spread over that many tenants, if any.
func enrolMany(t *turn, dir string, agents, tenants int) []credential {
	ca, err := pki.LoadCA(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
	must(t, err)
	credentials, rows, now := make([]credential, agents), make([]string, agents), time.Now()
	var signers errgroup.Group
	signers.SetLimit(runtime.GOMAXPROCS(0))
	for i := range agents {
		signers.Go(func() (err error) {
			id, tenant := pki.Identity{Agent: fmt.Sprint("a", i), Enrolment: fmt.Sprintf("%026d", i), Generation: 1}, ""
			if tenants > 0 {
				tenant = fmt.Sprint("t", i%tenants)
				id.Agent += "." + tenant
			}
			var fingerprint string
			credentials[i], fingerprint, err = certify(ca, id)
			rows[i] = fmt.Sprintf("('%s', '%[1]s', '%s', '%s', 1, '%s', %d, %d)",
				id.Agent, tenant, id.Enrolment, fingerprint, now.UnixMilli(), now.AddDate(0, 1, 0).UnixMilli())
			return err
		})
	}
	must(t, signers.Wait())

	setup := &turn{TB: t.TB}
	defer setup.end()
	must(t, openInstallation(setup, dir).Store().Write(t.Context(), func(tx *sql.Tx) error {
		for some := range slices.Chunk(rows, 500) {
			const insert = `INSERT INTO agents (name, identity, tenant, enrolment, generation, pinned_key, enrolled_at, renew_at) VALUES `
			if _, err := tx.ExecContext(t.Context(), insert+strings.Join(some, ", ")); err != nil {
				return err
			}
		}
		return nil
	}))
	return credentials
}

func certify(ca *pki.CA, id pki.Identity) (c credential, fingerprint string, err error) {
	key, err := pki.NewKey()
	if err != nil {
		return c, "", err
	}
	if c.Certificate, err = ca.IssueAgent(id, key.Public()); err != nil {
		return c, "", err
	}
	if c.Key, err = key.Bytes(); err != nil {
		return c, "", err
	}
	c.Pin = ca.Pin()
	fingerprint, err = pki.Fingerprint(key.Public())
	return c, fingerprint, err
}
