package store

import (
	"context"
	"fmt"
	"time"
)

// The queries in this file take no longer in a large fleet than in a small one.

// AgentsNamed returns those of some agents that are enrolled under exactly these
// names, and the presence of each without its moves.
func (g *Gateway) AgentsNamed(ctx context.Context, names []string) ([]Agent, map[string]Presence, error) {
	if len(names) == 0 {
		return nil, nil, nil
	}
	args := make([]any, len(names))
	for i, name := range names {
		args[i] = name
	}
	named := `name IN ` + tuple(0, len(args))
	agents, err := agentsWhere(ctx, g, named, args...)
	if err != nil {
		return nil, nil, failed("look up agents", err)
	}
	presences, err := g.presences(ctx, named, args...)
	return agents, presences, err
}

// UsableTokens counts those of each tenant that has any.
func (g *Gateway) UsableTokens(ctx context.Context, now time.Time) (map[string]int64, error) {
	counts := map[string]int64{}
	err := g.eachRow(ctx, `SELECT tenant, count(*) FROM tokens WHERE `+usableAt+` GROUP BY tenant`, func(row scanner) error {
		var tenant string
		var count int64
		err := row.Scan(&tenant, &count)
		counts[tenant] = count
		return err
	}, now.UnixMilli())
	return counts, failed("count tokens", err)
}

// Backlogs are what a gateway holds for the agents that have any messages.
type Backlogs struct {
	ByAgent  map[string]Totals
	ByTenant map[string]Totals
	// Bytes are by tenant, as in [TenantUse].
	Bytes map[string]int64
}

// Backlogs reads neither every agent nor every message.
func (m *Mail) Backlogs(ctx context.Context) (Backlogs, error) {
	b := Backlogs{map[string]Totals{}, map[string]Totals{}, map[string]int64{}}
	err := m.query(ctx, func(row scanner) error {
		var name, tenant string
		var t Totals
		var bytes int64
		err := row.Scan(&name, &tenant, &t.Queued, &t.Waiting, &t.Dead, &bytes)
		if t.Waiting -= t.Dead; t != (Totals{}) {
			sum := b.ByTenant[tenant]
			b.ByAgent[name], b.ByTenant[tenant] = t, Totals{sum.Queued + t.Queued, sum.Waiting + t.Waiting, sum.Dead + t.Dead}
		}
		b.Bytes[tenant] += bytes
		return err
	}, `
		WITH RECURSIVE `+agentsIn("outbox", "TRUE")+`, `+agentsIn("fates", "reply IS NOT NULL")+`, `+agentsIn("reports", "TRUE")+`,
		holders (agent, received, dead) AS (
			SELECT agent, sum(messages), sum(dead_messages) FROM (
				SELECT agent, messages, dead_messages FROM inbox_lanes
				UNION ALL SELECT agent, 0, 0 FROM in_outbox UNION ALL SELECT agent, 0, 0 FROM in_fates UNION ALL SELECT agent, 0, 0 FROM in_reports
			) AS parts GROUP BY agent
		)
		SELECT name, tenant, outbox_messages, received, dead, outbox_bytes + inbox_bytes + reply_bytes
		FROM holders CROSS JOIN mail_peers CROSS JOIN agents WHERE mail_peers.agent = holders.agent AND identity = holders.agent
		UNION ALL SELECT '', tenant, 0, 0, 0, size FROM broadcast_bodies`)
	return b, err
}

// agentsIn defines in_TABLE, which steps along an index from each agent with such rows to the next.
func agentsIn(table, condition string) string {
	return fmt.Sprintf(`in_%[1]s (agent) AS (
		SELECT min(agent) FROM %[1]s WHERE %[2]s
		UNION ALL SELECT (SELECT min(agent) FROM %[1]s WHERE %[2]s AND agent > in_%[1]s.agent) FROM in_%[1]s WHERE agent IS NOT NULL)`, table, condition)
}
