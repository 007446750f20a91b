package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
)

const (
	// unscrubbedSetting is set from an erasure until [Gateway.Scrub] has finished,
	// so that a crash or a full disk in between only delays it.
	unscrubbedSetting = "unscrubbed"
	// scrubInMemory is the largest database whose copy is made in memory, where it
	// needs no temporary directory.
	scrubInMemory = 128 << 20

	// whyRevoked is the error of the dead letters that a revocation makes.
	whyRevoked = "the agent was revoked"

	// identityOfName is the identity of the agent whose name is $1.
	identityOfName = `(SELECT identity FROM agents WHERE name = $1)`
)

// eraseMail deletes all of the named agent's messages, keys, marks and fates. Tx must
// come from [Gateway.Write], which keeps out every other writer, and must delete the
// agent afterwards. Call [Gateway.Scrub] after the commit.
func eraseMail(ctx context.Context, tx *sql.Tx, agent string) error {
	_, err := tx.ExecContext(ctx, `
		DELETE FROM broadcast_bodies WHERE id IN (SELECT shared.id FROM outbox`+withSharedBody+`WHERE agent = `+identityOfName+`)
		AND NOT EXISTS (SELECT 1 FROM outbox WHERE `+memberOf("broadcast_bodies.id")+` AND agent <> `+identityOfName+`)`, agent)
	if err != nil {
		return err
	}
	for _, table := range []string{"outbox", "outbox_sent", "outbox_keys", "fates", "inbox", "inbox_bodies", "inbox_lanes", "inbox_marks", "reports", "mail_peers"} {
		if _, err := tx.ExecContext(ctx, `DELETE FROM `+table+` WHERE agent = `+identityOfName, agent); err != nil {
			return err
		}
	}
	_, err = tx.ExecContext(ctx, upsertSetting, unscrubbedSetting, rand.Text())
	return err
}

// eraseBroadcasts deletes what is left of a tenant's broadcasts once its agents are erased.
func eraseBroadcasts(ctx context.Context, tx *sql.Tx, tenant string) error {
	_, err := tx.ExecContext(ctx, `DELETE FROM broadcast_bodies WHERE tenant = $1`, tenant)
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM broadcasts WHERE tenant = $1`, tenant)
	}
	return err
}

// deadLetterMail makes dead letters of the named agent's unhandled messages, including
// those that a consumer has. Tx must come from [Gateway.Write], and revoke the agent.
func deadLetterMail(ctx context.Context, tx *sql.Tx, agent string) error {
	const (
		ofAgent   = ` WHERE agent = ` + identityOfName
		unhandled = ofAgent + ` AND dead = ''`
		fate      = `CASE running WHEN 3 THEN 'interrupted' ELSE 'failed' END` // 3 is RunningOnce
	)
	for _, statement := range []string{
		`INSERT INTO reports (agent, seq, id, fate, error)
			SELECT agent, (SELECT last_report FROM mail_peers` + ofAgent + `) + row_number() OVER (ORDER BY seq), id, ` + fate + `,
				'` + whyRevoked + `' FROM inbox` + unhandled,
		`UPDATE mail_peers SET last_report = last_report + (SELECT count(*) FROM inbox` + unhandled + `)` + ofAgent,
		`UPDATE inbox SET dead = ` + fate + `, error = '` + whyRevoked + `', running = 0, dead_expires_at = coalesce(expires_at, 0), expires_at = NULL` + unhandled,
		`UPDATE inbox_lanes SET dead_messages = messages, dead_bytes = bytes` + ofAgent,
	} {
		if _, err := tx.ExecContext(ctx, statement, agent); err != nil {
			return err
		}
	}
	return nil
}

// Scrub rewrites an SQLite database, so that nothing which was ever deleted is left
// in its files. Writers wait meanwhile. PostgreSQL's files are left to its server.
// If it fails, a running gateway tries again: see [Mail.Tidy].
func (g *Gateway) Scrub(ctx context.Context) error { return g.scrub(ctx, true) }

// scrub does nothing unless it is forced or an erasure is waiting for it.
func (db *DB) scrub(ctx context.Context, force bool) error {
	var erasure string
	err := db.eachRow(ctx, `SELECT value FROM settings WHERE name = $1`, into(&erasure), unscrubbedSetting)
	if err != nil || erasure == "" && !force {
		return err
	}
	if db.disk != nil {
		err = db.vacuum(ctx)
	}
	if err == nil {
		err = db.Write(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `DELETE FROM settings WHERE name = $1 AND value = $2`, unscrubbedSetting, erasure)
			return err
		})
	}
	return failed("clear erased data from the database's files", typed(err))
}

// vacuum copies every live row to fresh pages. SQLite's secure_delete would not
// do: it slows each deletion, and misses what was deleted without it.
func (db *DB) vacuum(ctx context.Context) error {
	select {
	case db.writer <- struct{}{}:
		defer func() { <-db.writer }()
	case <-ctx.Done():
		return ctx.Err()
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	script := `VACUUM`
	if fileSize(db.disk.path) > scrubInMemory {
		script = `PRAGMA temp_store = FILE; VACUUM`
	}
	_, err = conn.ExecContext(ctx, script)
	_, restored := conn.ExecContext(context.WithoutCancel(ctx), `PRAGMA temp_store = MEMORY`)
	if err := errors.Join(err, restored, conn.Close()); err != nil {
		return err
	}
	frames, err := db.disk.checkpoint(ctx, db, "TRUNCATE")
	if err == nil && frames != 0 {
		err = errors.New("another process is still reading the log")
	}
	return err
}
