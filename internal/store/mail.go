package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pipeline"
)

const (
	// keepFates is how many fates, and how many unsent reports, are kept for
	// each peer.
	keepFates = 100_000
	// letterOverhead is about what a message's rows and index entries take.
	letterOverhead = 256
)

// A Queue is the unit of order: one peer's messages on one topic. Here and in every
// method of [Mail] and [MailTx], an agent is given by its [Account.ID].
type Queue struct{ Agent, Topic string }

// A Letter is a message in an outbox or an inbox.
type Letter struct {
	Queue
	// Seq orders a queue. An inbox gives a letter a number of its own.
	Seq     int64
	Writer  string
	ID      string
	Key     string
	Headers map[string]string
	Body    []byte
	Size    int64     // of the body and the headers
	Expires time.Time // zero without a TTL

	// The rest is known to an inbox alone.
	Received           time.Time
	Attempts, Failures int
	Running            Running
	Error              string        // from the last attempt
	Dead               holdfast.Fate // empty unless it is a dead letter
	// UnknownTTL marks a dead letter from a release that did not keep Expires.
	UnknownTTL bool
	// Lessee has it until LeasedUntil. With a time and no lessee, it rests after a failure.
	Lessee      string
	LeasedUntil time.Time
	// Reply and Truncated are for [MailTx.Finish], as in a [Result].
	Reply     []byte
	Truncated bool
}

// Cost is what a message of that size counts against a quota.
func Cost(size int64) int64 { return size + letterOverhead }

// Mail is the message tables of a database. Changes that arrive together share
// a transaction, and so a sync.
type Mail struct {
	source source
	disk   *disk // nil unless the database is a file
	health *health
	// hasAgents says that the database is a gateway's. In any other, every peer has
	// an account, with its ID for a name.
	hasAgents  bool
	tallies    *tallies
	contention *contention
	// writer names this run, so that a copied database cannot reuse a mark.
	writer    string
	process   string // as in DB
	keepFates int64
	// highest is at least any sequence number in use. A database that takes the
	// place of a corrupt one counts on from it, so that work still in progress
	// cannot mistake a new letter for an old one.
	highest atomic.Int64

	*committer
	byAgent []*committer // see committerOf
}

// A source lends its database for the length of a call.
type source interface {
	lend(ctx context.Context, use func(*DB) error) error
}

func (db *DB) lend(_ context.Context, use func(*DB) error) error { return use(db) }

// Mail returns the gateway's messages. Call it once for each process.
func (g *Gateway) Mail(ctx context.Context) *Mail {
	m := newMail(g.DB, g.path)
	m.hasAgents = true
	if m.process = g.process; g.Shared() {
		for range agentCommitters {
			m.byAgent = append(m.byAgent, newCommitter())
		}
	}
	m.disk.syncLog(ctx, g.DB)
	return m
}

func newMail(s source, path string) *Mail {
	m := &Mail{
		source: s, health: new(health), writer: rand.Text(), keepFates: keepFates,
		tallies: &tallies{byTenant: map[string]tally{}}, contention: new(contention), committer: newCommitter(),
	}
	if path != "" {
		m.disk = &disk{path: path}
	}
	return m
}

func (m *Mail) noteSeq(seq int64) {
	for old := m.highest.Load(); seq > old && !m.highest.CompareAndSwap(old, seq); {
		old = m.highest.Load()
	}
}

// shared reports whether the database is PostgreSQL.
func (m *Mail) shared() bool { return m.process != "" }

// query calls visit for every row of a query outside any transaction. It lets a
// query that has begun finish: they are all short, and to interrupt one costs
// its connection.
func (m *Mail) query(ctx context.Context, visit func(scanner) error, query string, args ...any) error {
	return m.away(m.source.lend(ctx, func(db *DB) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		done, err := db.queueUp(ctx)
		if err != nil {
			return err
		}
		defer done()
		rows, err := db.QueryContext(context.WithoutCancel(ctx), query, args...)
		if err != nil {
			return err
		}
		return visitRows(rows, visit)
	}))
}

func visitRows(rows *sql.Rows, visit func(scanner) error) error {
	return pipeline.VisitRows(rows, visit)
}

// into returns a function that scans a row into dest.
func into(dest ...any) func(scanner) error {
	return func(row scanner) error { return row.Scan(dest...) }
}

// Totals count stored messages, of one peer or of all.
type Totals struct {
	// Queued are yet to be delivered to the other side.
	Queued int64 `json:"queued"`
	// Waiting have come from there, and are yet to be handled.
	Waiting int64 `json:"waiting"`
	// Dead have come from there, and were given up.
	Dead int64 `json:"dead"`
}

// Totals returns how many messages are stored.
func (m *Mail) Totals(ctx context.Context) (t Totals, err error) {
	err = m.query(ctx, into(&t.Queued, &t.Waiting, &t.Dead), `SELECT
		(SELECT coalesce(sum(outbox_messages), 0) FROM mail_peers),
		coalesce(sum(messages - dead_messages), 0), coalesce(sum(dead_messages), 0) FROM inbox_lanes`)
	return t, err
}

// TotalsOf is like Totals for one peer.
func (m *Mail) TotalsOf(ctx context.Context, agent string) (t Totals, err error) {
	err = m.query(ctx, into(&t.Queued, &t.Waiting, &t.Dead), `SELECT
		(SELECT coalesce(sum(outbox_messages), 0) FROM mail_peers WHERE agent = $1),
		coalesce(sum(messages - dead_messages), 0), coalesce(sum(dead_messages), 0) FROM inbox_lanes WHERE agent = $1`, agent)
	return t, err
}

// Setting returns the value of a setting, or "".
func (m *Mail) Setting(ctx context.Context, name string) (value string, err error) {
	err = m.query(ctx, into(&value), `SELECT value FROM settings WHERE name = $1`, name)
	return value, err
}

const upsertSetting = `INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value`

// SetSetting stores a setting.
func (tx *MailTx) SetSetting(name, value string) { tx.post(upsertSetting, name, value) }

// SettingOr returns a setting, after storing initial if there was none.
func (tx *MailTx) SettingOr(name, initial string) (value string) {
	tx.query(into(&value), `
		INSERT INTO settings (name, value) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET value = settings.value RETURNING value`, name, initial)
	return value
}

// NextExpiry returns when the next TTL ends, or the zero time.
func (tx *MailTx) NextExpiry() time.Time {
	var next sql.NullInt64
	tx.query(into(&next), `SELECT min(at) FROM (
		SELECT min(expires_at) AS at FROM outbox WHERE expires_at IS NOT NULL
		UNION ALL
		SELECT min(expires_at) FROM inbox WHERE expires_at IS NOT NULL AND `+unworked+`) AS earliest`, tx.now.UnixMilli())
	return timeOf(next)
}

// Tidy gives free pages back to the file system, and finishes a [Gateway.Scrub]
// that failed or was cut short.
func (m *Mail) Tidy(ctx context.Context) error {
	m.tallies.forgetOld()
	return typed(m.source.lend(ctx, func(db *DB) error {
		return errors.Join(m.disk.shrink(ctx, db, keptFreePages), db.scrub(ctx, false))
	}))
}
