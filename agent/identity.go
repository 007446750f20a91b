package agent

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/atomicfile"
	"github.com/holdfast/holdfast/internal/pin"
	"github.com/holdfast/holdfast/internal/pki"
)

// A key is written to nextKeyFile before the gateway hears of it. Writing
// recordFile with its certificate then commits to it, and only after that is it
// renamed, so a crash at any step loses no key that may be pinned.
const (
	recordFile  = "agent.json"
	keyFile     = "agent.key"
	nextKeyFile = "next.key"
)

// A record is the content of recordFile.
type record struct {
	Agent       string  `json:"agent"`
	Name        string  `json:"name"` // the public HOST:PORT
	Pin         pin.Pin `json:"pin"`
	Certificate []byte  `json:"certificate"`
	// Token is a hash by which the token that was used is recognised.
	Token string `json:"token"`
}

type credentials struct {
	record
	key *ecdsa.PrivateKey // nil before enrolment
}

// An identity is who the agent is, or is about to become.
type identity struct {
	dir  string
	name string
	pin  pin.Pin

	// token is yet to be used, with nextKey. Both belong to the keeper.
	token   *pki.Token
	nextKey *ecdsa.PrivateKey

	mu    sync.Mutex
	creds credentials
}

func loadIdentity(dir, tokenText string) (*identity, error) {
	creds, err := loadCredentials(dir)
	if err != nil {
		return nil, err
	}
	id := &identity{dir: dir, name: creds.Name, pin: creds.Pin, creds: creds}
	enrolled := creds.key != nil
	if strings.TrimSpace(tokenText) == "" {
		if !enrolled {
			return nil, &holdfast.Error{Reason: holdfast.BadToken, Detail: fmt.Sprintf("the agent in %s has not enrolled, and has no token", dir)}
		}
		return id, nil
	}

	token, err := pki.ParseToken(tokenText)
	switch {
	case err != nil:
		return nil, err
	case tokenHash(token) == creds.Token:
		return id, nil
	case enrolled && token.Pin != creds.Pin:
		return nil, &holdfast.Error{
			Reason: holdfast.BadToken,
			Detail: fmt.Sprintf("the token is from another installation than the one that %s is enrolled with, as %q", dir, creds.Agent),
		}
	}
	id.name, id.pin, id.token = token.Name, token.Pin, &token
	id.nextKey, err = pki.LoadOrCreateKey(filepath.Join(dir, nextKeyFile))
	return id, err
}

func tokenHash(t pki.Token) string { return fmt.Sprintf("%x", sha256.Sum256(t.Secret)) }

func loadCredentials(dir string) (creds credentials, err error) {
	if _, err := os.Stat(filepath.Join(dir, "ca.key")); err == nil {
		return creds, &holdfast.Error{Reason: holdfast.Invalid, Detail: dir + " is a gateway's directory; an agent needs one of its own"}
	}
	path := filepath.Join(dir, recordFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return creds, nil
	} else if err != nil {
		return creds, err
	}
	if err := json.Unmarshal(text, &creds.record); err != nil {
		return creds, fmt.Errorf("%s is damaged: %w", path, err)
	}
	cert, err := x509.ParseCertificate(creds.Certificate)
	if err != nil {
		return creds, fmt.Errorf("%s is damaged: %w", path, err)
	}

	if next, err := pki.LoadKey(filepath.Join(dir, nextKeyFile)); err == nil && next.PublicKey.Equal(cert.PublicKey) {
		creds.key = next
		return creds, promoteKey(dir)
	}
	key, err := pki.LoadKey(filepath.Join(dir, keyFile))
	if err != nil {
		return creds, err
	}
	if !key.PublicKey.Equal(cert.PublicKey) {
		return creds, &holdfast.Error{
			Reason: holdfast.WrongKey,
			Detail: fmt.Sprintf("%s is not the key with which %q enrolled", filepath.Join(dir, keyFile), creds.Agent),
		}
	}
	creds.key = key
	return creds, nil
}

func promoteKey(dir string) error {
	return os.Rename(filepath.Join(dir, nextKeyFile), filepath.Join(dir, keyFile))
}

// enrolled stores the gateway's answer to the token.
func (id *identity) enrolled(agent string, certificate []byte) error {
	cert, err := x509.ParseCertificate(certificate)
	if err != nil || !id.nextKey.PublicKey.Equal(cert.PublicKey) {
		return &holdfast.Error{Reason: holdfast.Protocol, Detail: "the gateway's certificate is not for our key"}
	}
	creds := credentials{record{agent, id.name, id.pin, certificate, tokenHash(*id.token)}, id.nextKey}
	text, err := json.MarshalIndent(creds.record, "", "  ")
	if err == nil {
		err = atomicfile.Write(filepath.Join(id.dir, recordFile), append(text, '\n'))
	}
	if err == nil {
		err = promoteKey(id.dir)
	}
	if err != nil {
		return fmt.Errorf("store the enrolment: %w", err)
	}
	id.token, id.nextKey = nil, nil
	id.mu.Lock()
	defer id.mu.Unlock()
	id.creds = creds
	return nil
}

func (id *identity) current() credentials {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.creds
}

func (c credentials) certificate() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{c.Certificate}, PrivateKey: c.key}
}
