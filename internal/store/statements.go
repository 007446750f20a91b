package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"modernc.org/sqlite"
)

// keptStatements is more than the queries that a busy connection repeats.
const keptStatements = 128

// openPool returns SQLite connections that keep their statements, as those of
// PostgreSQL's driver do. To compile a query costs several times more than to
// run it.
func openPool(dataSource string) (*sql.DB, error) {
	connector, err := sqlite.NewConnector(dataSource)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(keepingConnector{connector}), nil
}

type keepingConnector struct{ driver.Connector }

func (k keepingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := k.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &keepingConn{conn.(sqliteConn), map[string]sqliteStmt{}}, nil
}

// sqliteConn and sqliteStmt are what the driver documents its types to be.
type (
	sqliteConn interface {
		driver.Conn
		driver.ConnBeginTx
		driver.ConnPrepareContext
		driver.Pinger
		driver.SessionResetter
		driver.Validator
	}
	sqliteStmt interface {
		driver.Stmt
		driver.StmtExecContext
		driver.StmtQueryContext
	}
)

// A keepingConn needs no lock: database/sql makes one call on it, or on its
// rows, at a time.
type keepingConn struct {
	sqliteConn
	idle map[string]sqliteStmt // by query; one that is running is not here
}

// borrow returns a statement, and the function to call when it has run.
func (c *keepingConn) borrow(ctx context.Context, query string, args []driver.NamedValue) (sqliteStmt, func() error, error) {
	stmt := c.idle[query]
	delete(c.idle, query)
	if stmt == nil {
		fresh, err := c.PrepareContext(ctx, query)
		if err != nil {
			return nil, nil, err
		}
		stmt = fresh.(sqliteStmt)
	}
	if len(args) == 0 && query != beginImmediate && query != commitTransaction { // it may be a PRAGMA, some of which act as they are compiled
		return stmt, stmt.Close, nil
	}
	return stmt, func() error { return c.keep(query, stmt) }, nil
}

func (c *keepingConn) keep(query string, stmt sqliteStmt) (err error) {
	if c.idle[query] != nil {
		return stmt.Close()
	}
	if len(c.idle) == keptStatements {
		err = c.closeIdle()
	}
	c.idle[query] = stmt
	return err
}

func (c *keepingConn) closeIdle() (err error) {
	for _, stmt := range c.idle {
		err = errors.Join(err, stmt.Close())
	}
	clear(c.idle)
	return err
}

func (c *keepingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	stmt, done, err := c.borrow(ctx, query, args)
	if err != nil {
		return nil, err
	}
	result, err := stmt.ExecContext(ctx, args)
	return result, cmp.Or(err, done())
}

func (c *keepingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	stmt, done, err := c.borrow(ctx, query, args)
	if err != nil {
		return nil, err
	}
	rows, err := stmt.QueryContext(ctx, args)
	if err != nil {
		return nil, cmp.Or(err, done())
	}
	return &borrowedRows{rows, done}, nil
}

func (c *keepingConn) Close() error { return errors.Join(c.closeIdle(), c.sqliteConn.Close()) }

type borrowedRows struct {
	driver.Rows
	done func() error
}

func (r *borrowedRows) Close() error { return cmp.Or(r.Rows.Close(), r.done()) }
