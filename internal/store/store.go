// Package store keeps durable state in SQL: it opens and migrates the
// databases of gateways and agents, and holds their queries.
//
// Queries use $1 placeholders and only such SQL as SQLite and PostgreSQL
// share. Times are stored as Unix milliseconds, and NULL means never.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// ErrNotFound reports that no row has the given key.
var ErrNotFound = errors.New("not found")

// DB is an open database. Read through the embedded pool, and change it through
// [DB.Write].
type DB struct {
	*sql.DB
	// writer admits one of this process's writers at a time. The others queue
	// here, not in SQLite, where each would poll and keep a connection from
	// the readers.
	writer chan struct{}
	// crowd has the places of queueUp. It is nil for SQLite.
	crowd chan struct{}
	// path is the SQLite file, if there is one.
	path string
	// disk is nil unless the file is a state directory's.
	disk *disk
	// schema is that of the file.
	schema Schema
	// readOnly makes Write fail.
	readOnly bool
	// scratch is the directory of a temporary copy, which Close removes.
	scratch string
	// process names this process to others on PostgreSQL, and is empty for SQLite.
	process string
}

// Write runs change in a transaction, which is on disk when Write returns nil
// and is rolled back if change fails. Change must not call Write. A full disk gives
// an error with the Reason Quota, but only once the reserve is used up or for a
// large change.
func (db *DB) Write(ctx context.Context, change func(*sql.Tx) error) error {
	if db.readOnly {
		return ErrReadOnly
	}
	select {
	case db.writer <- struct{}{}:
		defer func() { <-db.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := db.transact(ctx, change)
	db.disk.settle(err)
	return typed(err)
}

func (db *DB) transact(ctx context.Context, change func(*sql.Tx) error) error {
	defer db.watchLocks(ctx)()
	logSize := db.disk.logNeeded(ctx, db)
	tx, err := db.BeginTx(ctx, db.isolation())
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit, and otherwise the first error matters more
	for _, lock := range db.locks(nil) {
		if _, err := tx.ExecContext(ctx, lock.Query, lock.Args...); err != nil {
			return err
		}
	}
	db.disk.growLog(logSize)
	if err := change(tx); err != nil {
		return err
	}
	return db.commit(tx)
}

// Close closes the database.
func (db *DB) Close() error {
	defer db.disk.reserve().refill() // the last process to close it deletes the log
	return errors.Join(db.DB.Close(), os.RemoveAll(db.scratch))
}

// Gateway is a gateway's database.
type Gateway struct{ *DB }

// OpenGateway opens the gateway's database at path, as [Open] does.
func OpenGateway(ctx context.Context, path string) (*Gateway, error) {
	db, err := Open(ctx, path, GatewaySchema)
	if err != nil {
		return nil, err
	}
	return &Gateway{db}, nil
}

// OpenGatewayAsIs is like [OpenGateway], but leaves the database in the format
// that it has. Call [DB.Own], [DB.Upgrade] or [Gateway.View] before its queries.
func OpenGatewayAsIs(ctx context.Context, path string) (*Gateway, error) {
	db, err := openAsIs(ctx, path, GatewaySchema)
	if err != nil {
		return nil, err
	}
	return &Gateway{db}, nil
}

// exec is a transaction of one statement.
func (g *Gateway) exec(ctx context.Context, statement string, args ...any) error {
	return g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

// scanner is a *sql.Row or a *sql.Rows.
type scanner = pipeline.Row

// eachRow calls visit for every row of query.
func (db *DB) eachRow(ctx context.Context, query string, visit func(scanner) error, args ...any) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	return visitRows(rows, visit)
}

// list returns what scan makes of every row of query. Its error names step.
func list[T any](ctx context.Context, db *DB, step, query string, scan func(scanner) (T, error), args ...any) (all []T, err error) {
	err = db.eachRow(ctx, query, func(row scanner) error {
		v, err := scan(row)
		all = append(all, v)
		return err
	}, args...)
	if err != nil {
		return nil, failed(step, err)
	}
	return all, nil
}

// pairs is like list, for a query of two text columns of which the first is a key.
func (db *DB) pairs(ctx context.Context, step, query string, args ...any) (map[string]string, error) {
	all := make(map[string]string)
	err := db.eachRow(ctx, query, func(row scanner) error {
		var key, value string
		err := row.Scan(&key, &value)
		all[key] = value
		return err
	}, args...)
	return all, failed(step, err)
}

func scanText(row scanner) (text string, err error) {
	err = row.Scan(&text)
	return text, err
}

// mustAffect turns the outcome of a statement that matched no row into
// ErrNotFound.
func mustAffect(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return ErrNotFound
	}
	return err
}

// failed names the step that err, which may be nil, came from.
func failed(step string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	return fmt.Errorf("%s: %w", step, err)
}

func timeOf(millis sql.NullInt64) time.Time {
	if !millis.Valid {
		return time.Time{}
	}
	return time.UnixMilli(millis.Int64).UTC()
}
