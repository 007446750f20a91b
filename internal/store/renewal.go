package store

import (
	"context"
	"database/sql"
	"time"
)

// renewalTime is a.RenewAt for the database, or "at once" if the agent has yet
// to hear of the newest CA.
func renewalTime(ctx context.Context, tx *sql.Tx, a Agent) (int64, error) {
	if newest, err := newestCA(ctx, tx); err != nil || a.CA != newest || a.RenewAt.IsZero() {
		return 0, err
	}
	return a.RenewAt.UnixMilli(), nil
}

// AdvanceKey stores the key, CA and times of renewal in a if its generation is a
// later one of the agent's unrevoked enrolment, and otherwise does nothing.
func (g *Gateway) AdvanceKey(ctx context.Context, a Agent) error {
	return failed("pin key", g.Write(ctx, func(tx *sql.Tx) error {
		renewAt, err := renewalTime(ctx, tx, a)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `
			UPDATE agents SET generation = $1, pinned_key = $2, ca = $3, renewed_at = $4, renew_at = $5
			WHERE name = $6 AND enrolment = $7 AND generation < $1 AND revoked_at IS NULL`,
			a.Generation, a.Key, a.CA, a.Renewed.UnixMilli(), renewAt, a.Name, a.Enrolment)
		return err
	}))
}

// AskRenewal makes an unrevoked agent due for renewal, or fails with [ErrNotFound].
func (g *Gateway) AskRenewal(ctx context.Context, name string) error {
	return failed("ask for renewal", g.Write(ctx, func(tx *sql.Tx) error {
		if err := mustAffect(tx.ExecContext(ctx, `UPDATE agents SET renew_at = 0 WHERE name = $1 AND revoked_at IS NULL`, name)); err != nil {
			return err
		}
		return audit(ctx, tx, Event{Action: RenewalAsked, Subject: name})
	}))
}

// DueAgents names the unrevoked agents whose keys are due for renewal.
func (g *Gateway) DueAgents(ctx context.Context, now time.Time) ([]string, error) {
	return list(ctx, g.DB, "list agents to renew", `SELECT name FROM agents WHERE revoked_at IS NULL AND renew_at <= $1`, scanText, now.UnixMilli())
}
