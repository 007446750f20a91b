package store

import (
	"database/sql"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store/postgres"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// An opener opens one database, as another process each time.
type opener func() *Gateway

func newSQLite(t *testing.T) opener {
	path := filepath.Join(t.TempDir(), "x.db")
	return func() *Gateway { return openTemp(t, path) }
}

func newPostgres(t *testing.T, server *rig.Postgres) opener {
	database, err := postgres.Parse(server.NewDatabase())
	ok(t, err)
	return func() *Gateway {
		g, err := OpenShared(t.Context(), database.Pool())
		if err != nil {
			t.Error(err)
			return nil
		}
		t.Cleanup(func() { g.Close() })
		return g
	}
}

func ok(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// value returns v, and stops the test binary if a query has failed.
func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestConformance(t *testing.T) {
	cases := map[string]func(*testing.T, opener){
		"opening":   conformOpening,
		"turns":     conformTurns,
		"enrolment": conformEnrolment,
		"retention": conformRetention,
		"edges":     conformEdges,
		"monitor":   conformMonitor,
		"outbox":    conformOutbox,
		"inbox":     conformInbox,
		"keys":      conformKeys,
		"marks":     conformMarks,
		"dead TTL":  conformDeadTTL,
		"failure":   conformFailure,
		"sequences": conformSequences,
		"copy":      conformCopy,
		"tallies":   conformTallies,
	}
	t.Run("sqlite", func(t *testing.T) {
		for name, run := range cases {
			t.Run(name, func(t *testing.T) { run(t, newSQLite(t)) })
		}
	})
	t.Run("postgres", func(t *testing.T) {
		server := rig.StartPostgres(t, "default_transaction_isolation=repeatable read")
		for name, run := range cases {
			t.Run(name, func(t *testing.T) { run(t, newPostgres(t, server)) })
		}
		t.Run("notices", func(t *testing.T) { noticesComeInCommitOrder(t, newPostgres(t, server)) })
		t.Run("older members", func(t *testing.T) { anOlderGatewayHoldsUpWhatItWouldGetWrong(t, newPostgres(t, server)) })
		t.Run("rejoining", func(t *testing.T) { aMemberThatRejoinsIsNotTakenForItsSilentSelf(t, newPostgres(t, server)) })
		t.Run("placements", func(t *testing.T) { theLaterLinkWins(t, newPostgres(t, server)) })
		t.Run("round trips", func(t *testing.T) { agentsShareRoundTrips(t, newPostgres(t, server)) })
		t.Run("refusal", func(t *testing.T) { aRefusedStatementSpoilsNoOtherChange(t, newPostgres(t, server)) })
		t.Run("agents' locks", func(t *testing.T) { gatewaysWaitOnlyForTheSameAgent(t, newPostgres(t, server)) })
		t.Run("pooler", func(t *testing.T) { aPoolersErrorIsNoRefusal(t, server) })
		t.Run("withdrawal", func(t *testing.T) { aWithdrawnChangeLocksNothing(t, newPostgres(t, server)) })
		t.Run("flood", func(t *testing.T) { aFloodHasOneSliceOfATransaction(t, newPostgres(t, server)) })
		t.Run("uncertain commit", func(t *testing.T) { uncertainCommitIsNotRepeated(t, newPostgres(t, server)) })
	})
}

func conformOpening(t *testing.T, open opener) {
	errs := make([]error, 4)
	var racers errgroup.Group
	for i := range errs {
		racers.Go(func() error {
			errs[i] = open().Establish(t.Context(), map[string]string{"name": fmt.Sprint(i)})
			return nil
		})
	}
	ok(t, racers.Wait())
	same(t, "settings", value(open().Settings(t.Context())), map[string]string{"name": fmt.Sprint(slices.Index(errs, nil))})
	same(t, "winners", len(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrOccupied) })), 1)
}

// conformTurns has processes read and then write, which loses counts unless
// their transactions take turns.
func conformTurns(t *testing.T, open opener) {
	ok(t, open().SetSettings(t.Context(), map[string]string{"n": "0"}))
	var writers errgroup.Group
	for range 3 {
		g := open()
		for range 10 {
			writers.Go(func() error {
				return g.Write(t.Context(), func(tx *sql.Tx) error {
					var n int
					if err := tx.QueryRow(`SELECT value FROM settings`).Scan(&n); err != nil {
						return err
					}
					_, err := tx.Exec(`UPDATE settings SET value = $1`, fmt.Sprint(n+1))
					return err
				})
			})
		}
	}
	ok(t, writers.Wait())
	same(t, "count", value(open().Settings(t.Context()))["n"], "30")
}

