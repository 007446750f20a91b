package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
)

// FeedLength bounds the feed, at some 300 MB: an event is dropped once this many have
// followed it. So a serial alone says whether a reader has fallen behind, and the
// holes that an erasure leaves are no loss.
const FeedLength = 1_000_000

const eventColumns = `serial, at, type, agent, tenant, edge, reason, detail, message, direction, topic, route, state`

// announce adds events to the feed, with their serials and any missing times filled in.
// No other transaction may be able to do so until tx ends.
func announce(ctx context.Context, tx transaction, events ...holdfast.Event) error {
	if len(events) == 0 {
		return nil
	}
	serial, err := latestEvent(ctx, tx)
	if err != nil {
		return err
	}
	rows := make([][]any, len(events))
	for i, e := range events {
		if serial++; e.Time.IsZero() {
			e.Time = time.Now()
		}
		rows[i] = []any{serial, e.Time.UnixMilli(), string(e.Type), e.Agent, e.Tenant, e.Edge, string(e.Reason), e.Detail, e.Message, e.Direction, e.Topic, e.Route, e.State}
	}
	if err := insertRows(ctx, tx, `INSERT INTO events (`+eventColumns+`)`, rows); err != nil || serial <= FeedLength {
		return err
	}
	_, err = tx.ExecContext(ctx, `DELETE FROM events WHERE serial <= $1`, serial-FeedLength)
	return err
}

func latestEvent(ctx context.Context, from rowReader) (serial int64, err error) {
	err = from.QueryRowContext(ctx, `SELECT COALESCE(MAX(serial), 0) FROM events WHERE serial > $1`, 0).Scan(&serial)
	return serial, err
}

func (a Agent) event(kind holdfast.EventType) holdfast.Event {
	return holdfast.Event{Type: kind, Agent: a.Name, Tenant: a.Tenant}
}

