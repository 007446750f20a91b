package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// A connector makes the connections of one pool.
type connector struct {
	Database
	poolerChecked atomic.Bool
}

func (*connector) Driver() driver.Driver { return stdlib.GetDefaultDriver() }

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	var backend atomic.Uint32
	config := *c.config
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return watch(conn, func() bool { return c.isWorking(backend.Load()) }), nil
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		pid, err := number(ctx, conn, selectBackend)
		backend.Store(pid)
		// A pooler makes up the process ID that it announces.
		if err == nil && pid != conn.PID() && !c.poolerChecked.Load() {
			err = c.checkPooler(ctx, conn, pid)
			c.poolerChecked.Store(err == nil)
		}
		return err
	}
	conn, err := stdlib.GetConnector(config).Connect(ctx)
	if err != nil {
		return nil, c.explainTLS(err)
	}
	return pipeliningConn{conn.(*stdlib.Conn)}, nil
}

// dial finds a server that has vanished while nothing was being asked.
func dial(ctx context.Context, network, addr string) (net.Conn, error) {
	keepAlive := net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3}
	return (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, network, addr)
}

const selectBackend = `SELECT pg_backend_pid()`

// number returns the one value of a script's last query. It prepares no statement,
// which a pooler might leave to its next client.
func number(ctx context.Context, conn *pgconn.PgConn, script string) (uint32, error) {
	results, err := conn.Exec(ctx, script).ReadAll()
	if err != nil {
		return 0, err
	}
	if len(results) == 0 || len(results[len(results)-1].Rows) != 1 {
		return 0, fmt.Errorf("the server gave no answer to %s", script)
	}
	n, err := strconv.ParseUint(string(results[len(results)-1].Rows[0][0]), 10, 32)
	return uint32(n), err
}

// isWorking asks, on a connection of its own, whether a backend is running a
// statement, or waiting for a lock or for its disk.
func (c *connector) isWorking(backend uint32) bool {
	ctx, cancel := context.WithTimeout(context.Background(), c.config.ConnectTimeout)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, &c.config.Config)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		const tooManyConnections = "53300"
		return refusal.Code == tooManyConnections
	} else if err != nil {
		return false
	}
	defer conn.Close(ctx)
	n, _ := number(ctx, conn, fmt.Sprintf(`
		SELECT count(*) FROM pg_stat_activity
		WHERE pid = %d AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'`, backend))
	return n > 0
}

var errPoolMode = errors.New("the pooler does not keep each client on one connection to PostgreSQL, " +
	"which prepared statements and LISTEN need; set pool_mode = session for this database")

// checkPooler has a second client occupy a backend. In session mode that cannot be
// the first client's, which also stays the same.
func (c *connector) checkPooler(ctx context.Context, first *pgconn.PgConn, backend uint32) error {
	briefly, cancel := context.WithTimeout(ctx, c.config.ConnectTimeout)
	defer cancel()
	second, err := pgconn.ConnectConfig(briefly, &c.config.Config)
	if err != nil {
		return nil //nolint:nilerr // a pooler that is full says nothing of its mode
	}
	defer second.Close(briefly)
	occupied, err := number(briefly, second, `BEGIN; `+selectBackend)
	if briefly.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return fmt.Errorf("%w (%w)", errPoolMode, err)
	}
	defer func() { second.Exec(briefly, `ROLLBACK`).Close() }() // or the pooler drops the backend
	if occupied == backend {
		return errPoolMode
	}
	again, err := number(ctx, first, selectBackend)
	if err == nil && again != backend {
		return errPoolMode
	}
	return err
}
