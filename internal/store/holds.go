package store

import "context"

// On a shared database, a queue is handled by the one member that holds it, from
// its first message until it is dry, and a reader holds its whole topic. On any
// other, this process has no rival and these methods cost nothing.

// runningSpan is more than the letters of a queue that can be running at once.
const runningSpan = 512

// MayTake reports whether this process may take letters from a queue. A reader
// may take a queue over whenever no handler is running on it.
func (tx *MailTx) MayTake(l Queue, reader bool) (may bool) {
	if !tx.mail.shared() {
		return true
	}
	tx.together(func() {
		tx.Account(l.Agent) // the taker wants it next
		tx.query(into(&may), `
		SELECT EXISTS (SELECT 1 FROM gateways WHERE id = $3) AND NOT EXISTS (
			SELECT 1 FROM holds WHERE topic = $1 AND agent IN ('', $2) AND gateway <> $3 AND (agent = '' OR NOT $4 OR EXISTS (
				SELECT 1 FROM (SELECT running FROM inbox WHERE agent = $2 AND topic = $1 AND dead = '' ORDER BY seq LIMIT $5) AS head
				WHERE running <> 0)))`, l.Topic, l.Agent, tx.mail.process, reader, runningSpan)
	})
	return may
}

// Hold makes this process the holder of a queue that it may take.
func (tx *MailTx) Hold(l Queue) {
	if tx.mail.shared() {
		tx.post(`
			INSERT INTO holds (topic, agent, gateway) VALUES ($1, $2, $3)
			ON CONFLICT (topic, agent) DO UPDATE SET gateway = $3 WHERE holds.gateway <> $3`, l.Topic, l.Agent, tx.mail.process)
	}
}

// Holds reports whether this process still holds a queue.
func (tx *MailTx) Holds(l Queue) (holds bool) {
	if !tx.mail.shared() {
		return true
	}
	tx.query(into(&holds), `SELECT EXISTS (SELECT 1 FROM holds WHERE topic = $1 AND agent = $2 AND gateway = $3)`, l.Topic, l.Agent, tx.mail.process)
	return holds
}

// Release frees a queue that this process may take.
func (tx *MailTx) Release(l Queue) {
	if tx.mail.shared() {
		tx.post(`DELETE FROM holds WHERE topic = $1 AND agent = $2`, l.Topic, l.Agent)
	}
}

// Leave frees a queue if this process holds it.
func (tx *MailTx) Leave(l Queue) {
	if tx.mail.shared() {
		tx.post(`DELETE FROM holds WHERE topic = $1 AND agent = $2 AND gateway = $3`, l.Topic, l.Agent, tx.mail.process)
	}
}

// HoldTopic keeps other processes off a topic, and reports false if one of them
// has done so first.
func (tx *MailTx) HoldTopic(topic string) bool {
	return !tx.mail.shared() || tx.exec(`
		INSERT INTO holds (topic, agent, gateway) VALUES ($1, '', $2)
		ON CONFLICT (topic, agent) DO UPDATE SET gateway = $2 WHERE holds.gateway = $2`, topic, tx.mail.process) > 0
}

// ReleaseTopic undoes HoldTopic.
func (tx *MailTx) ReleaseTopic(topic string) {
	if tx.mail.shared() && tx.exec(`DELETE FROM holds WHERE topic = $1 AND agent = '' AND gateway = $2`, topic, tx.mail.process) > 0 {
		tx.tell(InboxNotice, Queue{Topic: topic})
	}
}

// FreeQueues returns the queues of a topic in a shared database that have waiting
// letters, and that no other process holds.
func (m *Mail) FreeQueues(ctx context.Context, topic string) ([]TenantQueue, error) {
	return m.queues(ctx, `topic = $1
		AND NOT EXISTS (SELECT 1 FROM holds WHERE topic = $1 AND agent IN ('', queue.agent) AND gateway <> $2)
		AND EXISTS (SELECT 1 FROM inbox WHERE agent = queue.agent AND topic = $1 AND dead = '')`, topic, m.process)
}
