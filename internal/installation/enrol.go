package installation

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/pki"
	"github.com/holdfast/holdfast/internal/store"
)

// defaultTTL is long enough to install an agent by hand, and short enough that
// a token left in a shell's history is soon worthless.
const defaultTTL = time.Hour

// TokenSpec describes a token to make. Only Agent is required.
type TokenSpec struct {
	Agent string
	// Tenant defaults to the one that the agent already has, if any.
	Tenant string
	// Route is the host that the agent will dial, on the public name's port. It
	// defaults to the public name's host.
	Route string
	// TTL defaults to an hour.
	TTL time.Duration
}

// NewToken makes a token with which one key can enrol as spec.Agent.
func (in *Installation) NewToken(ctx context.Context, spec TokenSpec) (pki.Token, error) {
	if err := names.Agent(spec.Agent); err != nil {
		return pki.Token{}, err
	}
	if err := names.Tenant(spec.Tenant); spec.Tenant != "" && err != nil {
		return pki.Token{}, err
	}
	if spec.TTL < 0 {
		return pki.Token{}, refuse(holdfast.Invalid, "a token's lifetime must be positive")
	}
	route, err := names.Host(cmp.Or(spec.Route, in.host))
	if err != nil {
		return pki.Token{}, fmt.Errorf("route: %w", err)
	}

	secret := make([]byte, pki.SecretSize)
	rand.Read(secret)
	now := time.Now()
	err = in.db.AddToken(ctx, store.Token{
		Hash: hashSecret(secret), Agent: spec.Agent, Tenant: spec.Tenant,
		Created: now, Expires: now.Add(cmp.Or(spec.TTL, defaultTTL)),
	})
	if err != nil {
		return pki.Token{}, err
	}
	return pki.Token{Name: net.JoinHostPort(route, in.port), Pin: in.Pin(), Secret: secret}, nil
}

// hashSecret needs no salt and no slowness, since a secret is random.
func hashSecret(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// Enrolment is the answer to an agent that has enrolled.
type Enrolment struct {
	Agent, Tenant string
	Certificate   []byte // DER
}

// Enrol spends the token with that secret on key, which the caller must have
// seen the agent prove. The key replaces any that was pinned for the token's
// agent, and the agent's older tokens die.
//
// The reply may be lost, so the same call succeeds again, even after the
// token's expiry, for as long as key is the pinned one.
func (in *Installation) Enrol(ctx context.Context, secret []byte, key crypto.PublicKey) (Enrolment, error) {
	fingerprint, err := pki.Fingerprint(key)
	if err != nil {
		return Enrolment{}, err
	}
	token, err := in.spend(ctx, hashSecret(secret), fingerprint)
	if err != nil {
		return Enrolment{}, err
	}
	switch {
	case !token.Cancelled.IsZero():
		return Enrolment{}, refuse(holdfast.TokenExpired, "the token was revoked, or a newer one for the same agent was used")
	case token.UsedKey == "":
		return Enrolment{}, refuse(holdfast.TokenExpired, "the token expired at "+token.Expires.Format(time.RFC3339))
	case token.UsedKey != fingerprint:
		return Enrolment{}, refuse(holdfast.TokenUsed, "the token was already used to enrol another key")
	}

	agent, err := in.Agent(ctx, token.Agent)
	switch {
	case err != nil:
		return Enrolment{}, err
	case agent.Key != fingerprint:
		return Enrolment{}, refuse(holdfast.TokenUsed, "the token was already used, and the agent's key has been replaced since")
	case !agent.Revoked.IsZero():
		return Enrolment{}, revoked(agent)
	}
	cert, err := in.ca.IssueAgent(pki.Identity{Agent: agent.Name, Enrolment: agent.Enrolment, Generation: agent.Generation}, key)
	if err != nil {
		return Enrolment{}, err
	}
	return Enrolment{Agent: agent.Name, Tenant: agent.Tenant, Certificate: cert}, nil
}

// spend uses the token if it is still good, and returns it as it then stands.
// Only a good token gets as far as a write, so strangers cannot hold up the
// database.
func (in *Installation) spend(ctx context.Context, hash, key string) (store.Token, error) {
	token, err := in.db.Token(ctx, hash)
	if errors.Is(err, store.ErrNotFound) {
		return token, refuse(holdfast.BadToken, "this gateway does not know the token")
	}
	now := time.Now()
	if err != nil || token.UsedKey != "" || !token.Cancelled.IsZero() || !now.Before(token.Expires) {
		return token, err
	}
	if err := in.db.UseToken(ctx, hash, key, rand.Text(), now); err != nil {
		return token, err
	}
	return in.db.Token(ctx, hash)
}
