// Package postgres connects to PostgreSQL. It is apart from package store, which
// has the queries, so that agents do not carry the driver.
package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/sock"
)

const (
	// maxConns lets five gateways, and some commands, share a server's default of 100.
	maxConns = 16
	// idleTimeout gives the connections of a burst back.
	idleTimeout    = time.Minute
	connectTimeout = 5 * time.Second
)

// A Database is a server and a database on it. It prints without its password.
type Database struct {
	config            *pgx.ConnConfig
	verifiesByDefault bool
}

// Parse reads a postgres:// URL. What that leaves out comes from the PG
// environment variables and ~/.pgpass, as with psql, but sslmode defaults to
// verify-full for other hosts. An error never quotes the URL: in a
// malformed one, there is no telling which part is the password.
func Parse(text string) (Database, error) {
	if !strings.HasPrefix(text, "postgres://") && !strings.HasPrefix(text, "postgresql://") {
		return Database{}, fault.Invalid("the database URL must have the form postgres://USER@HOST:PORT/DATABASE")
	}
	// Part of a password with / ? # or @ in it can parse as a host, a port or a
	// path, which are printed. An @ then shows up too late, or twice.
	u, err := url.Parse(text)
	if err != nil || strings.ContainsFunc(text, unicode.IsSpace) || strings.Contains(text, "#") ||
		strings.Contains(u.EscapedPath()+u.RawQuery, "@") || strings.Count(text, "@") > 1 {
		return Database{}, fault.Invalid("the database URL is malformed; characters such as space / ? # @ and %% in a password must be percent-encoded")
	}
	if hasStrayPassword(u) {
		return Database{}, fault.Invalid("the database URL is malformed; options begin with ? and are joined by &, as in /DATABASE?sslmode=require&password=SECRET")
	}
	config, err := pgx.ParseConfig(text)
	if err != nil {
		return Database{}, fault.Invalid("the database URL has a port or an option that cannot be used%s", culprit(u))
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "holdfast")
	config.DialFunc, config.LookupFunc = dial, sock.Resolver{}.LookupHost
	return Database{config, !namesSSLMode(u.Query()) && verifyByDefault(&config.Config)}, nil
}

// hasStrayPassword finds a password that the wrong separator has made part of a
// name or of another option, which errors quote.
func hasStrayPassword(u *url.URL) bool {
	parts := []string{u.User.Username(), u.Host, u.Path}
	for option := range strings.SplitSeq(u.RawQuery, "&") {
		if name, value, _ := strings.Cut(option, "="); name != "password" && name != "sslpassword" {
			parts = append(parts, value)
		}
	}
	return strings.Contains(strings.ToLower(strings.Join(parts, " ")), "password=")
}

// culprit returns the driver's complaint about u with its secrets taken out.
func culprit(u *url.URL) string {
	options := u.Query()
	options.Del("password")
	options.Del("sslpassword")
	bare := url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawQuery: options.Encode()}
	if _, err := pgx.ParseConfig(bare.String()); err != nil {
		_, complaint, _ := strings.Cut(err.Error(), "`: ")
		return ": " + complaint
	}
	return ""
}

func (d Database) String() string {
	server := net.JoinHostPort(d.config.Host, strconv.Itoa(int(d.config.Port)))
	return fmt.Sprintf("%q at %s", cmp.Or(d.config.Database, d.config.User), server)
}

// Pool returns a pool that connects when it is first used.
func (d Database) Pool() *sql.DB {
	pool := sql.OpenDB(&connector{Database: d})
	pool.SetMaxOpenConns(maxConns)
	pool.SetMaxIdleConns(maxConns)
	pool.SetConnMaxIdleTime(idleTimeout)
	return pool
}

// withConn lends use one connection of a [Database.Pool].
func withConn(ctx context.Context, pool *sql.DB, use func(*pgx.Conn) error) error {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		if conn, ok := raw.(pipeliningConn); ok {
			return use(conn.Conn())
		}
		return errors.New("the database is not PostgreSQL")
	})
}

// Listen takes a connection from a [Database.Pool], and calls heard once it is
// listening and then for each notification, until ctx ends or that fails.
func Listen(ctx context.Context, pool *sql.DB, channel string, heard func()) error {
	return withConn(ctx, pool, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize())
		for err == nil {
			heard()
			err = awaitNotification(ctx, conn)
		}
		return errors.Join(err, driver.ErrBadConn) // in the pool, it would go on collecting notifications
	})
}

// awaitNotification waits in short reads, since a long one would count as a stall.
func awaitNotification(ctx context.Context, conn *pgx.Conn) error {
	for {
		briefly, cancel := context.WithTimeout(ctx, stallTimeout/2)
		_, err := conn.WaitForNotification(briefly)
		cancel()
		if !pgconn.Timeout(err) || ctx.Err() != nil || conn.IsClosed() {
			return err
		}
	}
}

// OwnAddress returns the address at which the server's other clients are likely to
// reach this host. That is where the server sees it come from, unless what it sees
// is a pooler or a proxy on another host: then the port is not this connection's.
func OwnAddress(ctx context.Context, pool *sql.DB) (addr netip.Addr, err error) {
	err = withConn(ctx, pool, func(conn *pgx.Conn) error {
		var port uint16
		err := conn.QueryRow(ctx, `SELECT coalesce(inet_client_addr(), '127.0.0.1'), coalesce(inet_client_port(), 0)`).Scan(&addr, &port)
		if local := sock.AddrPort(conn.PgConn().Conn().LocalAddr()); local.IsValid() && !local.Addr().IsLoopback() && local.Port() != port {
			addr = local.Addr()
		}
		return err
	})
	if err != nil {
		return addr, fmt.Errorf("learn this host's address: %w", err)
	}
	return addr, nil
}
