// Package pipeline sends several SQL statements in one round trip, for which
// database/sql has no call.
package pipeline

import (
	"context"
	"database/sql"
)

// A Row is one row of a result.
type Row interface{ Scan(dest ...any) error }

// A Statement is a query with the place for its result.
type Statement struct {
	Query string
	Args  []any
	// Visit, if set, is called for each row. It must not use the connection.
	Visit func(Row) error
	// Changed, if it is set and Visit is not, grows by the number of rows that were changed.
	Changed *int64
}

// A Conn is a driver's connection that can pipeline.
type Conn interface {
	// Pipeline is as [Send].
	Pipeline(ctx context.Context, statements []Statement) error
}

// Aborted is a failure after which the server has said that the transaction can only be
// rolled back. After any other, a COMMIT among the statements may have taken effect.
type Aborted struct{ Err error }

func (a Aborted) Error() string { return a.Err.Error() }

// Unwrap returns the cause.
func (a Aborted) Unwrap() error { return a.Err }

// Send runs statements in order and in one round trip, up to the first that fails. The
// driver's connection must be a [Conn].
func Send(ctx context.Context, conn *sql.Conn, statements []Statement) error {
	return conn.Raw(func(driverConn any) error { return driverConn.(Conn).Pipeline(ctx, statements) })
}

// Run runs s by itself.
func (s Statement) Run(ctx context.Context, conn *sql.Conn) error {
	if s.Visit != nil {
		rows, err := conn.QueryContext(ctx, s.Query, s.Args...)
		if err != nil {
			return err
		}
		return VisitRows(rows, s.Visit)
	}
	result, err := conn.ExecContext(ctx, s.Query, s.Args...)
	if err != nil || s.Changed == nil {
		return err
	}
	changed, err := result.RowsAffected()
	*s.Changed += changed
	return err
}

// VisitRows calls visit for each row, and closes rows.
func VisitRows(rows *sql.Rows, visit func(Row) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
