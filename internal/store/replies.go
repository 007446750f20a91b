package store

import (
	"context"
	"math"

	"github.com/holdfast/holdfast"
)

const (
	// Replies take up to one part in peerReplyShare of a peer's quota, beside it, and one in
	// tenantReplyShare of a tenant's, within it. That is less than the eighth which each
	// direction leaves to the other, so replies never stop messages.
	peerReplyShare   = 4
	tenantReplyShare = 16
)

// A Result is what a handler said of a message.
type Result struct {
	Reply []byte
	// Truncated says that some or all of the reply is missing.
	Truncated bool
	Error     string
}

// IsZero reports whether the handler said nothing.
func (r Result) IsZero() bool { return len(r.Reply) == 0 && !r.Truncated && r.Error == "" }

// SetPeerQuota sets the quota of which a peer's replies may take a share. Zero is no limit.
func (m *Mail) SetPeerQuota(bytes int64) { m.tallies.peerQuota.Store(bytes) }

// SetResult adds to a fate that [MailTx.SetFate] has recorded. A repeat changes nothing.
func (tx *MailTx) SetResult(agent, id string, fate holdfast.Fate, r Result) {
	const open = ` WHERE id = $1 AND agent || '' = $2 AND fate = $3 AND reply IS NULL AND NOT truncated` // as in SetFate
	var wanted bool
	if tx.query(into(&wanted), `SELECT TRUE FROM fates`+open, id, agent, string(fate)); wanted {
		r = tx.admitReply(agent, r)
		tx.post(`UPDATE fates SET error = $4, truncated = $5, reply = $6`+open, id, agent, string(fate), r.Error, r.Truncated, r.Reply)
	}
}

// admitReply counts a reply that is about to be stored. The oldest replies from the same
// peer make room for it. If that is not enough, the result comes back without it.
func (tx *MailTx) admitReply(agent string, r Result) Result {
	size := int64(len(r.Reply))
	if size == 0 {
		r.Reply = nil
		return r
	}
	for size > tx.replyRoom(agent) {
		if !tx.dropOldestReply(agent) {
			return Result{Truncated: true, Error: r.Error}
		}
	}
	if size > tx.DiskRoom() {
		return Result{Truncated: true, Error: r.Error}
	}
	tx.stored += size
	tx.countReplies(agent, size)
	return r
}

func (tx *MailTx) replyRoom(agent string) int64 {
	room := int64(math.MaxInt64)
	if quota := tx.mail.tallies.peerQuota.Load(); quota > 0 {
		room = max(quota/peerReplyShare, holdfast.MaxReply) - tx.peer(agent).replyBytes
	}
	if account, _ := tx.Account(agent); account.Tenant != "" {
		use := tx.TenantUse(account.Tenant)
		room = min(room, use.Limit/tenantReplyShare-use.Replies, use.Limit-use.Bytes())
	}
	return room
}

func (tx *MailTx) dropOldestReply(agent string) bool {
	var id string
	var size int64
	tx.query(into(&id, &size), `SELECT id, length(reply) FROM fates WHERE agent = $1 AND reply IS NOT NULL ORDER BY serial LIMIT 1`, agent)
	tx.countReplies(agent, -size)
	return tx.exec(`UPDATE fates SET reply = NULL, truncated = TRUE WHERE id = $1`, id) > 0
}

// countReplies adds to what a peer's replies take, in fates and in reports.
func (tx *MailTx) countReplies(agent string, bytes int64) {
	tx.peer(agent).replyBytes += bytes
	tx.charge(agent, TenantUse{Replies: bytes})
}

// deleteOutcomes deletes some of a peer's rows from fates or reports. The peer is $1.
func (tx *MailTx) deleteOutcomes(from, agent string, args ...any) {
	args = append([]any{agent}, args...)
	if tx.peer(agent).replyBytes > 0 {
		var size int64
		tx.query(into(&size), `SELECT coalesce(sum(length(reply)), 0) `+from+` AND reply IS NOT NULL`, args...)
		tx.countReplies(agent, -size)
	}
	tx.post(`DELETE `+from, args...)
}

// outcomesBetween has the messages that were sent from here with IDs from $1 to $2.
// A fate is newer than a row of the outbox.
const outcomesBetween = `(
	SELECT id, agent, fate, error, truncated, reply FROM fates WHERE id BETWEEN $1 AND $2
	UNION ALL
	SELECT id, agent, 'queued', '', FALSE, NULL FROM outbox
	WHERE id BETWEEN $1 AND $2 AND NOT EXISTS (SELECT 1 FROM fates WHERE fates.id = outbox.id)) AS sent`

// Outcome returns what is known of a message that was sent from here. Its Fate is
// empty if nothing is, or if [Within] hides its agent.
func (m *Mail) Outcome(ctx context.Context, id string) (holdfast.Outcome, error) {
	found, err := m.outcomes(ctx, id, id, "", 1)
	if len(found) == 0 {
		return holdfast.Outcome{}, err
	}
	return found[0], err
}

// outcomes returns those with a fate, or with any if that is empty.
func (m *Mail) outcomes(ctx context.Context, first, last string, fate holdfast.Fate, limit int) (all []holdfast.Outcome, err error) {
	err = m.query(ctx, func(row scanner) error {
		var o holdfast.Outcome
		var tenant string
		err := row.Scan(&o.ID, &o.Agent, &tenant, &o.Fate, &o.Error, &o.Truncated, &o.Reply)
		if !o.Fate.Dead() { // it has been retried since
			o.Error = ""
		}
		if visible(ctx, tenant) {
			all = append(all, o)
		}
		return err
	}, `SELECT id, `+m.ofAgent("name", "sent")+`, `+m.ofAgent("tenant", "sent")+`, fate, error, truncated, reply
		FROM `+outcomesBetween+` WHERE $3 IN ('', fate) ORDER BY id LIMIT $4`, first, last, string(fate), limit)
	return all, err
}
