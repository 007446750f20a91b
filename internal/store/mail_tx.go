package store

import (
	"database/sql"
	"encoding/json"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// MailTx is a transaction on the message tables. Its methods return no errors:
// after the first failure they do nothing, and [Mail.Update] reports it.
type MailTx struct {
	mail *Mail
	conn *sql.Conn
	err  error
	now  time.Time

	queued    []pipeline.Statement // for the next round trip
	rows      []newRows            // which come after those
	gathering bool                 // see together
	turn      *turn                // see interleave

	changed int64           // how many rows
	stored  int64           // the cost of the letters added
	room    sql.Null[int64] // on the disk before them, once measured

	// These rows are read once, and written back by flush.
	peers  map[string]*peer
	queues map[Queue]*queueUse
	marks  map[string]marks

	sentUpTo map[Queue]int64 // see [MailTx.ExtendSent]

	accounts map[string]*sql.Null[Account]
	tenants  map[string]*tenantTx
	notices  map[queueNotice]struct{}
	events   []holdfast.Event

	slice     time.Duration            // see [contention.slice]
	used      map[string]time.Duration // by tenant
	sliceEnds time.Time                // for the change that is being applied
}

// peer is a row of mail_peers, as it is now and as it was found.
type peer struct {
	peerRow
	found                peerRow
	newFates, newReports bool
}

type peerRow struct {
	lastSeq, lastFate, lastReport           int64
	outboxMessages, outboxBytes, inboxBytes int64
	keys, marks, prunedAt, replyBytes       int64
}

// queueUse is a row of inbox_lanes.
type queueUse struct{ all, dead count }

// A count is of some letters, and their cost.
type count struct{ messages, bytes int64 }

// add counts l, or with a sign of -1 takes it away.
func (c *count) add(l Letter, sign int64) {
	c.messages += sign
	c.bytes += sign * Cost(l.Size)
}

func newMailTx(m *Mail) *MailTx {
	return &MailTx{
		mail:  m,
		peers: map[string]*peer{}, queues: map[Queue]*queueUse{}, marks: map[string]marks{},
		accounts: map[string]*sql.Null[Account]{}, tenants: map[string]*tenantTx{}, used: map[string]time.Duration{},
	}
}

// peer returns an agent's row, which flush creates if need be.
func (tx *MailTx) peer(agent string) *peer {
	p := tx.peers[agent]
	if p == nil {
		p = &peer{peerRow: peerRow{lastSeq: tx.mail.highest.Load()}}
		tx.peers[agent], p.found = p, p.peerRow
		tx.query(p.scan, `
			SELECT last_seq, last_fate, last_report, outbox_messages, outbox_bytes, inbox_bytes, key_count, mark_count, pruned_at, reply_bytes
			FROM mail_peers WHERE agent = $1`, agent)
	}
	return p
}

func (p *peer) scan(row scanner) error {
	err := row.Scan(&p.lastSeq, &p.lastFate, &p.lastReport, &p.outboxMessages, &p.outboxBytes, &p.inboxBytes, &p.keys, &p.marks, &p.prunedAt, &p.replyBytes)
	p.found = p.peerRow
	return err
}

func (p *peer) nextSeq() int64 {
	p.lastSeq++
	return p.lastSeq
}

func (tx *MailTx) queue(l Queue) *queueUse {
	use := tx.queues[l]
	if use == nil {
		use = new(queueUse)
		tx.queues[l] = use
		tx.query(into(&use.all.messages, &use.all.bytes, &use.dead.messages, &use.dead.bytes),
			`SELECT messages, bytes, dead_messages, dead_bytes FROM inbox_lanes WHERE topic = $1 AND agent = $2`, l.Topic, l.Agent)
	}
	return use
}

func (tx *MailTx) flush() {
	for agent := range tx.marks {
		tx.flushMarks(agent)
	}
	tx.flushSent()
	tx.flushQueues()
	tx.flushPeers()
	for tenant, t := range tx.tenants {
		tx.mail.tallies.add(tenant, t.added)
	}
	tx.flushEvents()
	tx.flushNotices()
}

// flushQueues writes the queues' rows back, and forgets them.
func (tx *MailTx) flushQueues() {
	for l, use := range tx.queues {
		if use.all.messages == 0 {
			tx.post(`DELETE FROM inbox_lanes WHERE topic = $1 AND agent = $2`, l.Topic, l.Agent)
			continue
		}
		tx.post(`
			INSERT INTO inbox_lanes (topic, agent, messages, bytes, dead_messages, dead_bytes) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (topic, agent) DO UPDATE SET messages = $3, bytes = $4, dead_messages = $5, dead_bytes = $6`,
			l.Topic, l.Agent, use.all.messages, use.all.bytes, use.dead.messages, use.dead.bytes)
	}
	clear(tx.queues)
}

// flushPeers writes the peers' rows back, and forgets them.
func (tx *MailTx) flushPeers() {
	for agent, p := range tx.peers {
		tx.mail.noteSeq(p.lastSeq)
		if p.peerRow == p.found { // so work that outlives an agent leaves no trace of it
			continue
		}
		tx.trim(agent, p)
		tx.post(`
			INSERT INTO mail_peers (agent, last_seq, last_fate, last_report, outbox_messages, outbox_bytes, inbox_bytes, key_count, mark_count, pruned_at, reply_bytes)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
			ON CONFLICT (agent) DO UPDATE SET last_seq = $2, last_fate = $3, last_report = $4,
				outbox_messages = $5, outbox_bytes = $6, inbox_bytes = $7, key_count = $8, mark_count = $9, pruned_at = $10, reply_bytes = $11`,
			agent, p.lastSeq, p.lastFate, p.lastReport, p.outboxMessages, p.outboxBytes, p.inboxBytes, p.keys, p.marks, p.prunedAt, p.replyBytes)
	}
	clear(tx.peers)
}

// DiskRoom returns the cost of the letters that the disk can still take.
func (tx *MailTx) DiskRoom() int64 {
	if !tx.room.Valid {
		tx.room = sql.Null[int64]{V: tx.mail.disk.room(), Valid: true}
	}
	return tx.room.V - tx.stored
}

func nullMillis(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: !t.IsZero()}
}

func encodeHeaders(headers map[string]string) []byte {
	if len(headers) == 0 {
		return nil
	}
	data, _ := json.Marshal(headers) // strings always encode
	return data
}

func decodeHeaders(data []byte) (headers map[string]string, err error) {
	if len(data) > 0 && json.Unmarshal(data, &headers) != nil {
		return nil, errDamaged
	}
	return headers, nil
}