func enrolAs(t *testing.T, g *Gateway, name string) {
	t.Helper()
	now := time.Now()
	ok(t, g.AddToken(t.Context(), Token{Hash: name, Agent: name, Tenant: "acme", Created: now, Expires: now.Add(time.Hour)}),
		g.UseToken(t.Context(), name, Agent{Key: "key", Enrolment: "enrolment", Enrolled: now}))
}

func conformEnrolment(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	names := []string{"a-z", "a.b", "a1", "a_a", "ab"} // no language sorts them so
	for _, name := range slices.Backward(names) {
		enrolAs(t, g, name)
	}
	var listed []string
	for _, a := range value(g.Agents(ctx)) {
		listed = append(listed, a.Name)
	}
	same(t, "order", listed, names)
	same(t, "invited", value(g.Invited(ctx, "ab", time.Now())), "ab")
	same(t, "used key", value(g.Token(ctx, "ab")).UsedKey, "key")

	ok(t, g.AdvanceKey(ctx, Agent{Name: "ab", Enrolment: "enrolment", Generation: 3, Key: "third"}), g.AdvanceKey(ctx, Agent{Name: "ab", Enrolment: "enrolment", Generation: 2, Key: "second"}))
	same(t, "pin", value(open().Agent(ctx, "ab")).Key, "third")

	before := value(g.LastEvent(ctx))
	same(t, "revocation", value(g.Revoke(ctx, "ab", time.Now())), Revocation{Agent: true})
	same(t, "event", value(g.Events(ctx, before, 10))[0].Action, AgentRevoked)
	if _, err := g.Agent(ctx, "nobody"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing agent gave %v", err)
	}
}

func conformRetention(t *testing.T, open opener) {
	g, ctx, now := open(), t.Context(), time.Now()
	for _, hash := range []string{"replaced", "pinned"} {
		ok(t, g.AddToken(ctx, Token{Hash: hash, Agent: "a", Created: now, Expires: now.Add(time.Hour)}),
			g.UseToken(ctx, hash, Agent{Enrolment: hash, Key: hash, Enrolled: now}))
	}
	ok(t, g.AddToken(ctx, Token{Hash: "unused", Agent: "b", Created: now, Expires: now.Add(time.Hour)}))
	later := now.Add(keepExpired + 2*time.Hour)
	ok(t, g.AddToken(ctx, Token{Hash: "new", Agent: "a", Created: later, Expires: later.Add(time.Hour)}))
	var hashes []string
	for _, token := range value(g.Tokens(ctx)) {
		hashes = append(hashes, token.Hash)
	}
	same(t, "tokens", hashes, []string{"pinned", "new"})

	ok(t, g.exec(ctx, `UPDATE audit SET serial = $1 WHERE serial = $2`, MaxEvents-1, value(g.LastEvent(ctx))))
	for _, oldest := range []int64{1, 2, 3} {
		ok(t, g.Audit(ctx, Event{Action: BackupTaken}))
		same(t, "oldest entry", value(g.Events(ctx, 0, 1))[0].Serial, oldest)
	}
}

func edgeAt(name, address string) Edge {
	addr := netip.MustParseAddrPort(address)
	return Edge{
		Name: name, Addresses: []netip.AddrPort{addr}, Sources: []netip.Addr{addr.Addr()},
		Routes: []string{"a-z.test", "ab.test"}, Verifier: true, ProxyHeader: ProxyOptional,
	}
}

