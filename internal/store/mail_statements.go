package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/base/pipeline"
)

// This file is how the statements of a [MailTx] reach the database. SQLite runs each
// at once. Those for a server are queued until some result is needed, and then all
// travel together.

const (
	// A transaction that began as a reader could not wait for SQLite's write lock.
	beginImmediate = `BEGIN IMMEDIATE`
	// Under a server's default, a writer might not see what was committed while it
	// waited for its turn.
	beginReadCommitted = `BEGIN ISOLATION LEVEL READ COMMITTED`
	commitTransaction  = `COMMIT`
)

// transact is [DB.Write] for messages. Agents are as for [DB.locks].
func (tx *MailTx) transact(ctx context.Context, db *DB, agents []string, apply func()) (err error) {
	if db.readOnly {
		return ErrReadOnly
	}
	if agents == nil || !db.Shared() {
		db.writer <- struct{}{}
		defer func() { <-db.writer }()
	}
	defer db.watchLocks(ctx)()
	logSize := db.disk.logNeeded(ctx, db)
	if tx.conn, err = db.Conn(ctx); err != nil {
		return err
	}
	defer tx.conn.Close()

	begin := beginImmediate
	if db.Shared() {
		begin = beginReadCommitted
	}
	tx.submit(pipeline.Statement{Query: begin})
	for _, lock := range db.locks(agents) {
		tx.submit(lock)
	}
	if tx.wait(); tx.err == nil {
		tx.now = time.Now()
		db.disk.growLog(logSize)
		apply()
		tx.flush()
		tx.commit()
	}
	if tx.err != nil {
		_, _ = tx.conn.ExecContext(ctx, `ROLLBACK`) // the first error matters more
	}
	return tx.err
}

func (tx *MailTx) commit() {
	if tx.submit(pipeline.Statement{Query: commitTransaction}); tx.err != nil {
		return
	}
	tx.wait()
	if _, aborted := errors.AsType[pipeline.Aborted](tx.err); tx.err != nil && !aborted {
		tx.err = fmt.Errorf("%w: %w", errUncertain, tx.err)
	}
}

func (tx *MailTx) submit(s pipeline.Statement) {
	tx.submitRows()
	switch {
	case tx.err != nil:
	case tx.mail.shared():
		tx.queued = append(tx.queued, s)
	default:
		tx.err = s.Run(context.Background(), tx.conn)
	}
}

// wait returns when all statements so far have run.
func (tx *MailTx) wait() {
	if turn := tx.turn; turn != nil {
		turn.trips++
		turn.pause()
		tx.turn = turn
		return
	}
	if tx.submitRows(); tx.err == nil && len(tx.queued) > 0 {
		tx.err = pipeline.Send(context.Background(), tx.conn, tx.queued)
		tx.queued = nil
	}
}

// post is for a statement whose result is not needed.
func (tx *MailTx) post(query string, args ...any) {
	tx.submit(pipeline.Statement{Query: query, Args: args, Changed: &tx.changed})
}

// exec returns how many rows the statement changed.
func (tx *MailTx) exec(query string, args ...any) (changed int64) {
	tx.submit(pipeline.Statement{Query: query, Args: args, Changed: &changed})
	tx.wait()
	tx.changed += changed
	return changed
}

func (tx *MailTx) query(visit func(scanner) error, query string, args ...any) {
	if tx.submit(pipeline.Statement{Query: query, Args: args, Visit: visit}); !tx.gathering {
		tx.wait()
	}
}

// together gives the queries that ask makes one round trip. Their rows are visited
// by the time that together returns, and perhaps no sooner.
func (tx *MailTx) together(ask func()) {
	before := len(tx.queued)
	tx.gathering = true
	ask()
	if tx.gathering = false; len(tx.queued) > before {
		tx.wait()
	}
}

// newRows are some that wait to be added to a table.
type newRows struct {
	insert string // which lacks only its VALUES
	width  int
	values []any
}

// insert adds a row. Rows that come with no statement between them share statements.
func (tx *MailTx) insert(insert string, row ...any) {
	i := slices.IndexFunc(tx.rows, func(r newRows) bool { return r.insert == insert })
	if i < 0 {
		i, tx.rows = len(tx.rows), append(tx.rows, newRows{insert: insert, width: len(row)})
	}
	if tx.turn != nil {
		tx.turn.rows++
	}
	if tx.rows[i].values = append(tx.rows[i].values, row...); len(tx.rows[i].values) == rowsAtOnce*len(row) {
		tx.submitRows()
	}
}

func (tx *MailTx) submitRows() {
	tables := tx.rows
	tx.rows = nil
	for _, r := range tables {
		for values := range portions(r.values, r.width) {
			rows := len(values) / r.width
			if tx.mail.shared() {
				tx.post(r.insert+` VALUES `+tuples(0, rows, r.width), values...)
				continue
			}
			// SQLite's driver would search for each numbered placeholder among all the others.
			row := `(?` + strings.Repeat(`, ?`, r.width-1) + `)`
			tx.post(r.insert+` VALUES `+row+strings.Repeat(`, `+row, rows-1), values...)
		}
	}
}

// portions divides values into runs of whole rows. Each has a power of two of them, so
// that a connection has few statements to prepare.
func portions[T any](values []T, width int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(values) > 0 {
			n := width * min(1<<(bits.Len(uint(len(values)/width))-1), rowsAtOnce)
			if !yield(values[:n]) {
				return
			}
			values = values[n:]
		}
	}
}

// tuples returns the placeholders of some rows, which follow those that are used.
func tuples(used, rows, width int) string {
	text := make([]byte, 0, 6*rows*width)
	for i := range rows * width {
		switch {
		case i == 0:
			text = append(text, "($"...)
		case i%width == 0:
			text = append(text, "), ($"...)
		default:
			text = append(text, ", $"...)
		}
		text = strconv.AppendInt(text, int64(used+i+1), 10)
	}
	return string(append(text, ')'))
}

// A turn is a change that is being applied beside others.
type turn struct {
	pause func() // returns once the statements so far have run
	rows  int    // how many it has added
	trips int    // how often it has paused
}

// interleave applies each agent's changes in order. While one waits for a result, the
// other agents' go on, so a round trip serves them all. They run one at a time, and
// pause only in [MailTx.wait].
func (tx *MailTx) interleave(group []*pendingChange) {
	var running []func() (struct{}, bool)
	byAgent := map[string][]*pendingChange{}
	for _, c := range group {
		if byAgent[c.Agent] = append(byAgent[c.Agent], c); len(byAgent[c.Agent]) > 1 {
			continue
		}
		resume, stop := iter.Pull(func(yield func(struct{}) bool) {
			for _, c := range byAgent[c.Agent] {
				tx.turn = &turn{pause: func() { yield(struct{}{}) }}
				c.Apply(tx)
			}
		})
		defer stop()
		running = append(running, resume)
	}
	for len(running) > 0 {
		running = slices.DeleteFunc(running, func(resume func() (struct{}, bool)) bool {
			_, paused := resume()
			return !paused
		})
		if tx.turn = nil; len(running) > 0 {
			tx.wait()
		}
	}
}