// eraseEvents leaves nothing of an agent in the feed but its removal, and nothing
// of its presence.
func eraseEvents(ctx context.Context, tx *sql.Tx, a Agent) error {
	if a.Identity == "" { // the name had only tokens
		return nil
	}
	// This comes first, so that no serial is used twice.
	if err := announce(ctx, tx, a.event(holdfast.AgentRemoved)); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM events WHERE lower(agent) = $1 AND agent = $2 AND type <> $3`,
		names.Fold(a.Name), a.Name, string(holdfast.AgentRemoved))
	if err == nil {
		_, err = tx.ExecContext(ctx, `DELETE FROM presence WHERE agent = $1`, a.Name)
	}
	return err
}

// AnnounceStates adds events of the types edge.state and route.rotation, but none that
// says what the feed last said. So any gateway may take over from another.
func (g *Gateway) AnnounceStates(ctx context.Context, events []holdfast.Event) error {
	return failed("add to the feed", g.writeIfRoom(ctx, func(tx *sql.Tx) error {
		for _, e := range events {
			var last string
			err := tx.QueryRowContext(ctx, `
				SELECT state FROM events WHERE type IN ($1, $2) AND edge = $3 AND route = $4 ORDER BY serial DESC LIMIT 1`,
				string(e.Type), string(holdfast.EdgeAdded), e.Edge, e.Route).Scan(&last)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return err
			}
			if last == e.State {
				continue
			}
			if err := announce(ctx, tx, e); err != nil {
				return err
			}
		}
		return nil
	}))
}

// writeIfRoom is [DB.Write] for what can wait, and so must not use up a full disk's reserve.
func (g *Gateway) writeIfRoom(ctx context.Context, change func(*sql.Tx) error) error {
	if g.disk.room() <= 0 {
		return fault.New(holdfast.Quota, "the disk is full")
	}
	return g.Write(ctx, change)
}

// RenumberFeed is for a database that was restored. It moves the events beyond any serial
// that the original has given out since, so that all who were reading that are told
// of their loss. No feed grows by an event a microsecond.
func (g *Gateway) RenumberFeed(ctx context.Context, detail string) error {
	return failed("renumber the feed", g.Write(ctx, func(tx *sql.Tx) error {
		if err := announce(ctx, tx, holdfast.Event{Type: holdfast.BackupRestored, Detail: detail}); err != nil {
			return err
		}
		latest, err := latestEvent(ctx, tx)
		if err == nil {
			_, err = tx.ExecContext(ctx, `UPDATE events SET serial = serial + $1`, max(time.Now().UnixMicro()-latest, 2*FeedLength))
		}
		return err
	}))
}

// A FeedQuery selects up to Limit events.
type FeedQuery struct {
	holdfast.EventFilter
	// AgentsOnly leaves out the events that concern no agent.
	AgentsOnly bool
	// After and Before are serials, and 0 is no bound.
	After, Before int64
	NewestFirst   bool
	Limit         int
}

// Matches reports whether the query's filters select e.
func (q FeedQuery) Matches(e holdfast.Event) bool {
	return (q.Agent == "" || names.Fold(q.Agent) == names.Fold(e.Agent)) && (q.Tenant == "" || q.Tenant == e.Tenant) &&
		(q.Edge == "" || q.Edge == e.Edge) && (q.Type == "" || q.Type == e.Type) && (!q.AgentsOnly || e.Agent != "")
}

// clauses names only the filters that are set, so that an index can serve.
func (q FeedQuery) clauses(latest int64) (text string, args []any) {
	if q.Before > 0 {
		latest = min(latest, q.Before-1)
	}
	text, args = `serial > $1 AND serial <= $2`, []any{q.After, latest, q.Limit}
	for _, filter := range [][2]string{{"lower(agent)", names.Fold(q.Agent)}, {"tenant", q.Tenant}, {"edge", q.Edge}, {"type", string(q.Type)}} {
		if filter[1] != "" {
			args = append(args, filter[1])
			text += fmt.Sprintf(` AND %s = $%d`, filter[0], len(args))
		}
	}
	if q.AgentsOnly {
		text += ` AND agent <> ''`
	}
	if text += ` ORDER BY serial`; q.NewestFirst {
		text += ` DESC`
	}
	return text + ` LIMIT $3`, args
}

// Feed returns events, and the feed's latest serial when it looked for them. It fails
// with the Reason EventsLost unless it still has all that followed q.After.
func (g *Gateway) Feed(ctx context.Context, q FeedQuery) (events []holdfast.Event, latest int64, err error) {
	done, err := g.queueUp(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer done()
	if latest, err = latestEvent(ctx, g); err != nil || latest == q.After {
		return nil, latest, failed("read the feed", err)
	}
	if q.After > latest {
		return nil, 0, fault.New(holdfast.EventsLost,
			"the feed has only reached serial %d, so %d is another installation's, or the database has lost changes", latest, q.After)
	}
	clauses, args := q.clauses(latest)
	if events, err = list(ctx, g.DB, "read the feed", `SELECT `+eventColumns+` FROM events WHERE `+clauses, scanFeedEvent, args...); err != nil {
		return nil, 0, err
	}
	// This comes last, since events may have been dropped during the query.
	now, err := latestEvent(ctx, g)
	if q.After > 0 && q.After < now-FeedLength {
		return nil, 0, fault.New(holdfast.EventsLost,
			"events after serial %d are gone: the feed keeps the last %d, or was restored from a backup, and is now at %d", q.After, FeedLength, now)
	}
	return events, latest, failed("read the feed", err)
}

func scanFeedEvent(row scanner) (e holdfast.Event, err error) {
	var at sql.NullInt64
	err = row.Scan(&e.Serial, &at, &e.Type, &e.Agent, &e.Tenant, &e.Edge, &e.Reason, &e.Detail, &e.Message, &e.Direction, &e.Topic, &e.Route, &e.State)
	e.Time = timeOf(at)
	return e, err
}

// rowsAtOnce saves round trips to a server. SQLite binds many more values slowly.
const rowsAtOnce = 32

// A transaction is a *sql.Tx, or the connection of a [MailTx].
type transaction interface {
	rowReader
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// insertRows runs an INSERT that lacks only its VALUES.
func insertRows(ctx context.Context, tx transaction, insert string, rows [][]any) error {
	for rows := range portions(rows, 1) {
		if _, err := tx.ExecContext(ctx, insert+` VALUES `+tuples(0, len(rows), len(rows[0])), slices.Concat(rows...)...); err != nil {
			return err
		}
	}
	return nil
}

// tuple returns n placeholders in brackets, which follow those that are used.
func tuple(used, n int) string { return tuples(used, 1, n) }
