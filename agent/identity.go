package agent

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/atomicfile"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/identity/enrolment"
	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/identity/pki"
)

// storeWait is the longest that a handshake waits for a new key to reach the disk.
const storeWait = time.Second

// An identity is who the agent is, or is about to become.
type identity struct {
	dir  string
	name string
	// unrenamed says that the key was found in enrolment.NextKeyFile.
	unrenamed bool

	// token is yet to be used, with nextKey and the name that a fleet's token
	// would take. They belong to the keeper.
	token    *pki.Token
	nextKey  *ecdsa.PrivateKey
	proposed string
	damage   error // why the last enrolment's files are of no use, if that is so

	renewing chan struct{} // gives enrolment.NextKeyFile to one renewal at a time
	storing  chan struct{} // holds a value during a commit

	mu      sync.Mutex
	creds   enrolment.Credentials
	trusted pin.Set
}

func loadIdentity(cfg Config) (*identity, error) {
	id, err := readIdentity(cfg)
	if err == nil && id.unrenamed {
		err = promoteKey(cfg.Dir)
	}
	if err == nil && id.token != nil {
		err = id.takeToken(cfg.Name)
	}
	return id, err
}

// readIdentity is the part of loadIdentity that changes no file.
func readIdentity(cfg Config) (*identity, error) {
	if err := names.Agent(cfg.Name); cfg.Name != "" && err != nil {
		return nil, err
	}
	creds, unrenamed, err := enrolment.Load(cfg.Dir)
	id := &identity{dir: cfg.Dir, name: creds.Name, unrenamed: unrenamed, creds: creds, trusted: creds.Pins}
	id.renewing, id.storing = make(chan struct{}, 1), make(chan struct{}, 1)
	if _, damaged := errors.AsType[*enrolment.DamageError](err); damaged {
		id.damage = err
	} else if err != nil {
		return nil, err
	}
	if strings.TrimSpace(cfg.Token) == "" {
		if creds.Key == nil && id.damage == nil {
			return nil, fault.New(holdfast.BadToken, "the agent in %s has not enrolled, and has no token", cfg.Dir)
		}
		return id, id.damage
	}

	token, err := pki.ParseToken(cfg.Token)
	switch {
	case err != nil:
		return nil, err
	case tokenHash(token) == creds.Token:
		return id, id.damage
	case creds.Certificate != nil && token.Installation() != creds.Installation:
		return nil, fault.New(holdfast.BadToken, "the token is from another installation than the one that %s is enrolled with, as %q", cfg.Dir, creds.Agent)
	}
	id.name, id.token = token.Name, &token
	return id, nil
}

// loadNextKey returns the key in enrolment.NextKeyFile, which it makes if that
// is missing or damaged.
func loadNextKey(dir string) (*ecdsa.PrivateKey, error) {
	path := filepath.Join(dir, enrolment.NextKeyFile)
	if _, err := pki.LoadKey(path); err != nil && !enrolment.Unreadable(err) {
		if err := setAside(dir, enrolment.NextKeyFile); err != nil {
			return nil, err
		}
	}
	return pki.LoadOrCreateKey(path)
}

func promoteKey(dir string) error {
	return os.Rename(filepath.Join(dir, enrolment.NextKeyFile), filepath.Join(dir, enrolment.KeyFile))
}

// setAside renames those of the files that exist, for somebody to look at.
func setAside(dir string, files ...string) error {
	for _, file := range files {
		path := filepath.Join(dir, file)
		if err := os.Rename(path, path+".damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// commit makes creds, whose key is in enrolment.NextKeyFile, the agent's own.
func (id *identity) commit(creds enrolment.Credentials) error {
	id.storing <- struct{}{}
	defer func() { <-id.storing }()
	chain, err := x509.ParseCertificates(slices.Concat(creds.Certificate, slices.Concat(creds.Issuers...)))
	if err != nil || len(chain) < 2 || !creds.Key.PublicKey.Equal(chain[0].PublicKey) || chain[0].CheckSignatureFrom(chain[1]) != nil {
		return &holdfast.Error{Reason: holdfast.Protocol, Detail: "the gateway's certificate is not for our key, or comes without its CA"}
	}
	creds.Pins = nil
	for _, issuer := range chain[1:] {
		creds.Pins = append(creds.Pins, pin.Of(issuer))
	}
	text, err := json.MarshalIndent(creds.Record, "", "  ")
	if err == nil {
		err = atomicfile.Write(filepath.Join(id.dir, enrolment.RecordFile), append(text, '\n'))
	}
	if err == nil {
		err = promoteKey(id.dir)
	}
	if err != nil {
		return fmt.Errorf("store the certificate: %w", err)
	}
	id.mu.Lock()
	defer id.mu.Unlock()
	id.creds, id.trusted = creds, creds.Pins
	return nil
}

func (id *identity) current() enrolment.Credentials {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.creds
}

func (id *identity) pins() pin.Set {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.trusted
}

func (id *identity) tlsConfig() *tls.Config {
	host, _, _ := net.SplitHostPort(id.name) // checked with the token
	return pin.TLSConfig(host, id.pins)
}

// present chooses the certificate as late as a handshake allows. A race can overlap
// a renewal, and the key from before that would be refused, or be renewed again.
func (id *identity) present(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	select {
	case id.storing <- struct{}{}:
		<-id.storing
	case <-time.After(storeWait):
	}
	return new(id.current().TLS()), nil
}
