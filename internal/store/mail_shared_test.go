package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store/postgres"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// neighbours returns n agents of one shard, which therefore have one committer.
func neighbours(n int) (agents []string) {
	for i := 0; len(agents) < n; i++ {
		if agent := fmt.Sprint("a", i); lockOf(agent)%shards == 0 {
			agents = append(agents, agent)
		}
	}
	return agents
}

// holdOpen keeps a transaction on an agent's mail open until release is called.
func holdOpen(t *testing.T, m *Mail, agent string) (release func()) {
	began, end, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		ended <- m.Commit(t.Context(), Change{Agent: agent, Tenant: noTenant, Apply: func(*MailTx) {
			close(began)
			<-end
		}})
	}()
	<-began
	return func() {
		close(end)
		ok(t, <-ended)
	}
}

// commitTogether lets changes of one committer all wait, in order, before any begins.
func commitTogether(t *testing.T, m *Mail, changes ...Change) []error {
	release := holdOpen(t, m, changes[0].Agent)
	var pending []*pendingChange
	for _, c := range changes {
		m.contention.noteChange(c.Tenant)
		pending = append(pending, &pendingChange{Change: c, done: make(chan error, 1)})
		m.committerOf(c.Agent).add(pending[len(pending)-1])
	}
	release()
	var errs []error
	for _, c := range pending {
		errs = append(errs, <-c.done)
	}
	return errs
}

func receive(tx *MailTx, agent string, n int) {
	for i := range n {
		tx.Receive(Letter{Queue: Queue{agent, "t"}, Writer: "w", Seq: int64(i + 1), ID: fmt.Sprint(agent, "-", i), Body: []byte("body"), Size: 4})
	}
}

func agentsShareRoundTrips(t *testing.T, open opener) {
	g, agents := open(), neighbours(5)
	m := g.Mail(t.Context())
	var changes []Change
	var steps []int
	for _, agent := range agents {
		enrolAs(t, g, agent)
		changes = append(changes, Change{Agent: agent, Tenant: "acme", Apply: func(tx *MailTx) {
			tx.Expect(Letter{Queue: Queue{agent, "t"}, Writer: "w"})
			steps = append(steps, 1)
			same(t, "the tenant's limit", tx.TenantUse("acme").Limit, SharedTenantQuota)
			receive(tx, agent, 50)
			same(t, "letters", len(tx.Incoming(Queue{agent, "t"}, 0, 100, 1<<20)), 50)
			steps = append(steps, 2)
			same(t, "the tenant's use", tx.TenantUse("acme").Inbox, 5*50*Cost(4))
			// It prunes this agent's marks while the others have yet to write theirs.
			tx.RoomForMark(Letter{Queue: Queue{agent, "t"}, Writer: "new"}, MarkLimits{Total: 1, PerTopic: 1, Idle: time.Hour})
		}})
	}
	ok(t, commitTogether(t, m, changes...)...)
	same(t, "steps", steps, []int{1, 1, 1, 1, 1, 2, 2, 2, 2, 2})
	update(t, m, func(tx *MailTx) {
		for _, agent := range agents {
			same(t, "mark", tx.Mark(Queue{agent, "t"}, "w"), 50)
		}
	})
}

func aRefusedStatementSpoilsNoOtherChange(t *testing.T, open opener) {
	g, agents := open(), neighbours(3)
	value(g.Exec(`ALTER TABLE inbox ADD CHECK (agent <> '` + agents[1] + `')`))
	m := g.Mail(t.Context())
	var changes []Change
	for _, agent := range agents {
		changes = append(changes, Change{Agent: agent, Apply: func(tx *MailTx) { receive(tx, agent, 1) }})
	}
	errs := commitTogether(t, m, changes...)
	if ok(t, errs[0], errs[2]); errs[1] == nil || errors.Is(errs[1], errUncertain) {
		t.Errorf("the refused change gave %v", errs[1])
	}
	same(t, "totals", value(m.Totals(t.Context())), Totals{Waiting: 2})
}

