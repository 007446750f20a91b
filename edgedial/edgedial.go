// Package edgedial connects through the best of the edges behind a DNS name.
//
// A [net.Dialer] takes the first address that accepts a connection, even one
// that then forwards nothing. A [Dialer] judges an edge by a TLS handshake with
// the server behind it, gets past a bad one in a fraction of a second, remembers
// its choice across restarts, and returns to a better edge when that recovers.
//
//	d, err := edgedial.New(edgedial.Config{Name: "api.example.com:443", TLS: tlsConfig})
//	if err != nil { … }
//	defer d.Close()
//	transport := &http.Transport{DialContext: d.DialContext, TLSClientConfig: tlsConfig}
//
// The server should listen through package tlsgate, which answers the probes.
//
// Ranking is optional at every step. When probes or the state file fail, the
// Dialer connects as a plain one would; when DNS fails, it uses the addresses
// that it remembers.
package edgedial

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/url"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/selection"
)

// Config describes a [Dialer]. Only Name is required.
type Config struct {
	// Name is the host and port to reach. The host may be an IP address.
	Name string
	// TLS is used for probes, with an ALPN name of their own. If it names no
	// server, the host of Name is verified.
	TLS *tls.Config
	// StateFile keeps the edge in use, the ranking and the name's addresses
	// across restarts. If it is empty, nothing is kept.
	StateFile string
	// FailbackInterval is the longest wait between two looks for a better edge.
	// Zero means 5 minutes.
	FailbackInterval time.Duration
	// Resolver looks up Name. Nil means the system's.
	Resolver holdfast.Resolver
	// Dial connects to one edge, given as "ip:port", or else to Proxy. Nil means
	// a [net.Dialer].
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Proxy, if set, carries every connection and probe. Its scheme is http,
	// https, socks5 or socks5h, and it may hold a user and password. When no
	// address works, the proxy is asked for Name itself.
	Proxy *url.URL
	// Logger is told of rankings and of faults that were worked around. Nil
	// discards them.
	Logger *slog.Logger
}

// A Dialer chooses among the edges of one name. It is safe for concurrent use.
type Dialer struct{ edges *selection.Dialer }

// New returns a Dialer, which must be closed. It does not touch the network,
// and fails only if cfg is malformed.
func New(cfg Config) (*Dialer, error) {
	edges, err := selection.New(selection.Config(cfg))
	if err != nil {
		return nil, err
	}
	return &Dialer{edges}, nil
}

// DialContext returns a TCP connection through the best edge that works, for
// the caller to speak TLS on. It always dials [Config.Name]: addr is there to
// fit [net/http.Transport] and the like, and is ignored. The network must be "tcp".
//
// When there are several edges, a probe first shows that the chosen one
// forwards, so a dial costs one more handshake. If no probe succeeds, the first
// edge that accepts a connection is taken. If none does, the error has a
// [holdfast.Reason].
//
// A better edge is taken up by the next dial. Open connections are never disturbed.
func (d *Dialer) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	return d.edges.DialContext(ctx, network, addr)
}

// Close ends all dials and probes, and writes the state file. Connections that
// were handed out stay open.
func (d *Dialer) Close() error { return d.edges.Close() }
