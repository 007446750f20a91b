package mailbox

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
)

// A registry is a gateway's mailbox, on a database that has agents.
type registry struct {
	*side
	db *store.Gateway
}

func openRegistry(t *testing.T) registry {
	db, err := store.OpenGateway(t.Context(), filepath.Join(t.TempDir(), "gateway.db"))
	must(t, err)
	r := registry{&side{Mailbox: New(Config{Store: db.Mail(t.Context())}), t: t}, db}
	t.Cleanup(func() {
		r.Close()
		synctest.Wait()
		db.Close()
	})
	return r
}

var serial atomic.Int64

func (r registry) enrol(name, tenant string) store.Account {
	ctx, now, id := r.t.Context(), time.Now(), fmt.Sprint(serial.Add(1))
	must(r.t, r.db.AddToken(ctx, store.Token{Hash: id, Agent: name, Tenant: tenant, Created: now, Expires: now.Add(time.Hour)}))
	must(r.t, r.db.UseToken(ctx, id, store.Agent{Enrolment: id, Key: id, Enrolled: now}))
	agent, err := r.db.Agent(ctx, name)
	must(r.t, err)
	return agent.Account()
}

// arrive is the end of an exchange that has brought one message.
func (r registry) arrive(from store.Account, topic string) error {
	l, seq := queue{Agent: from.ID, Topic: topic}, serial.Add(1)
	_, err := r.accept(from, l, []store.Letter{{Queue: l, Seq: seq, Writer: from.ID, ID: fmt.Sprint(seq)}})
	return err
}

func TestWorkInFlightStoresNothingForAnAgentThatIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := openRegistry(t), t.Context()
		send := func(to store.Account) error { // after a look-up that is out of date
			_, _, err := enqueue(ctx, g.store, DefaultQuota, map[string]store.Account{"a": to}, []holdfast.Message{{Agent: "a", Topic: "t"}}, nil)
			return err
		}
		first := g.enrol("a", "acme")
		_, err := g.db.Revoke(ctx, "a", time.Now())
		must(t, err)
		wantReason(t, g.arrive(first, "t"), holdfast.Revoked)
		wantReason(t, send(first), holdfast.Revoked)
		g.enrol("a", "acme")
		wantReason(t, g.arrive(first, "t"), holdfast.Replaced)

		for range 2 {
			old := g.enrol("a", "acme")
			must(t, errors.Join(g.arrive(old, "t"), send(old)))
			_, err = g.db.Remove(ctx, "a", time.Now())
			must(t, err)
			g.enrol("a", "acme")
			wantReason(t, g.arrive(old, "t"), holdfast.UnknownAgent)
			wantReason(t, send(old), holdfast.UnknownAgent)
			must(t, g.remove(old, queue{Agent: old.ID, Topic: "t"}, 10).wait())
			var rows int
			must(t, g.db.QueryRowContext(ctx, `SELECT count(*) FROM mail_peers`).Scan(&rows))
			if g.wantTotals(store.Totals{}); rows != 0 {
				t.Errorf("%d peers are remembered", rows)
			}
		}
	})
}

func TestAPauseReachesATenantOrEverybody(t *testing.T) {
	for _, c := range []struct {
		pause Postponed
		want  string
	}{{Postponed{Tenant: true}, "[globex ]"}, {Postponed{Everything: true}, "[]"}} {
		synctest.Test(t, func(t *testing.T) {
			g, pause := openRegistry(t), c.pause
			pause.Err, pause.After = errors.New("slow down"), time.Minute
			runs := g.handle("t", func(_ context.Context, m holdfast.Message) error {
				if m.Agent == "0" && m.Attempt == 1 {
					return &pause
				}
				return nil
			})
			for i, tenant := range []string{"acme", "acme", "globex", ""} {
				must(t, g.arrive(g.enrol(fmt.Sprint(i), tenant), "t"))
				pass(time.Second)
			}
			var tenants []string
			for _, m := range runs.all()[1:] {
				tenants = append(tenants, m.Tenant)
			}
			if got := fmt.Sprint(tenants); got != c.want {
				t.Errorf("during the pause it ran for %s, want %s", got, c.want)
			}
			pass(5 * time.Minute)
			g.wantTotals(store.Totals{})
		})
	}
}

func TestATenantWhoseHandlersHangLeavesPlacesToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := openRegistry(t)
		var hanging, handled atomic.Int32
		for _, tenant := range []string{"acme", "globex"} {
			from := g.enrol(tenant, tenant)
			for topic := range 2 * MaxRest {
				must(t, g.arrive(from, fmt.Sprint(topic)))
			}
		}
		g.HandleRest(func(ctx context.Context, m holdfast.Message) error {
			if m.Tenant == "initech" {
				handled.Add(1)
				return nil
			}
			hanging.Add(1)
			return blockUntilClose(ctx, m)
		})
		settle()
		must(t, g.arrive(g.enrol("quiet", "initech"), "t"))
		synctest.Wait()
		if n := hanging.Load(); handled.Load() != 1 || n < MaxRest*3/4 || n >= MaxRest {
			t.Errorf("beside %d handlers that hang, the quiet tenant's ran %d times", n, handled.Load())
		}
	})
}

func TestAFloodAtTheRateDoesNotQueueBeforeAnotherTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPacer(Rates{Total: 50_000})
		ask := func(from store.Account, n int) error {
			v, err := p.enter(from)
			if err != nil {
				return err
			}
			defer v.leave()
			return v.wait(t.Context(), min(n, v.share()))
		}
		var granted atomic.Int64
		for i := range 200 {
			go func() {
				for ask(store.Account{ID: fmt.Sprint(i), Tenant: "acme"}, 200) == nil {
					granted.Add(200)
				}
			}()
		}
		for range 100 {
			pass(13 * time.Millisecond)
			began := time.Now()
			if must(t, ask(store.Account{ID: "quiet", Tenant: "globex"}, 1)); time.Since(began) > 0 {
				t.Fatalf("the quiet tenant waited for %v", time.Since(began))
			}
		}
		if n := granted.Load(); n < 60_000 || n > 65_000+1000+200 { // the rate, a meter's slack and one grant
			t.Errorf("the flood got %d in 1.3 s", n)
		}
	})
}

func TestABacklogComesInTheTurnsThatItIsGiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog, batch, wait = 100, 10, time.Minute
		agent, gateway := openSide(t, "", Config{}), openSide(t, "", Config{Turn: func(tenant string, offered int) (int, time.Duration) {
			if tenant != "acme" {
				t.Errorf("a turn for %q", tenant)
			}
			return min(offered, batch), wait
		}})
		runs := gateway.handle("t", nil)
		agent.sendNumbers("t", 0, backlog)
		join(agent, gateway, holdfast.Peer{Agent: "a", Tenant: "acme"}, nil)
		settle()
		for n := 0; n <= backlog; n += batch {
			runs.want(t, numbers(0, n)...)
			pass(wait)
		}
	})
}
