package store

import (
	"context"
	"database/sql"

	"github.com/holdfast/holdfast"
)

// OutboxBytes returns the cost of what is queued for a peer.
func (tx *MailTx) OutboxBytes(agent string) int64 { return tx.peer(agent).outboxBytes }

// Enqueue puts l at the end of its queue, with a Seq and a Writer of the store's.
func (tx *MailTx) Enqueue(l Letter) {
	p := tx.peer(l.Agent)
	tx.tell(OutboxNotice, l.Queue)
	p.outboxMessages++
	p.outboxBytes += Cost(l.Size)
	tx.noteStored(l)
	tx.charge(l.Agent, TenantUse{Outbox: Cost(l.Size)})
	tx.insert(`INSERT INTO outbox (agent, topic, seq, writer, id, size, expires_at, headers, body)`,
		l.Agent, l.Topic, p.nextSeq(), tx.mail.writer, l.ID, l.Size, nullMillis(l.Expires), encodeHeaders(l.Headers), l.Body)
	if l.Key != "" {
		tx.addKey(l)
	}
}

// Dequeue records that a queue's letters up to seq are delivered, and returns how
// many of them were still queued.
func (tx *MailTx) Dequeue(l Queue, seq int64) int64 { return tx.remove(l, 0, seq, holdfast.Delivered) }

// remove turns the letters from first to last into fates. A fate that the peer
// has reported already is newer, and stays.
func (tx *MailTx) remove(l Queue, first, last int64, fate holdfast.Fate) (messages int64) {
	const span = ` FROM outbox WHERE agent = $1 AND topic = $2 AND seq BETWEEN $3 AND $4`
	var p *peer
	var size int64
	tx.together(func() {
		p = tx.peer(l.Agent)
		tx.query(into(&messages, &size), `SELECT count(*), coalesce(sum(size), 0)`+span, l.Agent, l.Topic, first, last)
	})
	p.outboxMessages -= messages
	p.outboxBytes -= size + messages*letterOverhead
	p.lastFate += messages
	p.newFates = true
	tx.post(`
		INSERT INTO fates (id, agent, serial, fate, created_at)
		SELECT id, agent, CAST($5 AS BIGINT), CAST($6 AS TEXT), CAST($7 AS BIGINT)`+span+` ON CONFLICT (id) DO NOTHING`,
		l.Agent, l.Topic, first, last, p.lastFate, string(fate), tx.now.UnixMilli())
	tx.post(`DELETE`+span, l.Agent, l.Topic, first, last)
	tx.unmarkSent(l)
	return messages
}

// ExpireOutgoing removes up to limit letters whose TTL has ended, and returns
// how many.
func (tx *MailTx) ExpireOutgoing(limit int) int {
	var letters, unheard []Letter
	tx.query(func(row scanner) error {
		var l Letter
		var reported bool
		err := row.Scan(&l.Agent, &l.Topic, &l.Seq, &l.ID, &reported)
		if letters = append(letters, l); !reported {
			unheard = append(unheard, l)
		}
		return err
	}, `SELECT agent, topic, seq, id, EXISTS (SELECT 1 FROM fates WHERE fates.id = outbox.id) FROM outbox WHERE expires_at <= $1 LIMIT $2`,
		tx.now.UnixMilli(), limit)
	for _, l := range letters {
		tx.remove(l.Queue, l.Seq, l.Seq, holdfast.Expired)
	}
	for _, l := range unheard {
		tx.announceFate(l, toAgent, holdfast.Expired)
	}
	return len(letters)
}

// Oldest describes up to limit letters that follow a Seq in a queue.
func (m *Mail) Oldest(ctx context.Context, l Queue, after int64, limit int) (seqs []int64, sizes []uint32, err error) {
	err = m.query(ctx, func(row scanner) error {
		var seq, size int64
		err := row.Scan(&seq, &size)
		seqs, sizes = append(seqs, seq), append(sizes, uint32(size))
		m.noteSeq(seq)
		return err
	}, `SELECT seq, coalesce(shared.size, outbox.size) FROM outbox`+withSharedBody+`WHERE agent = $1 AND topic = $2 AND seq > $3 ORDER BY seq LIMIT $4`,
		l.Agent, l.Topic, after, limit)
	return seqs, sizes, err
}

// Outgoing returns a queue's letters from one Seq to another.
func (m *Mail) Outgoing(ctx context.Context, queue Queue, first, last int64) (letters []Letter, err error) {
	err = m.query(ctx, func(row scanner) (err error) {
		l := Letter{Queue: queue}
		var expires sql.NullInt64
		var headers []byte
		if err := row.Scan(&l.Seq, &l.Writer, &l.ID, &expires, &headers, &l.Body); err != nil {
			return err
		}
		l.Expires = timeOf(expires)
		l.Headers, err = decodeHeaders(headers)
		letters = append(letters, l)
		return err
	}, `SELECT seq, writer, outbox.id, expires_at, coalesce(shared.headers, outbox.headers), coalesce(shared.body, outbox.body)
		FROM outbox`+withSharedBody+`WHERE agent = $1 AND topic = $2 AND seq BETWEEN $3 AND $4 ORDER BY seq`,
		queue.Agent, queue.Topic, first, last)
	return letters, err
}

// Backlog is what waits to be sent to a peer.
type Backlog struct {
	Messages int64
	Reports  bool
}

// Backlog returns what waits to be sent to a peer.
func (m *Mail) Backlog(ctx context.Context, agent string) (b Backlog, err error) {
	err = m.query(ctx, into(&b.Messages, &b.Reports), `
		SELECT outbox_messages, EXISTS (SELECT 1 FROM reports WHERE agent = $1) FROM mail_peers WHERE agent = $1`, agent)
	return b, err
}

// OutboxTopics returns the topics on which messages wait for a peer. It costs
// one look-up for each, however long the backlog.
func (m *Mail) OutboxTopics(ctx context.Context, agent string) (topics []string, err error) {
	var topic sql.NullString
	for {
		err := m.query(ctx, into(&topic), `SELECT min(topic) FROM outbox WHERE agent = $1 AND topic > $2`, agent, topic.String)
		if err != nil || !topic.Valid {
			return topics, err
		}
		topics = append(topics, topic.String)
	}
}
