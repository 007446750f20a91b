package store

import (
	"context"
	"strings"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// Fate returns what is known of a message that was sent from here, or "".
func (m *Mail) Fate(ctx context.Context, id string) (holdfast.Fate, error) {
	o, err := m.Outcome(ctx, id)
	return o.Fate, err
}

// SetFate records a peer's word on a message that was sent to it, and ignores
// its word on any other. Nothing follows handled.
func (tx *MailTx) SetFate(agent, id string, fate holdfast.Fate) {
	p := tx.peer(agent)
	l := Letter{Queue: Queue{Agent: agent}, ID: id}
	if tx.exec(`UPDATE fates SET fate = $3 WHERE id = $1 AND agent = $2 AND fate NOT IN ('handled', $3)`, id, agent, string(fate)) > 0 {
		tx.announceFate(l, toAgent, fate)
		return
	}
	// The report may have overtaken the acknowledgement. The agent is compared
	// as an expression so that no planner prefers its index to that of the ID.
	early := tx.exec(`
		INSERT INTO fates (id, agent, serial, fate, created_at)
		SELECT id, agent, CAST($3 AS BIGINT), CAST($4 AS TEXT), CAST($5 AS BIGINT) FROM outbox WHERE id = $1 AND agent || '' = $2
		ON CONFLICT (id) DO NOTHING`, id, agent, p.lastFate+1, string(fate), tx.now.UnixMilli())
	if early > 0 {
		tx.announceFate(l, toAgent, fate)
	}
}

// SetHandled is [MailTx.SetFate] for several messages that were handled.
func (tx *MailTx) SetHandled(agent string, ids []string) {
	var found int64
	for ids := range portions(ids, 1) {
		tx.submit(pipeline.Statement{
			Query: `UPDATE fates SET fate = 'handled' WHERE agent || '' = $1 AND fate <> 'handled' AND id IN ` + tuple(1, len(ids)),
			Args:  appendEach([]any{agent}, ids), Changed: &found,
		})
	}
	tx.wait()
	if tx.changed += found; found == int64(len(ids)) {
		return
	}
	serial := tx.peer(agent).lastFate + 1
	for ids := range portions(ids, 1) {
		tx.post(`
			INSERT INTO fates (id, agent, serial, fate, created_at)
			SELECT id, agent, CAST($2 AS BIGINT), 'handled', CAST($3 AS BIGINT) FROM outbox WHERE agent || '' = $1 AND id IN `+tuple(3, len(ids))+`
			ON CONFLICT (id) DO NOTHING`, appendEach([]any{agent, serial, tx.now.UnixMilli()}, ids)...)
	}
}

func appendEach(args []any, values []string) []any {
	for _, v := range values {
		args = append(args, v)
	}
	return args
}

// Forget deletes up to limit fates, keys and broadcasts from before a time, and
// returns the largest count.
func (tx *MailTx) Forget(before time.Time, limit int) int {
	fates, replies := 0, map[string]int64{}
	tx.query(func(row scanner) error {
		var agent string
		var size int64
		err := row.Scan(&agent, &size)
		if fates++; size > 0 {
			replies[agent] += size
		}
		return err
	}, `DELETE FROM fates WHERE id IN (SELECT id FROM fates WHERE created_at < $1 LIMIT $2) RETURNING agent, coalesce(length(reply), 0)`,
		before.UnixMilli(), limit)
	for agent, size := range replies {
		tx.countReplies(agent, -size)
	}
	return max(fates, tx.forgetKeys(before, limit), tx.forgetBroadcasts(before, limit))
}

// trim keeps a peer's fates and reports within their bound.
func (tx *MailTx) trim(agent string, p *peer) {
	keep := tx.mail.keepFates
	if p.newFates && p.lastFate > keep {
		tx.deleteOutcomes(`FROM fates WHERE agent = $1 AND serial <= $2`, agent, p.lastFate-keep)
	}
	if p.newReports && p.lastReport > keep {
		tx.DropReports(agent, p.lastReport-keep)
	}
}

// A Report is a fate that the message's sender has yet to hear of.
type Report struct {
	Seq int64
	ID  string
	// Topic is the message's. It may be empty if no handler has said anything.
	Topic string
	Fate  holdfast.Fate
	Result
}

func (tx *MailTx) report(l Letter, fate holdfast.Fate) {
	p := tx.peer(l.Agent)
	p.lastReport++
	p.newReports = true
	tx.announceFate(l, fromAgent, fate)
	tx.tell(OutboxNotice, Queue{Agent: l.Agent})
	var r Result
	if fate.Dead() {
		r.Error = l.Error
	} else {
		r = tx.admitReply(l.Agent, Result{Reply: l.Reply, Truncated: l.Truncated})
	}
	tx.insert(`INSERT INTO reports (agent, seq, id, topic, fate, error, truncated, reply)`,
		l.Agent, p.lastReport, l.ID, l.Topic, string(fate), r.Error, r.Truncated, r.Reply)
}

// reportBytes bounds the text and the replies of one call of Reports. With what
// surrounds 1,024 of them on the wire, they fit a frame of 128 KiB.
const reportBytes = holdfast.MaxReply + 40<<10

// onOtherTopics is a condition on reports, whose $3 is a [topicList].
const onOtherTopics = ` AND (topic = '' OR replace($3, ',' || topic || ',', '') = $3)`

func topicList(topics []string) string { return "," + strings.Join(topics, ",") + "," }

// Reports returns the oldest reports for a peer, except on some topics: up to limit,
// and up to reportBytes.
func (m *Mail) Reports(ctx context.Context, agent string, limit int, except ...string) (reports []Report, err error) {
	room, withReply := reportBytes, map[int64]int{}
	err = m.query(ctx, func(row scanner) error {
		var r Report
		var size int
		err := row.Scan(&r.Seq, &r.ID, &r.Topic, &r.Fate, &r.Error, &r.Truncated, &size)
		if room -= len(r.ID) + len(r.Fate) + len(r.Error) + size; room >= 0 {
			if size > 0 {
				withReply[r.Seq] = len(reports)
			}
			reports = append(reports, r)
		}
		return err
	}, `SELECT seq, id, topic, fate, error, truncated, coalesce(length(reply), 0) FROM reports
		WHERE agent = $1`+onOtherTopics+` ORDER BY seq LIMIT $2`, agent, limit, topicList(except))
	if err != nil || len(withReply) == 0 {
		return reports, err
	}
	err = m.query(ctx, func(row scanner) error {
		var seq int64
		var reply []byte
		err := row.Scan(&seq, &reply)
		if i, ok := withReply[seq]; ok {
			reports[i].Reply = reply
			delete(withReply, seq)
		}
		return err
	}, `SELECT seq, reply FROM reports WHERE agent = $1 AND seq <= $2 AND reply IS NOT NULL`+onOtherTopics,
		agent, reports[len(reports)-1].Seq, topicList(except))
	for _, i := range withReply { // it was dropped between the two queries
		reports[i].Truncated = true
	}
	return reports, err
}

// DropReports deletes a peer's reports up to seq, except on some topics.
func (tx *MailTx) DropReports(agent string, seq int64, except ...string) {
	tx.deleteOutcomes(`FROM reports WHERE agent = $1 AND seq <= $2`+onOtherTopics, agent, seq, topicList(except))
}
