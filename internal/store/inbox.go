package store

import (
	"context"
	"database/sql"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast"
)

// Running says how a letter was given to a handler whose outcome is not yet
// recorded, and so what a crash means for it. The values are stored.
type Running int

// The ways in which a letter may be running.
const (
	NotRunning     Running = iota
	RunningInBatch         // with others, so the handler may never have seen it
	RunningAlone
	RunningOnce // by a handler that is not repeatable
)

// InboxUse is what a queue and its peer hold, and what the disk can take, all as
// a [Cost].
type InboxUse struct{ Agent, Queue, DiskRoom int64 }

// InboxUse returns the present use of a queue.
func (m *Mail) InboxUse(ctx context.Context, l Queue) (InboxUse, error) {
	use := InboxUse{DiskRoom: m.disk.room()}
	err := m.query(ctx, into(&use.Agent, &use.Queue), `
		SELECT inbox_bytes, coalesce((SELECT bytes FROM inbox_lanes WHERE topic = $2 AND agent = $1), 0)
		FROM mail_peers WHERE agent = $1`, l.Agent, l.Topic)
	return use, err
}

// InboxUse returns the present use of a queue.
func (tx *MailTx) InboxUse(l Queue) InboxUse {
	return InboxUse{Agent: tx.peer(l.Agent).inboxBytes, Queue: tx.queue(l).all.bytes, DiskRoom: tx.DiskRoom()}
}

// InboxQueues returns the queues that hold letters: on one topic, or on all if
// that is empty.
func (m *Mail) InboxQueues(ctx context.Context, topic string) ([]TenantQueue, error) {
	return m.queues(ctx, `$1 IN ('', topic)`, topic)
}

// Expect reads what it takes to receive l, and others like it, in one round trip.
func (tx *MailTx) Expect(l Letter) {
	tx.together(func() {
		tx.Account(l.Agent)
		tx.peer(l.Agent)
		tx.queue(l.Queue)
		tx.mark(l.Queue, l.Writer)
	})
}

// Receive puts l at the end of its queue, and advances its writer's mark.
func (tx *MailTx) Receive(l Letter) {
	tx.advanceMark(l)
	tx.count(l, 1)
	tx.tell(InboxNotice, l.Queue)
	tx.noteStored(l)
	tx.charge(l.Agent, TenantUse{Inbox: Cost(l.Size)})
	seq := tx.peer(l.Agent).nextSeq()
	tx.insert(`INSERT INTO inbox (agent, topic, seq, id, size, received_at, expires_at)`,
		l.Agent, l.Topic, seq, l.ID, l.Size, tx.now.UnixMilli(), nullMillis(l.Expires))
	tx.insert(`INSERT INTO inbox_bodies (agent, seq, headers, body)`, l.Agent, seq, encodeHeaders(l.Headers), l.Body)
}

// count adds l to the tallies, or with a sign of -1 takes it away.
func (tx *MailTx) count(l Letter, sign int64) {
	tx.queue(l.Queue).all.add(l, sign)
	tx.peer(l.Agent).inboxBytes += sign * Cost(l.Size)
}

const (
	// A dead letter's dead_expires_at is 0 if it has no TTL, and NULL if that is unknown.
	letterColumns = `agent, topic, dead, seq, id, size, received_at, attempts, failures, running, error,
		coalesce(expires_at, nullif(dead_expires_at, 0)), dead <> '' AND dead_expires_at IS NULL, lessee, leased_until`
	selectLetters = `SELECT ` + letterColumns + ` FROM inbox `
	whereLetter   = ` WHERE agent = $1 AND topic = $2 AND dead = $3 AND seq = $4`
	// whereSpan is for the letters of a queue from one Seq to another.
	whereSpan = ` WHERE agent = $1 AND topic = $2 AND dead = '' AND seq BETWEEN $3 AND $4`
)

// scanLetter reads letterColumns, and into more those that follow.
func scanLetter(row scanner, more ...any) (l Letter, err error) {
	var received, expires, leased sql.NullInt64
	err = row.Scan(append([]any{&l.Agent, &l.Topic, &l.Dead, &l.Seq, &l.ID, &l.Size, &received, &l.Attempts, &l.Failures, &l.Running, &l.Error,
		&expires, &l.UnknownTTL, &l.Lessee, &leased}, more...)...)
	l.Received, l.Expires, l.LeasedUntil = timeOf(received), timeOf(expires), timeOf(leased)
	return l, err
}

