package store

import (
	"context"
	"net/netip"
)

// ProveAddress records that a probe through an edge's address has succeeded. An
// address that is no longer registered is ignored.
func (g *Gateway) ProveAddress(ctx context.Context, address netip.AddrPort) error {
	return failed("record a probe of "+address.String(),
		g.exec(ctx, `UPDATE edge_addresses SET proven = TRUE WHERE address = $1`, address.String()))
}

// SetVerdict stores [Edge.LastVerdict]. An edge that is no longer registered is
// ignored.
func (g *Gateway) SetVerdict(ctx context.Context, edge, verdict string) error {
	return failed("record the state of edge "+edge, g.exec(ctx, `UPDATE edges SET verdict = $2 WHERE name = $1`, edge, verdict))
}

// OwnRecords returns the addresses under route that [Gateway.SetOwnRecord] marked.
func (g *Gateway) OwnRecords(ctx context.Context, route string) ([]netip.Addr, error) {
	return list(ctx, g.DB, "list the records of "+route, `SELECT address FROM own_records WHERE route = $1 ORDER BY address`, scanAddr, route)
}

func scanAddr(row scanner) (netip.Addr, error) {
	text, err := scanText(row)
	if err != nil {
		return netip.Addr{}, err
	}
	return netip.ParseAddr(text)
}

// SetOwnRecord marks a DNS record as an edge's, or takes the mark off.
func (g *Gateway) SetOwnRecord(ctx context.Context, route string, address netip.Addr, own bool) error {
	statement := `DELETE FROM own_records WHERE route = $1 AND address = $2`
	if own {
		statement = `INSERT INTO own_records (route, address) VALUES ($1, $2) ON CONFLICT DO NOTHING`
	}
	return failed("note a record of "+route, g.exec(ctx, statement, route, address.String()))
}

// OpenAlerts returns, by subject, the states that channel was last alerted to.
func (g *Gateway) OpenAlerts(ctx context.Context, channel string) (map[string]string, error) {
	return g.pairs(ctx, "list open alerts", `SELECT subject, state FROM open_alerts WHERE channel = $1`, channel)
}

// SetOpenAlert records an alert or, given an empty state, a recovery.
func (g *Gateway) SetOpenAlert(ctx context.Context, channel, subject, state string) error {
	if state == "" {
		return failed("close an alert", g.exec(ctx, `DELETE FROM open_alerts WHERE channel = $1 AND subject = $2`, channel, subject))
	}
	return failed("record an alert", g.exec(ctx, `
		INSERT INTO open_alerts (channel, subject, state) VALUES ($1, $2, $3)
		ON CONFLICT (channel, subject) DO UPDATE SET state = excluded.state`, channel, subject, state))
}
