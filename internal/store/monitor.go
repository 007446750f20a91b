package store

import (
	"context"
	"database/sql"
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

// LastEdgeError refuses a drain that would leave a route with no edge.
type LastEdgeError struct{ Route string }

func (e *LastEdgeError) Error() string { return "it is the last working edge of " + e.Route }

// SetDrain starts a drain or, given the zero value, puts the edge back in
// service. It fails with [ErrNotFound] or a [*LastEdgeError].
func (g *Gateway) SetDrain(ctx context.Context, edge string, d Drain) error {
	from := sql.NullInt64{Int64: d.From.UnixMilli(), Valid: !d.IsZero()}
	until := sql.NullInt64{Int64: d.Until.UnixMilli(), Valid: !d.IsZero()}
	return failed("drain edge "+edge, g.Write(ctx, func(tx *sql.Tx) error {
		// Touching every row makes two drains at once take turns, so that each
		// cannot count on the other's edge.
		if _, err := tx.ExecContext(ctx, `UPDATE edges SET drain_from = drain_from`); err != nil {
			return err
		}
		err := mustAffect(tx.ExecContext(ctx, `UPDATE edges SET drain_from = $2, drain_until = $3 WHERE name = $1`, edge, from, until))
		if err != nil {
			return err
		}
		if d.IsZero() {
			return audit(ctx, tx, Event{Action: EdgeChanged, Subject: edge, Detail: "back in service"})
		}
		var deserted sql.NullString
		err = tx.QueryRowContext(ctx, `
			SELECT MIN(route) FROM edge_routes WHERE edge = $1 AND route NOT IN (
				SELECT route FROM edge_routes
				JOIN edges ON edges.name = edge_routes.edge
				JOIN edge_addresses ON edge_addresses.edge = edges.name
				WHERE drain_from IS NULL AND proven)`, edge).Scan(&deserted)
		if err != nil {
			return err
		}
		if deserted.Valid {
			return &LastEdgeError{Route: deserted.String}
		}
		return audit(ctx, tx, Event{Action: EdgeDrained, Subject: edge, Detail: "over " + d.Until.Sub(d.From).String()})
	}))
}

// OwnRecords returns the addresses under route that [Gateway.SetOwnRecord] marked.
func (g *Gateway) OwnRecords(ctx context.Context, route string) ([]netip.Addr, error) {
	var own []netip.Addr
	err := g.eachRow(ctx, `SELECT address FROM own_records WHERE route = $1 ORDER BY address`, func(row scanner) error {
		var text string
		if err := row.Scan(&text); err != nil {
			return err
		}
		address, err := netip.ParseAddr(text)
		own = append(own, address)
		return err
	}, route)
	return own, failed("list the records of "+route, err)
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
	open := make(map[string]string)
	err := g.eachRow(ctx, `SELECT subject, state FROM open_alerts WHERE channel = $1`, func(row scanner) error {
		var subject, state string
		err := row.Scan(&subject, &state)
		open[subject] = state
		return err
	}, channel)
	return open, failed("list open alerts", err)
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

// exec is a transaction of one statement.
func (g *Gateway) exec(ctx context.Context, statement string, args ...any) error {
	return g.Write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}
