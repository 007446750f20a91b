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

// Stopped is the failure of a statement after which the last is known not to have run.
type Stopped struct{ Err error }

func (s Stopped) Error() string { return s.Err.Error() }

// Unwrap returns the cause.
func (s Stopped) Unwrap() error { return s.Err }

// Send runs statements in order, up to the first that fails. That takes one round trip
// if the driver's connection is a [Conn].
func Send(ctx context.Context, conn *sql.Conn, statements []Statement) error {
	pipelined := false
	err := conn.Raw(func(driverConn any) error {
		c, ok := driverConn.(Conn)
		if pipelined = ok; !ok {
			return nil
		}
		return c.Pipeline(ctx, statements)
	})
	if pipelined || err != nil {
		return err
	}
	for i, s := range statements {
		if err = s.Run(ctx, conn); err != nil && i < len(statements)-1 {
			return Stopped{err}
		}
	}
	return err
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