func conformEdges(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	one, two := edgeAt("one", "192.0.2.1:443"), edgeAt("two", "[2001:db8::1]:443")
	ok(t, g.AddEdge(ctx, one, ""), g.AddEdge(ctx, two, ""), g.ProveAddress(ctx, one.Addresses[0]))
	for _, taken := range []Edge{edgeAt("one", "192.0.2.9:443"), edgeAt("three", "192.0.2.1:443")} {
		if err := g.AddEdge(ctx, taken, ""); !errors.Is(err, ErrExists) {
			t.Errorf("adding %s gave %v", taken.Name, err)
		}
	}
	drain := Drain{From: time.UnixMilli(1).UTC(), Until: time.UnixMilli(2).UTC()}
	if _, last := errors.AsType[*LastEdgeError](failure(g.SetDrain(ctx, "one", drain))); !last {
		t.Error("the only proven edge was drained")
	}
	replace := func(e Edge) error {
		return g.ChangeEdge(ctx, e.Name, func(Edge) (Edge, error) { return e, nil })
	}
	one.Site, one.Proven, two.Drain, two.LastVerdict = "oslo", one.Addresses, drain, "{}"
	ok(t, replace(one), failure(g.SetDrain(ctx, "two", drain)), g.SetVerdict(ctx, "two", "{}"))
	same(t, "edges", value(open().Edges(ctx)), []Edge{one, two})
	ok(t, failure(g.RemoveEdge(ctx, "two")), g.AddEdge(ctx, edgeAt("three", "[2001:db8::1]:443"), ""))

	moved := edgeAt("one", "192.0.2.1:4433")
	ok(t, replace(moved))
	same(t, "an edge whose proven address was replaced", value(g.Edges(ctx))[0], moved)

	var changers sync.WaitGroup
	for range 4 {
		other := open()
		changers.Go(func() {
			if err := other.ChangeEdge(ctx, "one", func(e Edge) (Edge, error) { e.Site += "x"; return e, nil }); err != nil {
				t.Error(err)
			}
		})
	}
	changers.Wait()
	same(t, "the site after four changes at once", value(g.Edges(ctx))[0].Site, moved.Site+"xxxx")
}

func conformMonitor(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	kept, dropped := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	ok(t, g.SetOwnRecord(ctx, "r", kept, true), g.SetOwnRecord(ctx, "r", kept, true),
		g.SetOwnRecord(ctx, "r", dropped, true), g.SetOwnRecord(ctx, "r", dropped, false),
		g.SetOpenAlert(ctx, "c", "one", "disputed"), g.SetOpenAlert(ctx, "c", "one", "down"),
		g.SetOpenAlert(ctx, "c", "two", "down"), g.SetOpenAlert(ctx, "c", "two", ""))
	same(t, "records", value(g.OwnRecords(ctx, "r")), []netip.Addr{kept})
	same(t, "alerts", value(g.OpenAlerts(ctx, "c")), map[string]string{"one": "down"})
}

var awkwardBody = []byte("\x00\xff'\\ $1")

func conformOutbox(t *testing.T, open opener) {
	m, ctx := open().Mail(t.Context()), t.Context()
	update(t, m, func(tx *MailTx) {
		tx.Enqueue(Letter{Queue: testQueue, ID: "1", Key: "k", Body: awkwardBody, Size: 7, Headers: map[string]string{"h": "\x00"}})
		tx.Enqueue(Letter{Queue: testQueue, ID: "2"})
		tx.Enqueue(Letter{Queue: Queue{"a", "u"}, ID: "3", Expires: time.UnixMilli(5)})
	})
	same(t, "topics", value(m.OutboxTopics(ctx, "a")), []string{"t", "u"})
	same(t, "totals", value(m.Totals(ctx)), Totals{Queued: 3})
	first := value(m.Outgoing(ctx, testQueue, 0, 1))[0]
	same(t, "body", first.Body, awkwardBody)
	same(t, "headers", first.Headers, map[string]string{"h": "\x00"})

	update(t, m, func(tx *MailTx) {
		same(t, "next expiry", tx.NextExpiry().UnixMilli(), 5)
		same(t, "expired", tx.ExpireOutgoing(10), 1)
		tx.Dequeue(testQueue, 1)
		tx.SetFate("a", "2", holdfast.Handled)
		tx.SetFate("stranger", "1", holdfast.Failed)
	})
	for id, want := range map[string]holdfast.Fate{"1": holdfast.Delivered, "2": holdfast.Handled, "3": holdfast.Expired, "4": ""} {
		same(t, "fate of "+id, value(m.Fate(ctx, id)), want)
	}
	same(t, "backlog", value(m.Backlog(ctx, "a")), Backlog{Messages: 1})
	update(t, m, func(tx *MailTx) {
		same(t, "forgotten", tx.Forget(time.Now().Add(time.Hour), 10), 3)
		same(t, "keys", tx.Keys("a"), 0)
		same(t, "setting", tx.SettingOr("s", "first")+tx.SettingOr("s", "second"), "firstfirst")
	})
	ok(t, m.Tidy(ctx))
}

