package simdb

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strings"

	"modernc.org/sqlite"

	"github.com/holdfast/holdfast/internal/base/pipeline"
)

type connector struct{ client *Client }

func (c connector) Connect(context.Context) (driver.Conn, error) { return &conn{Client: c.client}, nil }
func (connector) Driver() driver.Driver                          { return new(sqlite.Driver) }

// A conn is also its own transaction.
type conn struct {
	*Client
	inTransaction bool
	statements    []string // of the transaction
}

func (*conn) Close() error { return nil }

func (c *conn) Prepare(query string) (driver.Stmt, error) { return deferred{c, query}, nil }

// CheckNamedValue lets arrays through.
func (*conn) CheckNamedValue(v *driver.NamedValue) error {
	switch v.Value.(type) {
	case []string, []int64:
		return nil
	}
	return driver.ErrSkip
}

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	if err := c.travel(ctx); err != nil {
		return nil, err
	}
	c.server.turn <- struct{}{}
	c.inTransaction = true
	c.server.exec("BEGIN")
	return c, nil
}

func (c *conn) Commit() error {
	armed := c.takeTrap()
	spring := func(after bool) {
		if armed != nil && armed.spring != nil && armed.after == after {
			armed.spring()
		}
	}
	if spring(false); c.reach() != nil {
		return errors.Join(errAway, c.Rollback())
	}
	c.server.exec("COMMIT")
	c.server.ring()
	spring(true)
	c.endTransaction()
	return c.travel(context.Background())
}

// takeTrap returns the trap that this transaction springs, if there is one.
func (c *conn) takeTrap() *trap {
	armed := c.trap.Load()
	if armed == nil || !strings.Contains(strings.Join(c.statements, ";"), armed.statement) || !c.trap.CompareAndSwap(armed, nil) {
		return nil
	}
	return armed
}

func (c *conn) Rollback() error {
	c.server.exec("ROLLBACK")
	c.endTransaction()
	return nil
}

func (c *conn) endTransaction() {
	c.inTransaction, c.statements, c.server.process = false, nil, ""
	<-c.server.turn
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	switch verb, _, _ := strings.Cut(query, " "); {
	case verb == "BEGIN":
		_, err := c.BeginTx(ctx, driver.TxOptions{})
		return driver.ResultNoRows, err
	case verb == "COMMIT":
		return driver.ResultNoRows, c.Commit()
	case verb == "ROLLBACK" && c.inTransaction:
		return driver.ResultNoRows, c.Rollback()
	case verb == "ROLLBACK":
		return driver.ResultNoRows, nil
	}
	result, err := c.request(ctx, false, query, valuesOf(args))
	return driver.RowsAffected(result.affected), err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	result, err := c.request(ctx, true, query, valuesOf(args))
	return &result, err
}

// Pipeline runs the statements in turn, through a pool of c alone that converts their values.
func (c *conn) Pipeline(ctx context.Context, statements []pipeline.Statement) error {
	pool := sql.OpenDB(sole{conn: c})
	defer pool.Close()
	session, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	for _, s := range statements {
		if err := s.Run(ctx, session); err != nil {
			return err
		}
	}
	return nil
}

// sole is a connector that has one connection.
type sole struct {
	connector
	conn *conn
}

func (s sole) Connect(context.Context) (driver.Conn, error) { return s.conn, nil }

func valuesOf(named []driver.NamedValue) []driver.Value {
	args := make([]driver.Value, len(named))
	for i, arg := range named {
		args[i] = arg.Value
	}
	return args
}

func (c *conn) request(ctx context.Context, wantRows bool, query string, args []driver.Value) (table, error) {
	if c.inTransaction {
		c.statements = append(c.statements, query)
		return c.run(wantRows, query, args)
	}
	if err := c.travel(ctx); err != nil {
		return table{}, err
	}
	c.server.turn <- struct{}{}
	result, err := c.run(wantRows, query, args)
	<-c.server.turn
	return result, cmp.Or(err, c.travel(ctx))
}

func (c *conn) run(wantRows bool, query string, args []driver.Value) (result table, _ error) {
	if err := c.reach(); err != nil {
		return result, err
	}
	skew := c.skew.Load()
	for i, arg := range args {
		args[i] = shift(arg, skew)
	}
	result = c.server.interpret(wantRows, query, args)
	for _, row := range result.rows {
		for i, v := range row {
			row[i] = shift(v, -skew)
		}
	}
	return result, nil
}

// deferred leaves it to the server to prepare a statement.
type deferred struct {
	conn  *conn
	query string
}

func (deferred) Close() error  { return nil }
func (deferred) NumInput() int { return -1 }

func (d deferred) Exec(args []driver.Value) (driver.Result, error) {
	result, err := d.conn.request(context.Background(), false, d.query, args)
	return driver.RowsAffected(result.affected), err
}

func (d deferred) Query(args []driver.Value) (driver.Rows, error) {
	result, err := d.conn.request(context.Background(), true, d.query, args)
	return &result, err
}

// A table is the whole result of a statement, so that a reader holds nobody up.
type table struct {
	columns  []string
	rows     [][]driver.Value
	affected int64
}

func (t *table) Columns() []string { return t.columns }
func (*table) Close() error        { return nil }

func (t *table) Next(dest []driver.Value) error {
	if len(t.rows) == 0 {
		return io.EOF
	}
	copy(dest, t.rows[0])
	t.rows = t.rows[1:]
	return nil
}
