package store

import (
	"context"

	"github.com/holdfast/holdfast"
)

// MarkSent keeps a queue's letters up to seq from being cancelled. It must be on disk
// before they are read to be sent.
func (tx *MailTx) MarkSent(l Queue, seq int64) {
	tx.post(`
		INSERT INTO outbox_sent (agent, topic, seq)
		SELECT agent, topic, seq FROM outbox WHERE agent = $1 AND topic = $2 AND seq <= $3 ORDER BY seq DESC LIMIT 1
		ON CONFLICT (agent, topic) DO UPDATE SET seq = excluded.seq WHERE outbox_sent.seq < excluded.seq`, l.Agent, l.Topic, seq)
}

// ExtendSent moves a queue's mark, if it has one, past all that is queued. A steady flow
// then needs no sync for [MailTx.MarkSent].
func (tx *MailTx) ExtendSent(l Queue) {
	if tx.sentUpTo == nil {
		tx.sentUpTo = map[Queue]int64{}
	}
	tx.sentUpTo[l] = tx.peer(l.Agent).lastSeq
}

func (tx *MailTx) flushSent() {
	for l, seq := range tx.sentUpTo {
		tx.post(`UPDATE outbox_sent SET seq = $3 WHERE agent = $1 AND topic = $2 AND seq < $3`, l.Agent, l.Topic, seq)
	}
}

// SentUpTo returns a queue's mark, or 0.
func (m *Mail) SentUpTo(ctx context.Context, l Queue) (seq int64, err error) {
	err = m.query(ctx, into(&seq), `SELECT seq FROM outbox_sent WHERE agent = $1 AND topic = $2`, l.Agent, l.Topic)
	return seq, err
}

// unmarkSent deletes a queue's mark once it covers no letter.
func (tx *MailTx) unmarkSent(l Queue) {
	tx.post(`
		DELETE FROM outbox_sent WHERE agent = $1 AND topic = $2
		AND NOT EXISTS (SELECT 1 FROM outbox WHERE agent = $1 AND topic = $2 AND seq <= outbox_sent.seq)`, l.Agent, l.Topic)
}

// Cancel takes back up to limit of the letters that an ID stands for, a message's or a
// broadcast's, and returns how many. It leaves those that may have been sent.
func (tx *MailTx) Cancel(id string, limit int) int {
	first, last := id, id
	if IsBroadcast(id) {
		first, last = membersOf(id)
	}
	var letters []Letter
	tx.query(func(row scanner) error {
		var l Letter
		err := row.Scan(&l.Agent, &l.Topic, &l.Seq)
		letters = append(letters, l)
		return err
	}, `SELECT agent, topic, seq FROM outbox WHERE id BETWEEN $1 AND $2
		AND NOT EXISTS (SELECT 1 FROM fates WHERE fates.id = outbox.id)
		AND NOT EXISTS (SELECT 1 FROM outbox_sent AS sent WHERE sent.agent = outbox.agent AND sent.topic = outbox.topic AND sent.seq >= outbox.seq)
		LIMIT $3`, first, last, limit)
	for _, l := range letters {
		tx.remove(l.Queue, l.Seq, l.Seq, holdfast.Cancelled)
	}
	return len(letters)
}
