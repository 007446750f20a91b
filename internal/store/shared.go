package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"

	"github.com/holdfast/holdfast"
)

// OpenShared brings the PostgreSQL database behind pool up to date, and takes the pool
// over, which must come from package postgres. Any number of gateways may have it open.
func OpenShared(ctx context.Context, pool *sql.DB) (*Gateway, error) {
	g, err := OpenSharedAsIs(ctx, pool)
	if err != nil {
		return nil, err
	}
	if err := g.Migrate(ctx); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// OpenSharedAsIs is to [OpenShared] as [OpenGatewayAsIs] is to [OpenGateway].
func OpenSharedAsIs(ctx context.Context, pool *sql.DB) (*Gateway, error) {
	db := &DB{
		DB: pool, schema: GatewaySchema, process: rand.Text()[:16],
		writer: make(chan struct{}, 1), crowd: make(chan struct{}, crowdReaders),
	}
	if _, err := db.outdated(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return &Gateway{db}, nil
}

// Shared reports whether the database is PostgreSQL.
func (db *DB) Shared() bool { return db.process != "" }

// crowdReaders is how many connections may go to the reads that a whole fleet can
// cause at once. The rest stay free for revocations, notices and commands.
const crowdReaders = 5

// queueUp waits for one of those connections.
func (db *DB) queueUp(ctx context.Context) (done func(), err error) {
	if db.crowd == nil {
		return func() {}, nil
	}
	select {
	case db.crowd <- struct{}{}:
		return func() { <-db.crowd }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// isolation overrides a server's default, under which a writer might not see
// what was committed while it waited for its turn.
func (db *DB) isolation() *sql.TxOptions {
	if !db.Shared() {
		return nil
	}
	return &sql.TxOptions{Isolation: sql.LevelReadCommitted}
}

// errUncertain marks a commit that a server may have made without saying so. To
// repeat such a transaction blindly could apply it twice.
var errUncertain = errors.New("the change may or may not have been stored")

func (db *DB) commit(tx *sql.Tx) error {
	err := tx.Commit()
	if err != nil && db.Shared() {
		return fmt.Errorf("%w: %w", errUncertain, err)
	}
	return err
}

// away gives the failure of a server the Reason Busy, since it should pass.
func (m *Mail) away(err error) error {
	if err == nil || !m.shared() || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return typed(err)
	}
	return &holdfast.Error{Reason: holdfast.Busy, Detail: "busy: the gateway cannot use its database", Err: err}
}

var textColumn = regexp.MustCompile(`(?m)^(\s+\w+\s+|.* ADD COLUMN \w+\s+)TEXT\b`)

// dialect makes the text columns of a migration sort by their bytes, as in
// SQLite, whatever the server's locale.
func (db *DB) dialect(script string) string {
	if !db.Shared() {
		return script
	}
	return textColumn.ReplaceAllString(script, `${1}TEXT COLLATE "C"`)
}