func awaitLockWaiter(t *testing.T, g *Gateway) {
	t.Helper()
	rig.Eventually(t, "a wait for a lock", func() bool {
		return value(scanText(g.QueryRow(`SELECT count(*) FROM pg_locks WHERE NOT granted`))) == "1"
	})
}

// aPoolersErrorIsNoRefusal has PgBouncer lose the server during a commit. Its error then
// takes the place of the first answer that the server had yet to send.
func aPoolersErrorIsNoRefusal(t *testing.T, server *rig.Postgres) {
	open := func(url string) *Gateway {
		g := value(OpenShared(t.Context(), value(postgres.Parse(url)).Pool()))
		t.Cleanup(func() { g.Close() })
		return g
	}
	direct := server.NewDatabase()
	pooled := server.Pooled(nil, rig.FreeAddr(t), direct, "admin_users = holdfast")
	g, m := open(direct), open(pooled).Mail(t.Context())
	value(g.Exec(`
		CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON outbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION linger()`))
	obstacle := value(g.Begin())
	value(obstacle.Exec(`SELECT pg_advisory_xact_lock(7)`))
	var sender errgroup.Group
	sender.Go(func() error { return m.Update(t.Context(), enqueue(0, 1, 1)) })
	awaitLockWaiter(t, g)

	console := value(url.Parse(pooled))
	database := console.Path[1:]
	console.Path = "/pgbouncer"
	server.Query(console.String(), "KILL "+database)
	server.Query(console.String(), "RESUME "+database)
	ok(t, obstacle.Rollback())
	if err := sender.Wait(); !errors.Is(err, errUncertain) {
		t.Errorf("the change gave %v", err)
	}
	m = g.Mail(t.Context())
	update(t, m, func(*MailTx) {}) // it waits for the commit
	same(t, "totals", value(m.Totals(t.Context())), Totals{Queued: 1})
}

func gatewaysWaitOnlyForTheSameAgent(t *testing.T, open opener) {
	g, agents := open(), neighbours(2)
	m := g.Mail(t.Context())
	change := func(ctx context.Context, agent string) error {
		return m.Commit(ctx, Change{Agent: agent, Apply: func(tx *MailTx) { receive(tx, agent, 1) }})
	}
	withdrawnWhileLocked := func(agent string) {
		t.Helper()
		ctx, cancel := context.WithCancel(t.Context())
		var waiter errgroup.Group
		waiter.Go(func() error { return change(ctx, agent) })
		awaitLockWaiter(t, g)
		cancel()
		same(t, "the outcome", waiter.Wait(), context.Canceled)
	}

	release := holdOpen(t, open().Mail(t.Context()), agents[0])
	ok(t, change(t.Context(), agents[1]))
	withdrawnWhileLocked(agents[0])
	release()
	m.committerOf(agents[0]).awaitCommits()

	older := value(g.Begin())
	value(older.Exec(`SELECT pg_advisory_xact_lock($1, $2)`, lockSpace, firstShardLock))
	withdrawnWhileLocked(agents[1])
	ok(t, older.Rollback())
	m.committerOf(agents[0]).awaitCommits()
	same(t, "totals", value(m.Totals(t.Context())), Totals{Waiting: 1})
}

// aWithdrawnChangeLocksNothing has a committer find that its only change has gone. A
// transaction for no agent would take the lock on everything.
func aWithdrawnChangeLocksNothing(t *testing.T, open opener) {
	g := open()
	m := g.Mail(t.Context())
	other := value(g.Begin())
	value(other.Exec(`SELECT pg_advisory_xact_lock_shared($1, $2)`, lockSpace, writeLock))
	defer func() { ok(t, other.Rollback()) }()
	done := make(chan error, 1)
	go func() { done <- failure(m.commitOnServer(m.committerOf("a"))) }()
	rig.Eventually(t, "the committer to finish", func() bool { return len(done) > 0 })
	ok(t, <-done)
}

