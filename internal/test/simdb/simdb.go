// Package simdb is an in-memory database with faults, for tests. It outlasts the
// processes that use it, and blocks only on channels, so it works under
// testing/synctest.
//
// It is SQLite, and also answers the few statements with which gateways share a
// PostgreSQL server. Transactions never overlap, and time passes only on the way
// to the server and back.
package simdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"modernc.org/sqlite"
)

var errAway = errors.New("simdb: the database cannot be reached")

// A Server is one database.
type Server struct {
	t    testing.TB
	skew atomic.Int64 // of its own clock, as a time.Duration

	turn       chan struct{} // is full while one client has what follows
	sqlite     driver.Conn
	statements map[string]statement
	process    string // whose transaction this is, if it has said
	lastNotice int64

	mu   sync.Mutex
	rung chan struct{} // closed and replaced when there are new notices
}

// New returns an empty database, which fails t if it cannot run a statement.
func New(t testing.TB) *Server {
	conn, err := new(sqlite.Driver).Open(":memory:?_pragma=foreign_keys(1)")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{t: t, turn: make(chan struct{}, 1), sqlite: conn, statements: map[string]statement{}, rung: make(chan struct{})}
	t.Cleanup(func() {
		for _, prepared := range s.statements {
			prepared.Close()
		}
		conn.Close()
	})
	return s
}

// SetSkew puts the server's own clock ahead of the true time.
func (s *Server) SetSkew(d time.Duration) { s.skew.Store(int64(d)) }

// A Client is one process's way to a [Server].
type Client struct {
	server *Server
	skew   atomic.Int64 // in milliseconds
	lag    time.Duration
	thaw   atomic.Int64 // in Unix nanoseconds
	cuts   atomic.Int32
	trap   atomic.Pointer[trap]
}

type trap struct {
	statement string // a part of one that the transaction must have run
	after     bool
	spring    func()
}

// Client returns a new way to s, which takes up to lag in each direction.
func (s *Server) Client(lag time.Duration) *Client { return &Client{server: s, lag: lag} }

// Pool returns a new pool of the client's connections.
func (c *Client) Pool() *sql.DB {
	pool := sql.OpenDB(connector{c})
	pool.SetMaxIdleConns(16)
	return pool
}

// Cut makes all that the client does fail, until mend is called.
func (c *Client) Cut() (mend func()) {
	c.cuts.Add(1)
	return sync.OnceFunc(func() { c.cuts.Add(-1) })
}

// Freeze holds up the client's requests, and the answers that it is owed, for d.
func (c *Client) Freeze(d time.Duration) {
	c.thaw.Store(max(c.thaw.Load(), time.Now().Add(d).UnixNano()))
}

// travel takes a request to the server, or an answer back.
func (c *Client) travel(ctx context.Context) error {
	wait := max(0, time.Until(time.Unix(0, c.thaw.Load())))
	if c.lag > 0 {
		wait += rand.N(c.lag)
	}
	if wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return c.reach()
}

func (c *Client) reach() error {
	if c.cuts.Load() > 0 {
		return errAway
	}
	return nil
}

// AtCommit calls spring once, just before the client's next commit takes effect
// or just after. If spring cuts the client off, the commit reports a failure
// either way. Spring must not use the database. Nil disarms the trap.
func (c *Client) AtCommit(after bool, spring func()) {
	c.trap.Store(&trap{after: after, spring: spring})
}

// AfterCommitOf is like AtCommit, but waits for a transaction that inserts into table.
func (c *Client) AfterCommitOf(table string, spring func()) {
	c.trap.Store(&trap{after: true, spring: spring, statement: "INTO " + table + " "})
}

// SetSkew makes the client write and read times as if its wall clock were ahead
// of the true time.
func (c *Client) SetSkew(d time.Duration) { c.skew.Store(d.Milliseconds()) }

// shift adds milliseconds to v if it is a time. No other number in the tables
// comes near the Unix milliseconds of this year.
func shift(v driver.Value, by int64) driver.Value {
	const year = 365 * 24 * time.Hour
	if millis, ok := v.(int64); ok && by != 0 && time.Since(time.UnixMilli(millis)).Abs() < year {
		return millis + by
	}
	return v
}

// AwaitNotices calls heard at once and after each commit that adds notices, until
// ctx ends or the client is found to be cut off.
func (c *Client) AwaitNotices(ctx context.Context, heard func()) error {
	for c.reach() == nil {
		c.server.mu.Lock()
		rung := c.server.rung
		c.server.mu.Unlock()
		heard()
		select {
		case <-rung:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errAway
}
