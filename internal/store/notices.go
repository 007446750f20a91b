package store

import (
	"context"
	"database/sql"
	"errors"
)

// NoticeChannel gets a notification, with no payload, when there are new notices.
const NoticeChannel = "holdfast"

// A NoticeKind says what has changed. The values are stored.
type NoticeKind string

// The kinds of notice. A gateway ignores those that it does not know.
const (
	RevokedNotice   NoticeKind = "revoked"   // the audit log has news that must not wait for a poll
	EdgesNotice     NoticeKind = "edges"     // the registered edges
	PlacedNotice    NoticeKind = "placed"    // Agent has begun a link at another gateway than before
	OutboxNotice    NoticeKind = "outbox"    // the queue has messages to send or, with no Topic, reports
	InboxNotice     NoticeKind = "inbox"     // the queue has messages to handle or, with no Agent, the topic is free
	BroadcastNotice NoticeKind = "broadcast" // Topic is the ID of a new broadcast
	MonitorNotice   NoticeKind = "monitor"   // Payload is evidence about edges
)

// A Notice tells the gateways on a shared database of a change.
type Notice struct {
	Serial int64
	// Origin is the [DB.Process] that made the change.
	Origin string
	Kind   NoticeKind
	Queue
	Payload string
}

// ErrMissed reports that some notices after the given one may be gone.
var ErrMissed = errors.New("notices were missed")

// Notices returns up to limit notices that follow one that was read before, or
// fails with [ErrMissed].
func (g *Gateway) Notices(ctx context.Context, after int64, limit int) ([]Notice, error) {
	var notices []Notice
	err := g.eachRow(ctx, `SELECT serial, origin, kind, agent, topic, payload FROM notices WHERE serial >= $1 ORDER BY serial LIMIT $2`,
		func(row scanner) error {
			var n Notice
			err := row.Scan(&n.Serial, &n.Origin, &n.Kind, &n.Agent, &n.Topic, &n.Payload)
			notices = append(notices, n)
			return err
		}, after, limit+1)
	if err != nil {
		return nil, failed("read notices", err)
	}
	if len(notices) == 0 || notices[0].Serial != after {
		return nil, ErrMissed
	}
	return notices[1:], nil
}

// LastNotice returns the serial of the latest notice.
func (g *Gateway) LastNotice(ctx context.Context) (serial int64, err error) {
	err = g.QueryRowContext(ctx, `SELECT max(serial) FROM notices`).Scan(&serial)
	return serial, failed("read notices", err)
}

// DropNotices deletes the notices before one that exists.
func (g *Gateway) DropNotices(ctx context.Context, before int64) error {
	_, err := g.ExecContext(ctx, `DELETE FROM notices WHERE serial < (SELECT serial FROM notices WHERE serial = $1)`, before)
	return failed("delete old notices", err)
}

// Tell adds a notice that has only a payload.
func (g *Gateway) Tell(ctx context.Context, kind NoticeKind, payload string) error {
	return failed("tell the other gateways", g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO notices (kind, payload) VALUES ($1, $2)`, string(kind), payload)
		return err
	}))
}

// tellUrgently has the other gateways, if there are any, read the audit log at once.
func (g *Gateway) tellUrgently(ctx context.Context, tx *sql.Tx) (err error) {
	if g.Shared() {
		_, err = tx.ExecContext(ctx, `INSERT INTO notices (kind, payload) VALUES ($1, $2)`, string(RevokedNotice), "")
	}
	return err
}

type queueNotice struct {
	kind NoticeKind
	Queue
}

// tell has the transaction end with a notice, if the database is shared.
func (tx *MailTx) tell(kind NoticeKind, l Queue) {
	if !tx.mail.shared() {
		return
	}
	if tx.notices == nil {
		tx.notices = map[queueNotice]struct{}{}
	}
	tx.notices[queueNotice{kind, l}] = struct{}{}
}

func (tx *MailTx) flushNotices() {
	var kinds, agents, topics []string
	for n := range tx.notices {
		kinds, agents, topics = append(kinds, string(n.kind)), append(agents, n.Agent), append(topics, n.Topic)
	}
	if len(kinds) > 0 {
		tx.post(`
			WITH turn AS MATERIALIZED (SELECT pg_advisory_xact_lock($4, $5))
			INSERT INTO notices (kind, agent, topic) SELECT notice.* FROM turn, unnest($1::text[], $2::text[], $3::text[]) AS notice`,
			kinds, agents, topics, lockSpace, noticeLock)
	}
}
