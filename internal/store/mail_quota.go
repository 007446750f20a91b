package store

import (
	"context"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// SharedTenantQuota is a tenant's default quota on PostgreSQL, whose disk a
// gateway cannot see.
const SharedTenantQuota = 16 << 30

// To add up a tenant's agents takes too long to do it for every message. So the
// sum is kept, with what this process has stored since.
const (
	// tallyFor is how long it is trusted while the tenant has tallyRoom left, which
	// is more than other gateways can store meanwhile.
	tallyFor  = time.Second
	tallyRoom = 1 << 30
	// Nearer the limit, it is trusted this long for each agent: some twenty times what
	// adding up takes. So a small tenant's is always exact.
	tallyForEach = 20 * time.Microsecond
)

// TenantUse is what the messages of a tenant's agents take, and may take, each as
// a [Cost].
type TenantUse struct{ Outbox, Inbox, Replies, Limit int64 }

// Bytes returns what they take in both directions, with their replies.
func (u TenantUse) Bytes() int64 { return u.Outbox + u.Inbox + u.Replies }

func (u *TenantUse) add(more TenantUse) {
	u.Outbox += more.Outbox
	u.Inbox += more.Inbox
	u.Replies += more.Replies
}

// OutboxRoom returns what may be added for the tenant's agents. Each direction leaves
// an eighth to the other, so that a handler can answer a full inbox and a full
// outbox does not stop reports from the field.
func (u TenantUse) OutboxRoom() int64 { return u.room(u.Outbox) }

// InboxRoom returns what may be added from the tenant's agents.
func (u TenantUse) InboxRoom() int64 { return u.room(u.Inbox) }

func (u TenantUse) room(direction int64) int64 {
	return min(u.Limit-u.Bytes(), u.Limit-u.Limit/8-direction)
}

// halfOfDisk returns the limit at which a tenant takes as much as it leaves free.
// Pages may be half empty, so a letter is taken to need twice its cost.
func halfOfDisk(used, free int64) int64 { return used/2 + free/4 }

type tally struct {
	use    TenantUse
	at     time.Time
	agents int64
}

func (t tally) current() bool {
	age := time.Since(t.at)
	return age < tallyFor && (age < time.Duration(t.agents)*tallyForEach || t.use.Limit-t.use.Bytes() > tallyRoom)
}

// tallies are the last sums of a database's tenants.
type tallies struct {
	peerQuota atomic.Int64 // see [Mail.SetPeerQuota]

	mu       sync.Mutex
	quota    int64
	byTenant map[string]tally
}

// SetTenantQuota sets the limit of each tenant. Zero is the default: half of the
// disk that the others leave, or [SharedTenantQuota].
func (m *Mail) SetTenantQuota(bytes int64) {
	m.tallies.mu.Lock()
	defer m.tallies.mu.Unlock()
	m.tallies.quota, m.tallies.byTenant = bytes, map[string]tally{}
}

// add counts letters that this process has stored.
func (t *tallies) add(tenant string, added TenantUse) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.byTenant[tenant]; ok {
		known.use.add(added)
		t.byTenant[tenant] = known
	}
}

// TenantQuota returns the limit of a tenant whose messages take that much now.
func (m *Mail) TenantQuota(used int64) int64 {
	m.tallies.mu.Lock()
	quota := m.tallies.quota
	m.tallies.mu.Unlock()
	if quota != 0 {
		return quota
	} else if m.disk == nil {
		return SharedTenantQuota
	}
	free, _ := m.disk.space()
	return halfOfDisk(used, free)
}

func (t *tallies) forgetOld() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byTenant, func(_ string, known tally) bool { return !known.current() })
}

const sumTenant = `
	SELECT coalesce(sum(outbox_bytes), 0) + (SELECT coalesce(sum(size), 0) FROM broadcast_bodies WHERE tenant = $1),
		coalesce(sum(inbox_bytes), 0), coalesce(sum(reply_bytes), 0), count(*)
	FROM agents JOIN mail_peers ON agent = identity WHERE tenant = $1`

// tenantUse calls sum, which runs sumTenant, unless the last result is current.
func (m *Mail) tenantUse(tenant string, exact bool, sum func(func(scanner) error) error) (TenantUse, error) {
	if !m.hasAgents {
		return TenantUse{Limit: math.MaxInt64}, nil
	}
	t := m.tallies
	t.mu.Lock()
	known, use := t.byTenant[tenant], TenantUse{}
	t.mu.Unlock()
	if !exact && known.current() {
		return known.use, nil
	}
	var agents int64
	began := time.Now()
	if err := sum(into(&use.Outbox, &use.Inbox, &use.Replies, &agents)); err != nil {
		return use, err
	}
	use.Limit = m.TenantQuota(use.Bytes())
	if !exact {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.byTenant[tenant] = tally{use, began, agents}
	}
	return use, nil
}

// TenantUse returns a tenant's present use.
func (m *Mail) TenantUse(ctx context.Context, tenant string) (TenantUse, error) {
	return m.tenantUse(tenant, true, func(visit func(scanner) error) error { return m.query(ctx, visit, sumTenant, tenant) })
}

// RecentTenantUse is like [Mail.TenantUse], but cheap, and up to a second old.
func (m *Mail) RecentTenantUse(ctx context.Context, tenant string) (TenantUse, error) {
	return m.tenantUse(tenant, false, func(visit func(scanner) error) error { return m.query(ctx, visit, sumTenant, tenant) })
}

// tenantTx is a tenant's use as a transaction found it, and what that has added.
type tenantTx struct {
	found, added TenantUse
	asking       bool // for found
}

// TenantUse is like [Mail.RecentTenantUse], and includes what tx has stored since
// the first call.
func (tx *MailTx) TenantUse(tenant string) TenantUse {
	t := tx.tenants[tenant]
	if t == nil {
		t = &tenantTx{asking: true}
		tx.tenants[tenant] = t
		t.found, _ = tx.mail.tenantUse(tenant, false, func(visit func(scanner) error) error { // tx keeps the error
			tx.query(visit, sumTenant, tenant)
			return tx.err
		})
		t.asking = false
	}
	for t.asking { // for another of its agents
		tx.wait()
	}
	use := t.found
	use.add(t.added)
	return use
}

// charge counts bytes against an agent's tenant, if tx has asked for that one's use.
func (tx *MailTx) charge(agent string, bytes TenantUse) {
	if a := tx.accounts[agent]; a != nil && tx.tenants[a.V.Tenant] != nil {
		tx.tenants[a.V.Tenant].added.add(bytes)
	}
}
