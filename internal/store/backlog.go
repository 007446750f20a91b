package store

import (
	"context"
	"time"
)

// A TopicBacklog is an agent's messages of one topic and state.
type TopicBacklog struct {
	Topic string `json:"topic"`
	// State is queued for the agent, waiting from it to be handled, or dead.
	State    string `json:"state" enum:"queued,waiting,dead"`
	Messages int64  `json:"messages"`
	// Bytes is the size of their bodies and headers.
	Bytes int64 `json:"bytes"`
	// Oldest is when the first of them was stored here.
	Oldest time.Time `json:"oldest"`
}

// BacklogByTopic returns up to limit parts of a peer's backlog, by topic and state.
// SentAt reads the time from the ID of a message that was sent from here. Only the
// queued ones are counted one by one.
func (m *Mail) BacklogByTopic(ctx context.Context, agent string, limit int, sentAt func(id string) time.Time) ([]TopicBacklog, error) {
	all := []TopicBacklog{}
	err := m.query(ctx, func(row scanner) error {
		var b TopicBacklog
		var firstID string
		var received int64
		err := row.Scan(&b.Topic, &b.State, &b.Messages, &b.Bytes, &firstID, &received)
		if b.Oldest = time.UnixMilli(received).UTC(); firstID != "" {
			b.Oldest = sentAt(firstID)
		}
		all = append(all, b)
		return err
	}, `
		SELECT topic, 'queued', count(*), sum(coalesce(shared.size, outbox.size)),
			(SELECT id FROM outbox AS head WHERE head.agent = $1 AND head.topic = outbox.topic ORDER BY seq LIMIT 1), 0
		FROM outbox`+withSharedBody+`WHERE agent = $1 GROUP BY topic
		UNION ALL
		SELECT topic, 'waiting', messages - dead_messages, bytes - dead_bytes - (messages - dead_messages) * $3, '',
			coalesce((SELECT received_at FROM inbox WHERE agent = $1 AND topic = queue.topic AND dead = '' ORDER BY seq LIMIT 1), 0)
		FROM inbox_lanes AS queue WHERE agent = $1 AND messages > dead_messages
		UNION ALL
		SELECT topic, 'dead', dead_messages, dead_bytes - dead_messages * $3, '', coalesce((
			SELECT min((SELECT received_at FROM inbox WHERE agent = $1 AND topic = queue.topic AND dead = fate ORDER BY seq LIMIT 1))
			FROM (SELECT 'failed' AS fate UNION ALL SELECT 'interrupted') AS ends), 0)
		FROM inbox_lanes AS queue WHERE agent = $1 AND dead_messages > 0
		ORDER BY 1, 2 LIMIT $2`, agent, limit, letterOverhead)
	return all, err
}

// RecountDead sets the tallies of dead letters right, which a gateway of an earlier
// release does not keep.
func (tx *MailTx) RecountDead() {
	tx.flushQueues()
	tx.post(recountDead, letterOverhead)
}

const recountDead = `
	UPDATE inbox_lanes SET (dead_messages, dead_bytes) = (
		SELECT count(*), coalesce(sum(size + $1), 0) FROM inbox WHERE agent = inbox_lanes.agent AND topic = inbox_lanes.topic AND dead > '')
	WHERE dead_messages <> 0 OR dead_bytes <> 0 OR agent IN (SELECT agent FROM inbox WHERE dead <> '')`

// A DeadFilter picks dead letters. An empty field picks all.
type DeadFilter struct{ Agent, Tenant, Topic string }

// DeadLettersOf is like [Mail.DeadLetters], for those that a filter picks.
func (m *Mail) DeadLettersOf(ctx context.Context, f DeadFilter, after Letter, limit int) (letters []Letter, err error) {
	if f.Agent > after.Agent {
		after.Agent, after.Seq = f.Agent, 0
	}
	from := `(agent, seq) > ($1, $2)`
	if f.Agent != "" {
		if f.Agent < after.Agent {
			return nil, nil
		}
		from = `agent = $1 AND seq > $2`
	}
	err = m.query(ctx, collect(&letters), selectLetters+`WHERE dead <> '' AND `+from+`
		AND $3 IN ('', topic) AND ($4 = '' OR $4 = `+m.ofAgent("tenant", "inbox")+`) ORDER BY agent, seq LIMIT $5`,
		after.Agent, after.Seq, f.Topic, f.Tenant, limit)
	return letters, err
}
