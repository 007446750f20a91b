package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// Agent is an enrolled agent.
type Agent struct {
	Name   string
	Tenant string // empty if it has none
	// Enrolment identifies one use of a token. Generation counts the keys that
	// the agent has had since, from 1.
	Enrolment  string
	Generation int64
	// Key is the fingerprint of the pinned key.
	Key      string
	Enrolled time.Time
	Revoked  time.Time // zero unless it is revoked
}

const selectAgents = `SELECT name, tenant, enrolment, generation, pinned_key, enrolled_at, revoked_at FROM agents`

func scanAgent(row scanner) (Agent, error) {
	var a Agent
	var enrolled, revoked sql.NullInt64
	err := row.Scan(&a.Name, &a.Tenant, &a.Enrolment, &a.Generation, &a.Key, &enrolled, &revoked)
	a.Enrolled, a.Revoked = timeOf(enrolled), timeOf(revoked)
	return a, err
}

// Agent returns the agent of that name, or [ErrNotFound].
func (g *Gateway) Agent(ctx context.Context, name string) (Agent, error) {
	a, err := scanAgent(g.QueryRowContext(ctx, selectAgents+` WHERE name = $1`, name))
	return a, failed("look up agent", err)
}

// Agents returns all agents, by name.
func (g *Gateway) Agents(ctx context.Context) ([]Agent, error) {
	var agents []Agent
	err := g.eachRow(ctx, selectAgents+` ORDER BY name`, func(row scanner) error {
		a, err := scanAgent(row)
		agents = append(agents, a)
		return err
	})
	if err != nil {
		return nil, failed("list agents", err)
	}
	return agents, nil
}

// AdvanceKey pins key for the named agent if generation is a later one of its
// unrevoked enrolment, and otherwise does nothing.
func (g *Gateway) AdvanceKey(ctx context.Context, name, enrolment string, generation int64, key string) error {
	return failed("pin key", g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `
			UPDATE agents SET generation = $1, pinned_key = $2
			WHERE name = $3 AND enrolment = $4 AND generation < $1 AND revoked_at IS NULL`,
			generation, key, name, enrolment)
		return err
	}))
}

// A Revocation says what revoking a name has changed.
type Revocation struct {
	Agent  bool  // it was enrolled, and not revoked before
	Tokens int64 // unused ones, now cancelled
}

// Revoke ends the named agent's enrolment and cancels the name's unused tokens.
func (g *Gateway) Revoke(ctx context.Context, name string, now time.Time) (r Revocation, err error) {
	err = g.writeInTurn(ctx, func(tx *sql.Tx) error {
		var enrolment string
		err := tx.QueryRowContext(ctx, `
			UPDATE agents SET revoked_at = $1 WHERE name = $2 AND revoked_at IS NULL RETURNING enrolment`,
			now.UnixMilli(), name).Scan(&enrolment)
		if r.Agent = err == nil; err != nil && !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		result, err := tx.ExecContext(ctx, `
			UPDATE tokens SET cancelled_at = $1 WHERE agent = $2 AND used_key IS NULL AND cancelled_at IS NULL`,
			now.UnixMilli(), name)
		if err != nil {
			return err
		}
		if r.Tokens, err = result.RowsAffected(); err != nil || r == (Revocation{}) {
			return err
		}
		return audit(ctx, tx, Event{Action: AgentRevoked, Subject: name, Enrolment: enrolment, Detail: fmt.Sprintf("unused tokens cancelled: %d", r.Tokens)})
	})
	return r, failed("revoke agent", err)
}
