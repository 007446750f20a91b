package edgedial

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/holdfast/holdfast/internal/probe"
)

// DialContext returns a TCP connection through the best edge that works, for
// the caller to speak TLS on. It always dials [Config.Name]: address is there
// to fit [net/http.Transport] and the like, and is ignored.
//
// When there are several edges, a probe first shows that the chosen one
// forwards, so a dial costs one more handshake. If no probe succeeds, the first
// edge that accepts a connection is taken.
//
// DialContext calls [Dialer.Use], and takes up a better edge by itself. It never
// disturbs connections that are already open.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" {
		return nil, &net.OpError{Op: "dial", Net: network, Err: net.UnknownNetworkError(network)}
	}
	d.mu.Lock()
	first := cmp.Or(d.offered, d.state.Edge)
	d.mu.Unlock()

	conn, edge, err := race(ctx, d, Attempt{}, first, d.forwards)
	if _, unproved := errors.AsType[*probe.Error](err); unproved && ctx.Err() == nil {
		d.log.Warn("no edge answered a probe; dialling without one", "err", err)
		conn, edge, err = race(ctx, d, Attempt{}, first, accepts)
	}
	if err != nil {
		return nil, err
	}
	d.Use(edge)
	return conn, nil
}

// forwards proves an edge over a second connection, and leaves conn untouched.
func (d *Dialer) forwards(ctx context.Context, conn net.Conn, edge netip.AddrPort) (net.Conn, error) {
	if slices.Equal(d.snapshot().Candidates, []netip.AddrPort{edge}) {
		return conn, nil
	}
	_, err := probe.Run(ctx, d.cfg.Dial, edge.String(), d.cfg.TLS)
	// A server that knows nothing of probes sends an alert, and the edge forwarded it.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return conn, nil
	}
	return conn, err
}

func accepts(_ context.Context, conn net.Conn, _ netip.AddrPort) (net.Conn, error) {
	return conn, nil
}
