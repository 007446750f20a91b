package store

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/test/rig"
)

func TestTheFeed(t *testing.T) {
	t.Parallel()
	server := rig.StartPostgres(t)
	for name, run := range map[string]func(*testing.T, opener){
		"has no gaps under concurrent writers": feedHasNoGaps,
		"tells readers of a loss":              feedTellsOfLoss,
		"announces a state once":               feedAnnouncesOnce,
		"outlives a gateway":                   presenceOutlivesItsObserver,
	} {
		t.Run(name+" in SQLite", func(t *testing.T) { run(t, newSQLite(t)) })
		t.Run(name+" in PostgreSQL", func(t *testing.T) { run(t, newPostgres(t, server)) })
	}
	t.Run("ignores a gateway's late news", func(t *testing.T) { lateNewsIsIgnored(t, newPostgres(t, server)) })
}

func feedOf(t *testing.T, g *Gateway, after int64) (lines []string) {
	t.Helper()
	events, _, err := g.Feed(t.Context(), FeedQuery{After: after, Limit: 1000})
	ok(t, err)
	for _, e := range events {
		lines = append(lines, fmt.Sprint(e.Type, " ", e.Agent, e.Edge, e.State, " ", e.Reason))
	}
	return lines
}

func feedHasNoGaps(t *testing.T, open opener) {
	const agents, each = 6, 20
	g, ctx := open(), t.Context()
	var writers errgroup.Group
	for i := range agents {
		name, own := fmt.Sprint("agent", i), open()
		enrolAs(t, g, name)
		mail := own.Mail(ctx)
		writers.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				err = mail.Commit(ctx, Change{Agent: name, Apply: func(tx *MailTx) { tx.report(Letter{Queue: Queue{name, "t"}, ID: "m"}, holdfast.Failed) }})
			}
			return err
		})
	}
	var after int64
	rig.Eventually(t, "all events", func() bool {
		events, _, err := g.Feed(ctx, FeedQuery{After: after, Limit: 1000})
		ok(t, err)
		for _, e := range events {
			after++
			same(t, "serial", e.Serial, after)
		}
		return after == agents*(each+1)
	})
	ok(t, writers.Wait())
}

func feedTellsOfLoss(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	wantLost := func(after int64) {
		t.Helper()
		_, _, err := g.Feed(ctx, FeedQuery{After: after, Limit: 1})
		same(t, fmt.Sprint("after ", after), holdfast.ReasonOf(err), holdfast.EventsLost)
	}
	for _, name := range []string{"a", "b", "c"} {
		enrolAs(t, g, name)
	}
	wantLost(4)
	value(g.Remove(ctx, "c", time.Now()))
	value(g.Remove(ctx, "a", time.Now()))
	same(t, "after an erased event", feedOf(t, g, 1), []string{"agent.enrolled b ", "agent.removed c ", "agent.removed a "})

	ok(t, g.Write(ctx, func(tx *sql.Tx) error {
		return failure(tx.Exec(`UPDATE events SET serial = $1 WHERE serial = 5`, FeedLength+1))
	}))
	enrolAs(t, g, "d")
	wantLost(1)
	kept := []string{"agent.removed c ", "agent.removed a ", "agent.enrolled d "}
	same(t, "at the bound", feedOf(t, g, 2), kept)
	same(t, "from the oldest", feedOf(t, g, 0), kept)

	ok(t, g.RenumberFeed(ctx, ""))
	wantLost(FeedLength + 2)
	wantLost(100 * FeedLength)
	same(t, "restored", feedOf(t, g, 0), append(kept, "backup.restored  "))
}

func feedAnnouncesOnce(t *testing.T, open opener) {
	g := open()
	for _, state := range []string{"healthy", "healthy", "down"} {
		ok(t, g.AnnounceStates(t.Context(), []holdfast.Event{{Type: holdfast.EdgeState, Edge: "fra:", State: state}}))
	}
	same(t, "events", feedOf(t, g, 0), []string{"edge.state fra:healthy ", "edge.state fra:down "})
}

func sighting(number int64, kind SightingKind, ago time.Duration, why holdfast.Reason) Sighting {
	return Sighting{Number: number, Identity: "a", Kind: kind, Run: 1 << 63, Move: holdfast.Move{Time: time.Now().Add(-ago), Reason: why}}
}

func presenceOutlivesItsObserver(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	enrolAs(t, g, "a")
	batch := []Sighting{sighting(1, Arrived, 3*time.Hour, ""), sighting(2, Gone, 2*time.Hour, holdfast.Silent), sighting(3, Arrived, time.Hour, "")}
	ok(t, g.Observe(ctx, "killed", batch), g.Observe(ctx, "killed", batch)) // as after an uncertain commit
	killed := value(g.Observers(ctx))[0]
	same(t, "done", value(g.GiveUp(ctx, killed)), true)
	var status holdfast.AgentStatus
	value(g.Presence(ctx, "a")).Describe(&status)
	same(t, "last seen", status.LastSeen, killed.Alive)
	same(t, "observers", len(value(g.Observers(ctx))), 0)

	ok(t, g.Observe(ctx, "killed", []Sighting{sighting(4, Confirmed, 0, "")}))
	same(t, "events", feedOf(t, g, 1),
		[]string{"agent.online a ", "agent.offline a silent", "agent.online a ", "agent.offline a gateway_lost", "agent.online a "})
}

func lateNewsIsIgnored(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	enrolAs(t, g, "a")
	ok(t, g.Observe(ctx, "second", []Sighting{sighting(1, Arrived, time.Minute, "")}),
		g.Observe(ctx, "first", []Sighting{sighting(1, Arrived, time.Hour, ""), sighting(2, Gone, 2*time.Minute, holdfast.Network)}))
	same(t, "events", feedOf(t, g, 1), []string{"agent.online a "})
}