func conformInbox(t *testing.T, open opener) {
	m, ctx := open().Mail(t.Context()), t.Context()
	update(t, m, func(tx *MailTx) {
		for seq := range int64(3) {
			tx.Receive(Letter{Queue: testQueue, Writer: "w", Seq: seq + 1, ID: fmt.Sprint(seq + 1), Body: awkwardBody, Size: 7})
		}
	})
	same(t, "queues", value(m.InboxQueues(ctx, "")), []TenantQueue{{Queue: testQueue}})
	same(t, "use", value(m.InboxUse(ctx, testQueue)).Queue, 3*Cost(7))
	update(t, open().Mail(ctx), func(tx *MailTx) {
		same(t, "mark", tx.Mark(testQueue, "w"), 3)
		letters := tx.Incoming(testQueue, 0, 2, 100)
		same(t, "body", letters[1].Body, awkwardBody)
		tx.Begin(letters, RunningInBatch)
		tx.Keep(letters[0], holdfast.Failed)
		tx.Finish(letters[1], holdfast.Handled)
	})
	same(t, "totals", value(m.Totals(ctx)), Totals{Waiting: 1, Dead: 1})
	same(t, "reports", value(m.Reports(ctx, "a", 10)), []Report{{1, "1", testQueue.Topic, holdfast.Failed, Result{}}, {2, "2", testQueue.Topic, holdfast.Handled, Result{}}})
	same(t, "reports on other topics", len(value(m.Reports(ctx, "a", 10, "x", testQueue.Topic))), 0)
	same(t, "attempts", value(m.DeadLetters(ctx, Letter{}, 10))[0].Attempts, 1)

	update(t, m, func(tx *MailTx) {
		dead, _ := tx.FindIncoming(t.Context(), "1", true)
		tx.Revive(dead)
		tx.DropReports("a", 3)
		letters := tx.Incoming(testQueue, 0, 10, 100)
		same(t, "order", []string{letters[0].ID, letters[1].ID}, []string{"3", "1"})
		same(t, "expired", len(tx.ExpiredIncoming(10)), 0)
	})
	same(t, "backlog", value(m.Backlog(ctx, "a")), Backlog{})
}

// conformSequences reads a queue while processes add to it. A gap would mean that
// a later number was committed first, and the receiver would drop the earlier.
func conformSequences(t *testing.T, open opener) {
	const processes, each = 3, 20
	var writers errgroup.Group
	for p := range processes {
		m := open().Mail(t.Context())
		writers.Go(func() (err error) {
			for i := p * each; i < (p+1)*each && err == nil; i++ {
				err = m.Commit(t.Context(), Change{Agent: []string{"", testQueue.Agent}[i%2], Apply: enqueue(i, i+1, 1)})
			}
			return err
		})
	}
	m := open().Mail(t.Context())
	rig.Eventually(t, "all letters", func() bool {
		seqs, _, err := m.Oldest(t.Context(), testQueue, 0, 100)
		if err != nil || len(seqs) > 0 && seqs[len(seqs)-1]-seqs[0] != int64(len(seqs)-1) {
			t.Fatalf("saw %v, %v", seqs, err)
		}
		return len(seqs) == processes*each
	})
	ok(t, writers.Wait())
}

// conformCopy goes from SQLite to the database under test and back.
func conformCopy(t *testing.T, open opener) {
	first, middle, last, ctx := newSQLite(t)(), open(), newSQLite(t)(), t.Context()
	ok(t, first.SetSettings(ctx, map[string]string{"name": "n"}), first.AddEdge(ctx, edgeAt("one", "192.0.2.1:443"), ""))
	enrolAs(t, first, "a")
	value(first.Revoke(ctx, "a", time.Now()))
	update(t, first.Mail(ctx), func(tx *MailTx) {
		enqueue(0, 1000, 3)(tx)
		enqueue(1000, 1003, copyBytes/2)(tx)
		tx.Receive(Letter{Queue: testQueue, Writer: "w", Seq: 1, ID: "id", Body: awkwardBody})
	})
	ok(t, Copy(ctx, middle, first), Copy(ctx, last, middle))
	if err := Copy(ctx, middle, first); !errors.Is(err, ErrOccupied) {
		t.Errorf("a second copy gave %v", err)
	}
	for _, table := range value(first.tables(ctx)) {
		if !reflect.DeepEqual(dump(t, last, table), dump(t, first, table)) {
			t.Errorf("table %s has changed", table.name)
		}
	}
	same(t, "totals", value(middle.Mail(ctx).Totals(ctx)), Totals{Queued: 1003, Waiting: 1})
}

func dump(t *testing.T, g *Gateway, of table) (rows [][]any) {
	ok(t, g.eachRow(t.Context(), `SELECT * FROM `+of.name, func(row scanner) error {
		rows = append(rows, of.newRow())
		return row.Scan(rows[len(rows)-1]...)
	}))
	return rows
}

func failure[T any](_ T, err error) error { return err }