// collect returns a function that appends the rows of selectLetters to letters.
func collect(letters *[]Letter) func(scanner) error {
	return func(row scanner) error {
		l, err := scanLetter(row)
		*letters = append(*letters, l)
		return err
	}
}

// Incoming returns the letters that follow a Seq in a queue, with their bodies:
// up to limit of them and up to maxBytes, and fewer while other tenants wait, but at least
// one if there is one.
func (tx *MailTx) Incoming(queue Queue, after int64, limit int, maxBytes int64) (letters []Letter) {
	// Bodies come with their rows if they are so small that all would fit. A join would
	// let a server's planner read the agent's whole backlog.
	const ofBody = ` FROM inbox_bodies AS b WHERE b.agent = $1 AND b.seq = inbox.seq AND size <= $5)`
	limit = tx.Portion(limit)
	tx.query(func(row scanner) error {
		var headers, body []byte
		l, err := scanLetter(row, &headers, &body)
		if err == nil {
			err = l.fill(headers, body)
		}
		letters = append(letters, l)
		return err
	}, `SELECT `+letterColumns+`, (SELECT headers`+ofBody+`, (SELECT body`+ofBody+` FROM inbox
		WHERE agent = $1 AND topic = $2 AND dead = '' AND seq > $3 ORDER BY seq LIMIT $4`,
		queue.Agent, queue.Topic, after, limit, maxBytes/int64(max(limit, 1)))
	tx.together(func() {
		for i := range letters {
			l := &letters[i]
			if maxBytes -= l.Size; i > 0 && (maxBytes < 0 || l.lacksBody() && tx.ShouldYield()) {
				letters = letters[:i]
				return
			}
			if l.lacksBody() {
				tx.query(l.scanBody, `SELECT headers, body FROM inbox_bodies WHERE agent = $1 AND seq = $2`, l.Agent, l.Seq)
			}
		}
	})
	if tx.err == nil && slices.ContainsFunc(letters, Letter.lacksBody) {
		tx.err = errDamaged
	}
	if tx.err != nil {
		return nil
	}
	return letters
}

func (l Letter) lacksBody() bool { return l.Size > 0 && l.Body == nil && l.Headers == nil }

func (l *Letter) scanBody(row scanner) error {
	var headers, body []byte
	if err := row.Scan(&headers, &body); err != nil {
		return err
	}
	return l.fill(headers, body)
}

func (l *Letter) fill(headers, body []byte) (err error) {
	l.Body = body
	l.Headers, err = decodeHeaders(headers)
	return err
}

// Begin counts an attempt on letters from Incoming, there and in the database.
func (tx *MailTx) Begin(letters []Letter, as Running) {
	if len(letters) == 0 {
		return
	}
	for i := range letters {
		letters[i].Attempts++
	}
	first, last := letters[0], letters[len(letters)-1]
	tx.post(`UPDATE inbox SET attempts = attempts + 1, running = $5, lessee = '', leased_until = NULL`+whereSpan,
		first.Agent, first.Topic, first.Seq, last.Seq, int64(as))
}

// Keep records the end of an attempt that leaves l in the inbox: as a dead
// letter, unless the fate is empty.
func (tx *MailTx) Keep(l Letter, fate holdfast.Fate) {
	const keep = `UPDATE inbox SET dead = $5, attempts = $6, failures = $7, error = $8, expires_at = $9, dead_expires_at = $10,
		running = 0, lessee = '', leased_until = NULL` + whereLetter
	args, expires := []any{l.Agent, l.Topic, "", l.Seq, string(fate), l.Attempts, l.Failures, l.Error}, nullMillis(l.Expires)
	if fate == "" {
		tx.post(keep, append(args, expires, nil)...)
		return
	}
	if !expires.Valid {
		expires = sql.NullInt64{Valid: true}
	}
	if tx.exec(keep, append(args, nil, expires)...) > 0 { // it waits for an operator, however long
		tx.queue(l.Queue).dead.add(l, 1)
		tx.report(l, fate)
	}
}

