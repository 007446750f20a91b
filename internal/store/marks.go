package store

import "time"

// pruneGap keeps a peer that is at its limit from causing scan after scan.
const pruneGap = time.Minute

// marks are those of one agent that a transaction has read.
type marks map[markKey]*int64

type markKey struct{ topic, writer string }

// Mark returns the highest Seq that was received from a writer, or 0.
func (tx *MailTx) Mark(l Queue, writer string) int64 { return *tx.mark(l, writer) }

func (tx *MailTx) mark(l Queue, writer string) *int64 {
	if tx.marks[l.Agent] == nil {
		tx.marks[l.Agent] = marks{}
	}
	key := markKey{l.Topic, writer}
	seq := tx.marks[l.Agent][key]
	if seq == nil {
		seq = new(int64)
		tx.marks[l.Agent][key] = seq
		tx.query(into(seq), `SELECT seq FROM inbox_marks WHERE agent = $1 AND topic = $2 AND writer = $3`, l.Agent, l.Topic, writer)
	}
	return seq
}

// WroteForAnother reports whether l's writer is new to its queue, and has sent messages
// as an agent of another tenant than the given one.
func (tx *MailTx) WroteForAnother(l Letter, tenant string) (another bool) {
	if tx.mail.hasAgents && tx.Mark(l.Queue, l.Writer) == 0 {
		tx.query(into(&another), `
			SELECT EXISTS (SELECT 1 FROM inbox_marks JOIN agents ON identity = agent WHERE writer = $1 AND tenant <> $2)`, l.Writer, tenant)
	}
	return another
}

func (tx *MailTx) advanceMark(l Letter) {
	seq := tx.mark(l.Queue, l.Writer)
	if *seq == 0 {
		tx.peer(l.Agent).marks++
	}
	*seq = l.Seq
}

// flushMarks writes an agent's marks back, and forgets them.
func (tx *MailTx) flushMarks(agent string) {
	for key, seq := range tx.marks[agent] {
		if *seq > 0 {
			tx.post(`
				INSERT INTO inbox_marks (agent, topic, writer, seq, used_seq, used_at) VALUES ($1, $2, $3, $4, $5, $6)
				ON CONFLICT (agent, topic, writer) DO UPDATE SET seq = $4, used_seq = $5, used_at = $6`,
				agent, key.topic, key.writer, *seq, tx.peer(agent).lastSeq, tx.now.UnixMilli())
		}
	}
	delete(tx.marks, agent)
}

// MarkLimits bound the marks of one peer.
type MarkLimits struct {
	// Total is how many it may have. None is deleted before it has that many.
	Total int64
	// PerTopic are kept of each topic's most recently used.
	PerTopic int64
	// Idle is how long one of those must have been unused to be deleted, and
	// even then the most recent half of Total are kept.
	Idle time.Duration
}

// RoomForMark reports whether l's writer has a mark or may be given one. At the
// limit it deletes what the limits allow.
func (tx *MailTx) RoomForMark(l Letter, limits MarkLimits) bool {
	p := tx.peer(l.Agent)
	if tx.Mark(l.Queue, l.Writer) > 0 || p.marks < limits.Total {
		return true
	}
	if tx.now.Sub(time.UnixMilli(p.prunedAt)).Abs() < pruneGap {
		return false
	}
	p.prunedAt = tx.now.UnixMilli()
	tx.flushMarks(l.Agent)
	tx.post(`
		DELETE FROM inbox_marks WHERE agent = $1 AND (topic, writer) IN (
			SELECT topic, writer FROM (
				SELECT topic, writer, used_at,
					rank() OVER (PARTITION BY topic ORDER BY used_seq DESC) AS in_topic,
					rank() OVER (ORDER BY used_seq DESC) AS in_all
				FROM inbox_marks WHERE agent = $1) AS ranked
			WHERE in_topic > $2 OR in_all > $3 AND used_at < $4)`,
		l.Agent, limits.PerTopic, limits.Total/2, tx.now.Add(-limits.Idle).UnixMilli())
	tx.query(into(&p.marks), `SELECT count(*) FROM inbox_marks WHERE agent = $1 AND used_seq > 0`, l.Agent)
	return p.marks < limits.Total
}