func aFloodHasOneSliceOfATransaction(t *testing.T, open opener) {
	m, agents := open().Mail(t.Context()), neighbours(30)
	stored := map[*MailTx]int{}
	var changes []Change
	for _, agent := range agents[1:] {
		changes = append(changes, Change{Agent: agent, Tenant: "acme", Apply: func(tx *MailTx) {
			for n := 0; n < 1000 && !tx.ShouldYield(); n++ {
				receive(tx, agent, 1)
				stored[tx]++
			}
		}})
	}
	var first *MailTx
	changes = append(changes, Change{Agent: agents[0], Tenant: "globex", Apply: func(tx *MailTx) {
		if len(stored) > 1 {
			t.Errorf("the quiet tenant is in transaction %d", len(stored))
		}
		first = tx
	}})
	ok(t, commitTogether(t, m, changes...)...)
	if n := stored[first]; n == 0 || n > sliceChanges*sliceRows {
		t.Errorf("the flood stored %d letters in the quiet tenant's transaction", n)
	}
}

// conformTallies follows letters into and out of being dead.
func conformTallies(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	enrolAs(t, g, "a")
	m, began := g.Mail(ctx), time.Now().Truncate(time.Millisecond)
	want := func(waiting, dead int64) {
		t.Helper()
		totals := Totals{Waiting: waiting, Dead: dead}
		same(t, "totals", value(m.Totals(ctx)), totals)
		same(t, "the agent's totals", value(m.TotalsOf(ctx, "a")), totals)
		same(t, "the fleet's backlogs", value(m.Backlogs(ctx)).ByAgent["a"], totals)
		same(t, "dead letters", int64(len(value(m.DeadLettersOf(ctx, DeadFilter{Agent: "a"}, Letter{}, 100)))), dead)
		parts := value(m.BacklogByTopic(ctx, "a", 10, nil))
		for i := range parts {
			same(t, "stored since the test began", parts[i].Oldest.Before(began), false)
			parts[i].Oldest = time.Time{}
		}
		same(t, "by topic", parts, slices.DeleteFunc([]TopicBacklog{
			{Topic: "t", State: "dead", Messages: dead, Bytes: 4 * dead},
			{Topic: "t", State: "waiting", Messages: waiting, Bytes: 4 * waiting},
		}, func(b TopicBacklog) bool { return b.Messages == 0 }))
	}
	var letters []Letter
	update(t, m, func(tx *MailTx) {
		receive(tx, "a", 10)
		letters = tx.Incoming(testQueue, 0, 10, 1<<20)
		tx.Keep(letters[0], holdfast.Failed)
		tx.Keep(letters[1], holdfast.Interrupted)
		tx.Keep(letters[2], holdfast.Failed)
		tx.FinishHandled(letters[3:6])
	})
	want(4, 3)
	update(t, m, func(tx *MailTx) {
		retried, _ := tx.FindIncoming(ctx, letters[0].ID, true)
		dropped, _ := tx.FindIncoming(ctx, letters[2].ID, true)
		tx.Revive(retried)
		tx.Finish(dropped, "")
	})
	want(5, 1)
	value(g.Revoke(ctx, "a", time.Now()))
	want(0, 6)
	update(t, m, func(tx *MailTx) { tx.FinishHandled(letters[6:8]) }) // their handler was running
	want(0, 4)
	value(g.Exec(`UPDATE inbox_lanes SET dead_messages = 0, dead_bytes = 0`)) // as an older gateway leaves them
	backup := newSQLite(t)()
	ok(t, Copy(ctx, backup, g))
	same(t, "a backup's totals", value(backup.Mail(ctx).Totals(ctx)), Totals{Dead: 4})
	update(t, m, (*MailTx).RecountDead)
	want(0, 4)
}
