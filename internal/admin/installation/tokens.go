package installation

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/store"
)

// defaultTTL is long enough to install an agent by hand, and short enough that
// a token left in a shell's history is soon worthless.
const defaultTTL = time.Hour

func checkInvitation(spec holdfast.Invitation) error {
	if spec.Agent == "" && spec.Uses == 0 {
		return fault.Invalid("a token needs an agent name, or a number of uses")
	}
	if err := names.Agent(spec.Agent); spec.Uses == 0 && err != nil {
		return err
	}
	if err := names.Tenant(spec.Tenant); spec.Tenant != "" && err != nil {
		return err
	}
	if err := names.Labels(spec.Labels); err != nil {
		return err
	}
	switch {
	case spec.TTL < 0:
		return fault.Invalid("a token's lifetime must be positive")
	case spec.Uses < 0:
		return fault.Invalid("a token's number of uses must be positive")
	case spec.Uses > 0 && spec.Agent != "":
		return fault.Invalid("a token is either for one named agent or for a number of uses, not both")
	}
	return nil
}

// NewToken makes a token.
func (in *Installation) NewToken(ctx context.Context, spec holdfast.Invitation) (pki.Token, error) {
	if err := checkInvitation(spec); err != nil {
		return pki.Token{}, err
	}
	route, err := names.Host(cmp.Or(spec.Route, in.host))
	if err != nil {
		return pki.Token{}, fmt.Errorf("route: %w", err)
	}
	a, err := in.reload(ctx)
	if err != nil {
		return pki.Token{}, err
	}

	secret, now := pki.NewSecret(pki.NewStamp(in.ca.Pin(), a.stored[0].Serial)), time.Now()
	err = in.db.AddToken(ctx, store.Token{
		Hash: hashSecret(secret), Agent: spec.Agent, Uses: int64(spec.Uses), Tenant: spec.Tenant, Labels: spec.Labels,
		CA: a.stored[0].Serial, Created: now, Expires: now.Add(cmp.Or(spec.TTL, defaultTTL)),
	})
	if err != nil {
		return pki.Token{}, err
	}
	return pki.Token{Name: net.JoinHostPort(route, in.port), Pin: a.pins[0], Secret: secret}, nil
}

// hashSecret needs no salt and no slowness, since a secret is random.
func hashSecret(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// TokenID returns the ID of a token that is given as its ID or as its whole text.
func TokenID(text string) (string, error) {
	if id := strings.ToLower(strings.TrimSpace(text)); strings.Trim(id, "0123456789abcdef") == "" {
		return id, nil
	}
	token, err := pki.ParseToken(text)
	if err != nil {
		return "", fmt.Errorf("neither a token's ID nor a token: %w", err)
	}
	return store.TokenID(hashSecret(token.Secret)), nil
}
