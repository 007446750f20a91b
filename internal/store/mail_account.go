package store

import (
	"context"
	"crypto/rand"
	"database/sql"

	"github.com/holdfast/holdfast"
)

// An Account is a peer as its mail knows it. The message tables name it by its ID
// alone, so whoever has its name later starts with nothing. An agent's one peer,
// its gateway, has the zero Account.
type Account struct {
	// ID is the [Agent.Identity].
	ID           string
	Name, Tenant string
	Labels       holdfast.Labels
	// Enrolment is that of its present host.
	Enrolment string
	Revoked   bool
}

// Account returns the agent's account.
func (a Agent) Account() Account {
	return Account{a.Identity, a.Name, a.Tenant, a.Labels, a.Enrolment, !a.Revoked.IsZero()}
}

// newIdentity gives the first agent of a name that name, under which the gateways of
// an older release keep its mail too. Later ones get what cannot be a name.
func newIdentity(ctx context.Context, tx *sql.Tx, name string) (string, error) {
	var reused bool
	err := tx.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM audit WHERE subject = $1 AND action = $2)`, name, AgentRemoved).Scan(&reused)
	if reused {
		return "#" + rand.Text(), err
	}
	return name, err
}

const selectAccount = `SELECT name, tenant, labels, enrolment, revoked_at IS NOT NULL FROM agents WHERE identity = $1`

func scanAccount(id string, a *sql.Null[Account]) func(scanner) error {
	return func(row scanner) error {
		a.V.ID, a.Valid = id, true
		return row.Scan(&a.V.Name, &a.V.Tenant, labelsColumn{&a.V.Labels}, &a.V.Enrolment, &a.V.Revoked)
	}
}

// Account returns the account with that ID, and false if its agent was removed.
func (m *Mail) Account(ctx context.Context, id string) (Account, bool, error) {
	if !m.hasAgents {
		return Account{ID: id, Name: id}, true, nil
	}
	var a sql.Null[Account]
	err := m.query(ctx, scanAccount(id, &a), selectAccount, id)
	return a.V, a.Valid, err
}

// Account is like [Mail.Account], and stays true until the commit.
func (tx *MailTx) Account(id string) (Account, bool) {
	if !tx.mail.hasAgents {
		return Account{ID: id, Name: id}, true
	}
	a := tx.accounts[id]
	if a == nil {
		a = new(sql.Null[Account])
		tx.accounts[id] = a
		tx.query(scanAccount(id, a), selectAccount, id)
	}
	return a.V, a.Valid
}

// A TenantQueue is a queue with the tenant of its agent.
type TenantQueue struct {
	Queue
	Tenant string
}

// ofAgent returns an expression for a text column of the agent that a table's row belongs to.
func (m *Mail) ofAgent(column, table string) string {
	if !m.hasAgents {
		return `''`
	}
	return `coalesce((SELECT ` + column + ` FROM agents WHERE identity = ` + table + `.agent), '')`
}

// queues returns the rows of inbox_lanes, as "queue", that meet a condition.
func (m *Mail) queues(ctx context.Context, condition string, args ...any) (queues []TenantQueue, err error) {
	err = m.query(ctx, func(row scanner) error {
		var q TenantQueue
		err := row.Scan(&q.Agent, &q.Topic, &q.Tenant)
		queues = append(queues, q)
		return err
	}, `SELECT agent, topic, `+m.ofAgent("tenant", "queue")+` FROM inbox_lanes AS queue WHERE `+condition, args...)
	return queues, err
}

// WasRemoved reports whether an enrolment under that name was of an agent that has
// been removed since.
func (g *Gateway) WasRemoved(ctx context.Context, name, enrolment string) (removed bool, err error) {
	err = g.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT 1 FROM audit WHERE subject = $1 AND enrolment = $2 AND enrolment <> ''
			AND serial <= (SELECT max(serial) FROM audit WHERE subject = $1 AND action = $3))`,
		name, enrolment, AgentRemoved).Scan(&removed)
	return removed, failed("look for a removal", err)
}