// Finish deletes l, if it is still there, and reports its fate unless that is empty.
func (tx *MailTx) Finish(l Letter, fate holdfast.Fate) {
	deleted, dead := tx.exec(`DELETE FROM inbox`+whereLetter, l.Agent, l.Topic, string(l.Dead), l.Seq), l.Dead != ""
	if deleted == 0 && fate == holdfast.Handled { // its agent may have been revoked under its handler
		deleted, dead = tx.exec(`DELETE FROM inbox WHERE agent = $1 AND seq = $2 AND dead <> ''`, l.Agent, l.Seq), true
	}
	if deleted == 0 {
		return
	}
	tx.post(`DELETE FROM inbox_bodies WHERE agent = $1 AND seq = $2`, l.Agent, l.Seq)
	if tx.count(l, -1); dead {
		tx.queue(l.Queue).dead.add(l, -1)
	}
	if fate != "" {
		tx.report(l, fate)
	}
}

// FinishHandled is [MailTx.Finish] for letters that were handled, and that follow each
// other as they came from [MailTx.Incoming].
func (tx *MailTx) FinishHandled(letters []Letter) {
	l := letters[0].Queue
	span := []any{l.Agent, l.Topic, letters[0].Seq, letters[len(letters)-1].Seq}
	var waiting int
	tx.together(func() {
		tx.peer(l.Agent)
		tx.queue(l)
		tx.query(into(&waiting), `SELECT count(*) FROM inbox`+whereSpan, span...)
	})
	if waiting != len(letters) { // an operator or a revocation has come first
		for _, letter := range letters {
			tx.Finish(letter, holdfast.Handled)
		}
		return
	}
	for letters := range portions(letters, 1) {
		args := []any{l.Agent}
		for _, letter := range letters {
			args = append(args, letter.Seq)
		}
		// The range keeps a server's planner from reading the agent's whole backlog.
		tx.post(`DELETE FROM inbox_bodies WHERE agent = $1 AND seq BETWEEN $2 AND $`+strconv.Itoa(len(args))+` AND seq IN `+tuple(1, len(letters)), args...)
	}
	tx.post(`DELETE FROM inbox`+whereSpan, span...)
	for _, letter := range letters {
		tx.count(letter, -1)
		tx.report(letter, holdfast.Handled)
	}
}

// IsEmpty reports whether a queue has no letter left, not even a dead one.
func (tx *MailTx) IsEmpty(l Queue) bool { return tx.queue(l).all.messages == 0 }

// Revive puts a dead letter at the end of its queue, with no failures, to expire
// at l.Expires.
func (tx *MailTx) Revive(l Letter) {
	seq := tx.peer(l.Agent).nextSeq()
	if tx.exec(`UPDATE inbox SET dead = '', seq = $5, failures = 0, expires_at = $6, dead_expires_at = NULL, lessee = '', leased_until = NULL`+whereLetter,
		l.Agent, l.Topic, string(l.Dead), l.Seq, seq, nullMillis(l.Expires)) > 0 {
		tx.post(`UPDATE inbox_bodies SET seq = $3 WHERE agent = $1 AND seq = $2`, l.Agent, l.Seq, seq)
		tx.queue(l.Queue).dead.add(l, -1)
		tx.report(l, holdfast.Delivered)
		tx.tell(InboxNotice, l.Queue)
	}
}

// FindIncoming returns the dead letter or the waiting one with that ID, without
// its body. Agents that were copied from one directory can share an ID, and then
// the letter that is meant is one that a consumer has seen. It finds none that
// [Within] hides from ctx.
func (tx *MailTx) FindIncoming(ctx context.Context, id string, dead bool) (Letter, bool) {
	var letters []Letter
	tx.query(collect(&letters), selectLetters+`WHERE id = $1 AND (dead <> '') = $2
		AND ($3 = '' OR $3 = `+tx.mail.ofAgent("tenant", "inbox")+`) ORDER BY attempts DESC LIMIT 1`, id, dead, within(ctx))
	if len(letters) == 0 {
		return Letter{}, false
	}
	return letters[0], true
}

// ExpiredIncoming returns up to limit letters whose TTL has ended and that no
// handler or worker has, without their bodies.
func (tx *MailTx) ExpiredIncoming(limit int) (letters []Letter) {
	tx.query(collect(&letters), selectLetters+`WHERE expires_at <= $1 AND `+unworked+` LIMIT $2`, tx.now.UnixMilli(), limit)
	return letters
}

// DeadLetters returns up to limit dead letters without their bodies, by agent
// and then by age. It starts after the given one, which may be the zero Letter.
func (m *Mail) DeadLetters(ctx context.Context, after Letter, limit int) ([]Letter, error) {
	return m.DeadLettersOf(ctx, DeadFilter{}, after, limit)
}
