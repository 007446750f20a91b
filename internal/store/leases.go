package store

import (
	"context"
	"database/sql"
	"time"
)

// Worker is the lessee of a letter that is being worked on. Any other names a reader,
// which only passes letters on.
const Worker = "*"

// unworked holds for a letter on which neither a handler nor a worker has begun, at the time $1.
const unworked = `running = 0 AND (lessee <> '` + Worker + `' OR leased_until <= $1)`

// LeasableQueues returns the queues of a topic that may have a letter for a lessee, and
// that [Within] does not hide. Those that have waited longest for a lease come first.
func (m *Mail) LeasableQueues(ctx context.Context, topic, lessee string) ([]TenantQueue, error) {
	return m.queues(ctx, `topic = $1 AND $2 IN ('', `+m.ofAgent("tenant", "queue")+`) AND (
		SELECT coalesce(leased_until, 0) <= $3 FROM inbox
		WHERE agent = queue.agent AND topic = $1 AND dead = '' AND (lessee <> $4 OR lessee = '`+Worker+`') ORDER BY seq LIMIT 1)
		ORDER BY leased_at`, topic, within(ctx), time.Now().UnixMilli(), lessee)
}

// ReadUpTo returns the Seq up to which a reader has been given all of a queue.
func (tx *MailTx) ReadUpTo(l Queue, reader string) int64 {
	var next sql.NullInt64
	tx.query(into(&next), `SELECT seq FROM inbox WHERE agent = $1 AND topic = $2 AND dead = '' AND lessee <> $3 ORDER BY seq LIMIT 1`, l.Agent, l.Topic, reader)
	if !next.Valid {
		return tx.peer(l.Agent).lastSeq
	}
	return next.Int64 - 1
}

// Lease keeps letters from [MailTx.Incoming] from other consumers until a time.
func (tx *MailTx) Lease(letters []Letter, lessee string, until time.Time) {
	if len(letters) == 0 {
		return
	}
	first, last := letters[0], letters[len(letters)-1]
	tx.post(`UPDATE inbox SET lessee = $5, leased_until = $6`+whereSpan,
		first.Agent, first.Topic, first.Seq, last.Seq, lessee, until.UnixMilli())
	tx.post(`UPDATE inbox_lanes SET leased_at = $3 WHERE topic = $1 AND agent = $2`, first.Topic, first.Agent, tx.now.UnixMicro())
}

// EndLeases frees a reader's letters on a topic, unless [Within] hides them from ctx.
func (tx *MailTx) EndLeases(ctx context.Context, topic, reader string) {
	tx.post(`
		UPDATE inbox SET lessee = '', leased_until = NULL WHERE topic = $1 AND dead = '' AND lessee = $2 AND agent IN (
			SELECT agent FROM inbox_lanes AS queue WHERE topic = $1 AND $3 IN ('', `+tx.mail.ofAgent("tenant", "queue")+`))`,
		topic, reader, within(ctx))
}
