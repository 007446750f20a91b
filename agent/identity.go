package agent

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/atomicfile"
	"github.com/holdfast/holdfast/internal/enrolment"
	"github.com/holdfast/holdfast/internal/pin"
	"github.com/holdfast/holdfast/internal/pki"
)

// An identity is who the agent is, or is about to become.
type identity struct {
	dir  string
	name string
	pin  pin.Pin

	// token is yet to be used, with nextKey. Both belong to the keeper.
	token   *pki.Token
	nextKey *ecdsa.PrivateKey

	mu    sync.Mutex
	creds enrolment.Credentials
}

func loadIdentity(dir, tokenText string) (*identity, error) {
	creds, unrenamed, err := enrolment.Load(dir)
	if unrenamed {
		err = promoteKey(dir)
	}
	if err != nil {
		return nil, err
	}
	id := &identity{dir: dir, name: creds.Name, pin: creds.Pin, creds: creds}
	enrolled := creds.Key != nil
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
	id.nextKey, err = pki.LoadOrCreateKey(filepath.Join(dir, enrolment.NextKeyFile))
	return id, err
}

func tokenHash(t pki.Token) string { return fmt.Sprintf("%x", sha256.Sum256(t.Secret)) }

func promoteKey(dir string) error {
	return os.Rename(filepath.Join(dir, enrolment.NextKeyFile), filepath.Join(dir, enrolment.KeyFile))
}

// enrolled stores the gateway's answer to the token.
func (id *identity) enrolled(agent string, certificate []byte) error {
	cert, err := x509.ParseCertificate(certificate)
	if err != nil || !id.nextKey.PublicKey.Equal(cert.PublicKey) {
		return &holdfast.Error{Reason: holdfast.Protocol, Detail: "the gateway's certificate is not for our key"}
	}
	creds := enrolment.Credentials{
		Record: enrolment.Record{Agent: agent, Name: id.name, Pin: id.pin, Certificate: certificate, Token: tokenHash(*id.token)},
		Key:    id.nextKey,
	}
	text, err := json.MarshalIndent(creds.Record, "", "  ")
	if err == nil {
		err = atomicfile.Write(filepath.Join(id.dir, enrolment.RecordFile), append(text, '\n'))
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

func (id *identity) current() enrolment.Credentials {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.creds
}
