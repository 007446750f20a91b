package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// keepExpired is how long an unused token is remembered after its expiry, so
// that a latecomer hears "expired" and not "unknown".
const keepExpired = 90 * 24 * time.Hour

// Token is what the gateway remembers of an enrolment token.
type Token struct {
	Hash    string // of the secret, which is never stored
	Agent   string
	Tenant  string
	Created time.Time
	Expires time.Time

	Cancelled time.Time // zero unless it was withdrawn before use
	UsedKey   string    // fingerprint of the key that enrolled with it, if any
}

// AddToken stores t as unused, and forgets tokens that expired long ago.
func (g *Gateway) AddToken(ctx context.Context, t Token) error {
	return failed("store token", g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM tokens WHERE used_key IS NULL AND expires_at < $1`,
			t.Created.Add(-keepExpired).UnixMilli())
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `
			INSERT INTO tokens (hash, agent, serial, tenant, created_at, expires_at)
			VALUES ($1, $2, (SELECT COALESCE(MAX(serial), 0) + 1 FROM tokens WHERE agent = $2), $3, $4, $5)`,
			t.Hash, t.Agent, t.Tenant, t.Created.UnixMilli(), t.Expires.UnixMilli())
		return err
	}))
}

// Token returns the token with that hash, or [ErrNotFound].
func (g *Gateway) Token(ctx context.Context, hash string) (Token, error) {
	t := Token{Hash: hash}
	var created, expires, cancelled sql.NullInt64
	err := g.QueryRowContext(ctx, `
		SELECT agent, tenant, created_at, expires_at, cancelled_at, COALESCE(used_key, '')
		FROM tokens WHERE hash = $1`, hash).
		Scan(&t.Agent, &t.Tenant, &created, &expires, &cancelled, &t.UsedKey)
	t.Created, t.Expires, t.Cancelled = timeOf(created), timeOf(expires), timeOf(cancelled)
	return t, failed("look up token", err)
}

// Invited reports whether the agent has a token that is neither expired nor
// cancelled, used or not.
func (g *Gateway) Invited(ctx context.Context, agent string, now time.Time) (invited bool, err error) {
	err = g.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT 1 FROM tokens WHERE agent = $1 AND cancelled_at IS NULL AND expires_at > $2)`,
		agent, now.UnixMilli()).Scan(&invited)
	return invited, failed("look up tokens", err)
}

// UseToken spends a token on key: its agent starts the given enrolment with
// that key pinned, and the agent's older unused tokens are cancelled. An agent
// that enrols again keeps its tenant unless the token names one.
//
// A token that is already used or cancelled changes nothing, so callers that
// race learn who won by reading it again.
func (g *Gateway) UseToken(ctx context.Context, hash, key, enrolment string, now time.Time) error {
	return failed("use token", g.Write(ctx, func(tx *sql.Tx) error {
		var agent, tenant string
		var serial int64
		err := tx.QueryRowContext(ctx, `
			UPDATE tokens SET used_key = $1 WHERE hash = $2 AND used_key IS NULL AND cancelled_at IS NULL
			RETURNING agent, tenant, serial`, key, hash).Scan(&agent, &tenant, &serial)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `
			UPDATE tokens SET cancelled_at = $1
			WHERE agent = $2 AND serial < $3 AND used_key IS NULL AND cancelled_at IS NULL`,
			now.UnixMilli(), agent, serial)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `
			INSERT INTO agents (name, tenant, enrolment, generation, pinned_key, enrolled_at)
			VALUES ($1, $2, $3, 1, $4, $5)
			ON CONFLICT (name) DO UPDATE SET
				tenant = COALESCE(NULLIF(excluded.tenant, ''), agents.tenant),
				enrolment = excluded.enrolment, generation = 1, pinned_key = excluded.pinned_key,
				enrolled_at = excluded.enrolled_at, revoked_at = NULL`,
			agent, tenant, enrolment, key, now.UnixMilli())
		return err
	}))
}
