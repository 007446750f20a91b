package store

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/test/rig"
)

// noticesComeInCommitOrder follows the notices of transactions that commit side by side.
// One that is committed after a later one would never be read.
func noticesComeInCommitOrder(t *testing.T, open opener) {
	const agents, each = 12, 10
	g, ctx := open(), t.Context()
	cursor := value(g.LastNotice(ctx))
	first, m := cursor, open().Mail(ctx)
	value(g.Exec(`
		CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(random() / 100); RETURN NULL; END';
		CREATE TRIGGER dawdle AFTER INSERT ON notices EXECUTE FUNCTION dawdle()`))
	var writers errgroup.Group
	for a := range agents {
		writers.Go(func() (err error) {
			for i, agent := 0, fmt.Sprint("a", a); i < each && err == nil; i++ {
				err = m.Commit(ctx, Change{Agent: agent, Apply: func(tx *MailTx) { tx.Enqueue(Letter{Queue: Queue{agent, "t"}}) }})
			}
			return err
		})
	}
	rig.Eventually(t, "all notices", func() bool {
		for _, n := range value(g.Notices(ctx, cursor, 1000)) {
			if cursor++; n.Serial != cursor {
				t.Fatalf("notice %d came before %d", n.Serial, cursor)
			}
		}
		return cursor == first+agents*each
	})
	ok(t, writers.Wait(), g.DropNotices(ctx, cursor))
	if _, err := g.Notices(ctx, first, 1); !errors.Is(err, ErrMissed) {
		t.Errorf("reading dropped notices gave %v", err)
	}
}

func aMemberThatRejoinsIsNotTakenForItsSilentSelf(t *testing.T, open opener) {
	g, other, ctx := open(), open(), t.Context()
	heart := g.Heart("", "")
	defer heart.Close()
	wantFresh := func(want bool) Member {
		t.Helper()
		members, fresh, err := heart.Beat(ctx, true)
		ok(t, err)
		same(t, "fresh", fresh, want)
		return members[0]
	}
	member := wantFresh(true)
	for range 10 {
		silent := member
		ok(t, other.Expel(ctx, silent))
		member = wantFresh(true)
		ok(t, other.Expel(ctx, silent))
		same(t, "members after a late expulsion", value(other.Members(ctx)), []Member{member})
	}
	wantFresh(false)
	beat(t, g) // as if its answer were lost
	wantFresh(false)
	ok(t, other.Expel(ctx, wantFresh(false)))
	beat(t, g)
	wantFresh(true)
}

func theLaterLinkWins(t *testing.T, open opener) {
	one, two, ctx := open(), open(), t.Context()
	cursor := value(one.LastNotice(ctx))
	late, early := time.Now(), time.Now().Add(-time.Hour)
	same(t, "lost at first", value(one.Place(ctx, map[string]time.Time{"moves": early, "stays": late})), nil)
	same(t, "lost", value(two.Place(ctx, map[string]time.Time{"moves": late, "stays": early})), []string{"stays"})
	same(t, "placement", value(one.Placement(ctx, "moves")), two.Process())
	same(t, "notices", value(one.Notices(ctx, cursor, 10)),
		[]Notice{{Serial: cursor + 1, Origin: two.Process(), Kind: PlacedNotice, Queue: Queue{Agent: "moves"}}})

	value(one.Exec(`UPDATE placements SET began = began * 2`))
	same(t, "lost after the clock went back", value(two.Place(ctx, map[string]time.Time{"stays": late})), nil)
}

// uncertainCommitIsNotRepeated has the test's own server end the connection
// during a commit, which a client cannot tell from a commit whose reply was lost.
func uncertainCommitIsNotRepeated(t *testing.T, open opener) {
	g, runs := open(), 0
	value(g.Exec(`
		CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT ON outbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()`))
	err := g.Mail(t.Context()).Update(t.Context(), func(tx *MailTx) {
		runs++
		enqueue(0, 1, 1)(tx)
	})
	if runs != 1 || holdfast.ReasonOf(err) != holdfast.Busy || !errors.Is(err, errUncertain) {
		t.Errorf("got %v after %d runs", err, runs)
	}
}

func anOlderGatewayHoldsUpWhatItWouldGetWrong(t *testing.T, open opener) {
	g, ctx := open(), t.Context()
	heart := g.Heart("new:1", "")
	defer heart.Close()
	_, _, err := heart.Beat(ctx, false)
	ok(t, err, g.AddToken(ctx, Token{Hash: "h", Agent: "till", Expires: time.Now().Add(time.Hour)}))
	try := func() (removal, broadcast error) {
		_, removal = g.Remove(ctx, "till", time.Now())
		ok(t, g.Mail(ctx).Update(ctx, func(tx *MailTx) { broadcast = tx.CheckUpgraded() }))
		return removal, broadcast
	}
	value(g.Exec(`INSERT INTO gateways (id, address, software, joined_at) VALUES ('old', 'old:1', '', 0)`))
	if removal, broadcast := try(); holdfast.ReasonOf(removal) != holdfast.Unavailable || holdfast.ReasonOf(broadcast) != holdfast.Unavailable {
		t.Errorf("beside an older gateway, a removal gave %v and a broadcast %v", removal, broadcast)
	}
	value(g.Exec(`DELETE FROM gateways WHERE id = 'old'`))
	removal, broadcast := try()
	ok(t, removal, broadcast)
}
