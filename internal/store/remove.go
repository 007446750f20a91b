package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/base/names"
)

// A Removal counts what was erased.
type Removal struct {
	Agents int64 `json:"agents"`
	// Tokens includes the used and expired ones.
	Tokens int64 `json:"tokens"`
	// APIKeys counts those of a tenant.
	APIKeys int `json:"api_keys,omitempty"`
	// FleetToken is set if the agent enrolled with one.
	FleetToken FleetToken `json:"fleet_token,omitzero"`
}

// Remove erases the named agent, with its mail and tokens, from all but the audit
// log. It fails with [ErrNotFound] if the name has neither an agent nor a token.
func (g *Gateway) Remove(ctx context.Context, name string, now time.Time) (r Removal, err error) {
	err = g.Write(ctx, func(tx *sql.Tx) error {
		a, err := findAgent(ctx, tx, name)
		enrolled := err == nil
		if !enrolled && !errors.Is(err, ErrNotFound) {
			return err
		}
		a.Name = cmp.Or(a.Name, name)
		if r.Tokens, err = g.erase(ctx, tx, a); err != nil {
			return err
		}
		if enrolled {
			r.Agents = 1
		} else if r.Tokens == 0 {
			return ErrNotFound
		}
		r.FleetToken, err = fleetTokenOf(ctx, tx, a, now)
		return err
	})
	return r, failed("remove agent", err)
}

// RemoveTenant is [Gateway.Remove] for all of a tenant's agents and tokens.
func (g *Gateway) RemoveTenant(ctx context.Context, tenant string) (r Removal, err error) {
	err = g.Write(ctx, func(tx *sql.Tx) error {
		agents, keys, err := shutOut(ctx, tx, tenant)
		if errors.Is(err, ErrNotFound) && tenant != "" { // its broadcasts outlast its agents
			err = failed("look for broadcasts", tx.QueryRowContext(ctx, `SELECT 1 FROM broadcasts WHERE tenant = $1 LIMIT 1`, tenant).Scan(new(int)))
		}
		if r.APIKeys = keys; err != nil {
			return err
		}
		r.Agents = int64(len(agents))
		r.Tokens, err = affected(tx.ExecContext(ctx, `DELETE FROM tokens WHERE lower(tenant) = $1 AND tenant = $2`, names.Fold(tenant), tenant))
		if err != nil {
			return err
		}
		for _, a := range agents {
			if _, err := g.erase(ctx, tx, a); err != nil {
				return err
			}
		}
		if err := eraseBroadcasts(ctx, tx, tenant); err != nil {
			return err
		}
		return audit(ctx, tx, Event{Action: TenantRemoved, Subject: tenant, Detail: fmt.Sprintf("agents: %d, tokens: %d", r.Agents, r.Tokens)})
	})
	return r, failed("remove tenant", err)
}

// erase returns how many tokens went with the agent.
func (g *Gateway) erase(ctx context.Context, tx *sql.Tx, a Agent) (tokens int64, err error) {
	if err := checkUpgraded(ctx, tx, g.Shared()); err != nil { // it would keep the host's link
		return 0, err
	}
	if tokens, err = affected(tx.ExecContext(ctx, `DELETE FROM tokens WHERE `+tokensOf, a.Name, names.Fold(a.Name))); err != nil {
		return 0, err
	}
	if err := eraseMail(ctx, tx, a.Name); err != nil {
		return 0, err
	}
	if err := eraseEvents(ctx, tx, a); err != nil {
		return 0, err
	}
	var statements []string
	if g.Shared() {
		statements = []string{
			`DELETE FROM placements WHERE agent = $1`,
			`DELETE FROM holds WHERE agent = ` + identityOfName,
			// A notice is blanked and not deleted, since a reader takes a gap for a loss.
			`UPDATE notices SET kind = '', agent = '', topic = '' WHERE agent IN ($1, ` + identityOfName + `)`,
		}
	}
	for _, statement := range append(statements, `DELETE FROM agents WHERE name = $1`) {
		if _, err := tx.ExecContext(ctx, statement, a.Name); err != nil {
			return 0, err
		}
	}
	if err := g.tellUrgently(ctx, tx); err != nil {
		return 0, err
	}
	detail := "tenant " + cmp.Or(a.Tenant, "(none)") + removedKey + cmp.Or(a.Key, "(none)")
	return tokens, audit(ctx, tx, Event{Action: AgentRemoved, Subject: a.Name, Detail: detail, Enrolment: a.Enrolment})
}

// removedKey comes before the key's fingerprint in an [AgentRemoved] entry.
const removedKey = ", key "

// A RemovedAgent is what the audit log remembers of one: enough to know its host.
type RemovedAgent struct {
	Enrolment, Key string
	Removed        time.Time
}

// RemovedAgents returns those that had exactly this name.
func (g *Gateway) RemovedAgents(ctx context.Context, name string) ([]RemovedAgent, error) {
	done, err := g.queueUp(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return list(ctx, g.DB, "look for removed agents", `SELECT enrolment, detail, at FROM audit WHERE subject = $1 AND action = $2`,
		func(row scanner) (r RemovedAgent, err error) {
			var detail string
			var at sql.NullInt64
			err = row.Scan(&r.Enrolment, &detail, &at)
			_, r.Key, _ = strings.Cut(detail, removedKey)
			r.Removed = timeOf(at)
			return r, err
		}, name, AgentRemoved)
}
