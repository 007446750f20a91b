// Package probe times the way to a gateway through one edge.
//
// A TCP connect only reaches the edge, and succeeds even if the edge forwards
// nothing. A finished TLS handshake proves the whole path.
package probe

import (
	"context"
	"crypto/tls"
	"net"
	"time"
)

// ALPN marks a handshake as a probe. The server finishes it and closes.
const ALPN = "holdfast-probe/1"

// Result holds the times of the two stages of a probe. They do not overlap.
type Result struct {
	Connect   time.Duration // to the edge
	Handshake time.Duration // through the edge, to the gateway
}

// A Stage is the part of a probe that failed.
type Stage string

// The stages, in order.
const (
	Connect   Stage = "connect"
	Handshake Stage = "handshake"
)

// Error is the type of every error that [Run] returns.
type Error struct {
	Stage Stage
	Addr  string
	Err   error
}

func (e *Error) Error() string {
	return "probe " + e.Addr + ": " + string(e.Stage) + ": " + e.Err.Error()
}

// Unwrap returns the underlying cause.
func (e *Error) Unwrap() error { return e.Err }

// Run connects to addr, makes a full TLS handshake and closes the connection.
// Only ctx limits how long that may take. If the handshake fails, the Result
// still holds the connect time.
//
// Run does not change cfg. If cfg names no server, the host of addr is used.
func Run(ctx context.Context, dial func(ctx context.Context, network, addr string) (net.Conn, error), addr string, cfg *tls.Config) (Result, error) {
	cfg = configFor(addr, cfg)

	start := time.Now()
	conn, err := dial(ctx, "tcp", addr)
	if err != nil {
		return Result{}, &Error{Stage: Connect, Addr: addr, Err: err}
	}
	defer conn.Close()
	result := Result{Connect: time.Since(start)}

	start = time.Now()
	if err := tls.Client(conn, cfg).HandshakeContext(ctx); err != nil {
		return result, &Error{Stage: Handshake, Addr: addr, Err: err}
	}
	result.Handshake = time.Since(start)
	return result, nil
}

func configFor(addr string, base *tls.Config) *tls.Config {
	cfg := new(tls.Config)
	if base != nil {
		cfg = base.Clone()
	}
	cfg.NextProtos = []string{ALPN}
	// A resumed handshake is cheaper than a full one, and would not compare.
	cfg.ClientSessionCache = nil
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(addr) // dial reports a bad address
	}
	return cfg
}
