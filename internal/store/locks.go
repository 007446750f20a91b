package store

import (
	"context"
	"sync"
	"time"
)

// A process that has frozen, or whose host has vanished, keeps its locks on the
// server. No timeout there can tell it from one that is moving a large message
// over a slow network, so its transactions are ended by whoever they hold up, and
// by [Gateway.Expel].
const (
	// stallChecks in a row, this far apart, make a stall. They are counted and not
	// timed, so that a pause of the server itself is held against nobody.
	stallChecks   = 8
	stallInterval = time.Second

	// durableCommit has a transaction wait for the disk, or for more if the server's
	// setting asks for that.
	durableCommit = `set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)`

	// limitedWait fails a transaction that is held up by a session that is not ours
	// to end, such as a forgotten psql, unless the server has a limit of its own.
	limitedWait = `set_config('lock_timeout', coalesce(nullif(current_setting('lock_timeout'), '0'), '2min'), true)`

	// transactionSettings end with the transaction, so they pass through a pooler.
	// The name shows whose it is, within the server's 63 characters. The timeouts
	// are for a stalled process that no gateway is left to see.
	transactionSettings = `
		SELECT set_config('holdfast.process', $1, true), ` + durableCommit + `, ` + limitedWait + `,
			set_config('application_name', left(current_setting('application_name'), 40) || ' for ' || $1, true),
			set_config('idle_in_transaction_session_timeout', '1min', true), set_config('tcp_user_timeout', '20s', true)`

	// suspects are the transactions of processes other than $1, each with a mark
	// that changes while its process lives: a gateway's beats, or else the start of
	// the statement at which the server is waiting for it.
	suspects = `
		WITH suspects AS MATERIALIZED (
			SELECT pid, process, beats, concat_ws(' ', pid, process, coalesce(beats, extract(epoch FROM state_change))) AS mark
			FROM pg_stat_activity CROSS JOIN substring(application_name FROM ' for ([A-Z2-7]{16})$') AS process
				LEFT JOIN gateways ON gateways.id = process
			WHERE datname = current_database() AND usename = session_user AND process <> $1
				AND (beats IS NOT NULL OR wait_event_type = 'Client'))`
)

// watchLocks ends the transactions of stalled processes until stop is called. It
// costs the server nothing for a transaction that is not held up.
func (db *DB) watchLocks(ctx context.Context) (stop func()) {
	if !db.Shared() {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { db.endStalls(ctx) })
	return func() {
		cancel()
		watcher.Wait()
	}
}

func (db *DB) endStalls(ctx context.Context) {
	for checks := map[string]int{}; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(stallInterval):
		}
		marks, _ := list(ctx, db, "look for stalls", suspects+`SELECT mark FROM suspects`, scanText, db.process) // the count starts again
		before := checks
		checks = map[string]int{}
		for _, mark := range marks {
			if checks[mark] = before[mark] + 1; checks[mark] >= stallChecks {
				_, _ = db.ExecContext(ctx, suspects+`SELECT pg_terminate_backend(pid) FROM suspects WHERE mark = $2`, db.process, mark) // or at the next check
			}
		}
	}
}

// disconnect ends the transactions of a member that has not beaten since it was read.
func (db *DB) disconnect(ctx context.Context, m Member) error {
	_, err := db.ExecContext(ctx, suspects+`SELECT pg_terminate_backend(pid) FROM suspects WHERE process = $2 AND beats = $3`,
		db.process, m.ID, m.Beats)
	return err
}
