package monitor

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

type agent struct {
	*Carrier
	advice atomic.Pointer[wire.Advice]
	told   atomic.Int32
}

func (w *world) attach(name, tenant, host, edge string) *agent {
	return w.reattach(name, tenant, host, edge, "")
}

func (w *world) reattach(name, tenant, host, edge string, why holdfast.Reason) *agent {
	a := new(agent)
	peer := holdfast.Peer{Agent: name, Tenant: tenant, SNI: host, Measured: netip.AddrPortFrom(ip(edge), 1024)}
	a.Carrier = w.Attach(peer, address(edge), why, func(advice *wire.Advice) {
		a.advice.Store(advice)
		a.told.Add(1)
	})
	return a
}

func TestAgentsAreAdvisedOfTheirOwnRouteOnly(t *testing.T) {
	bubble(t, "a b c", func(t *testing.T, w *world) {
		w.register("c", func(e *store.Edge) { e.Routes = []string{"other.example.test"} })
		ours, theirs := w.attach("1", "", route, "b"), w.attach("2", "", "other.example.test", "c")
		w.cut("b", "a", true)
		w.within(voteTime, "disputed healthy healthy")
		time.Sleep(adviceFor - time.Minute)
		if got := ours.advice.Load(); !slices.Equal(got.Last, []string{"192.0.2.1:443"}) || got.Leave != nil || ours.told.Load() != 4 {
			t.Errorf("told %d times, lastly %v", ours.told.Load(), got)
		}
		w.cut("b", "a", false)
		time.Sleep(roundTime)
		if got := ours.advice.Load(); got.Last != nil || theirs.told.Load() != 1 {
			t.Errorf("the advice is still %v, and another route's agent was told %d times", got, theirs.told.Load())
		}
	})
}

func TestADrainMovesAgentsAtASteadyPace(t *testing.T) {
	bubble(t, "a b", func(t *testing.T, w *world) {
		var agents []*agent
		for i := range 1000 {
			agents = append(agents, w.attach(fmt.Sprintf("agent-%03d", i), "", route, "a"))
		}
		elsewhere := w.attach("elsewhere", "", route, "b")
		w.register("a", func(e *store.Edge) { e.Drain = store.Drain{From: time.Now(), Until: time.Now().Add(10 * time.Minute)} })
		w.within(3*time.Second, "(draining) healthy")
		time.Sleep(time.Second)

		var perMinute [10]int
		for _, a := range agents {
			perMinute[a.advice.Load().LeaveAfterMs/60_000]++
		}
		if slices.Min(perMinute[:]) < 70 || slices.Max(perMinute[:]) > 130 {
			t.Errorf("moves in each minute: %v", perMinute)
		}
		if got := elsewhere.advice.Load(); len(got.Leave) != 1 || w.get("a").Agents != len(agents) {
			t.Errorf("an agent elsewhere was told %v; %d agents counted", got, w.get("a").Agents)
		}
	})
}

func TestAgentsProbesAreAdviceAndNoVote(t *testing.T) {
	bubble(t, "a b", func(t *testing.T, w *world) {
		var agents []*agent
		for i := range 6 {
			a := w.attach(fmt.Sprint(i), []string{"acme", "zeta"}[i/5], route, "b")
			a.Probed(&wire.Sightings{Failed: []string{"192.0.2.1:443", "192.0.2.77:443", "nonsense"}})
			if agents = append(agents, a); i >= 2 {
				a.Probed(&wire.Sightings{Reached: []string{"192.0.2.1:443"}})
			}
		}
		reported := time.Now()
		w.stays(time.Minute, "healthy healthy")
		if got, want := w.get("a").Reach, []Reach{{"acme", 5, 2, "40% of agents cannot reach it", reported}, {"zeta", 1, 0, "", time.Time{}}}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		for _, a := range agents {
			a.Detach()
		}
		if s := w.judge(); s.Edges[0].Reach != nil || s.Edges[1].Agents != 0 {
			t.Errorf("after all have left: %v, %d agents", s.Edges[0].Reach, s.Edges[1].Agents)
		}
	})
}

// blamed counts the agents that are said not to reach an edge.
func (w *world) blamed(edge string) (n int) {
	e, _ := w.judge().Edge(edge)
	for _, r := range e.Reach {
		n += r.Failing
	}
	return n
}

func TestFailuresFromBeforeACarrierCountOnlyIfTheyLast(t *testing.T) {
	bubble(t, "a b c", func(t *testing.T, w *world) {
		a, c := address("a").String(), address("c").String()
		passing, blocked := w.reattach("1", "", route, "b", holdfast.Network), w.reattach("2", "", route, "b", holdfast.Network)
		passing.Probed(&wire.Sightings{Failed: []string{a}})
		blocked.Probed(&wire.Sightings{Failed: []string{a}})
		blocked.Probed(&wire.Sightings{Failed: []string{a, c}})
		time.Sleep(150 * time.Second)
		if w.blamed("a") != 0 || w.blamed("c") != 1 || len(w.Reached("1")) != 0 {
			t.Errorf("at first %d blame a, and %d blame c", w.blamed("a"), w.blamed("c"))
		}
		passing.Probed(&wire.Sightings{Reached: []string{a}})
		time.Sleep(10 * time.Second)
		if got := w.blamed("a"); got != 1 {
			t.Errorf("in the end %d blame a", got)
		}
	})
}

func TestAnEdgeIsNotBlamedForAnOutageThatIsOver(t *testing.T) {
	bubble(t, "a b", func(t *testing.T, w *world) {
		failed := &wire.Sightings{Failed: []string{address("a").String()}}
		early, late := w.attach("1", "", route, "b"), w.attach("2", "", route, "b")
		w.kill("a")
		early.Probed(failed)
		w.within(voteTime, "(unreachable) healthy")
		during := w.blamed("a")
		w.revive("a")
		w.within(2*roundTime, "healthy healthy")
		late.Probed(failed)
		after := w.blamed("a")
		time.Sleep(recoveryDoubt + time.Second)
		if during != 1 || after != 0 || w.blamed("a") != 2 {
			t.Errorf("blamed by %d during the outage, %d after it, and %d much later", during, after, w.blamed("a"))
		}
	})
}

func TestACarrierAttachesWhileTheFleetIsBeingAdvised(t *testing.T) {
	bubble(t, "a b", func(t *testing.T, w *world) {
		var late *agent
		done := make(chan struct{})
		w.Attach(holdfast.Peer{Agent: "early", SNI: route}, address("b"), "", func(advice *wire.Advice) {
			if len(advice.Leave) > 0 && late == nil {
				late = w.attach("late", "", route, "b") // it would wait for ever for a mutex of the fleet's
				close(done)
			}
		})
		w.register("a", func(e *store.Edge) { e.Drain = store.Drain{From: time.Now(), Until: time.Now().Add(time.Minute)} })
		<-done
		if got := late.advice.Load(); len(got.Leave) != 1 {
			t.Errorf("the latecomer was told %v", got)
		}
	})
}

func TestManyTenantsAreCountedAndToldSeldom(t *testing.T) {
	bubble(t, "a b", func(t *testing.T, w *world) {
		const tenants = 10 * reachRate
		other := New(Config{Store: w.cfg.Store})
		if _, err := other.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		join := func(i int) {
			w.attach(fmt.Sprint(i), fmt.Sprint("t", i), route, "a").Probed(&wire.Sightings{Reached: []string{"192.0.2.1:443"}})
		}
		check := func(when string, agents, reach int) (digestSize int) {
			digest := w.Digest(false)
			other.Learn("first", digest)
			for _, e := range []Edge{w.judge().Edges[0], other.judge().Edges[0]} {
				if e.Agents != agents || len(e.Reach) != reach {
					t.Errorf("%s: %d agents and %d tenants, want %d and %d", when, e.Agents, len(e.Reach), agents, reach)
				}
			}
			return len(digest)
		}
		synctest.Wait() // or the monitor's first round would count the tenants as they join
		for i := range tenants {
			join(i)
		}
		check("at first", tenants, tenants)
		join(tenants)
		if size := check("at once", tenants+1, tenants); size > 1000 {
			t.Errorf("news of one more agent takes %d bytes", size)
		}
		time.Sleep(digestRepeat)
		check("later", tenants+1, tenants+1)
	})
}

func TestATenantIsCountedOnceWhateverItsAgentDoesMeanwhile(t *testing.T) {
	bubble(t, "a", func(t *testing.T, w *world) {
		reached := &wire.Sightings{Reached: []string{"192.0.2.1:443"}}
		join := func(tenant string) *agent {
			a := w.attach(tenant, tenant, route, "a")
			a.Probed(reached)
			return a
		}
		for range 100 { // since a walk begins at random
			// Those that leave make room in the map, to which others could move.
			leaves, reports, alsoLeaves, returns := join("a"), join("b"), join("c"), join("d")
			leaves.Detach()
			alsoLeaves.Detach()
			meanwhile := sync.OnceFunc(func() {
				reports.Probed(reached)
				returns.Detach()
				returns = join("d")
			})
			counts := map[string]int{}
			for _, r := range listReach(locked.All(interrupted{&w.fleet.mu, meanwhile}, w.fleet.reach[address("a")])) {
				counts[r.Tenant] += r.Agents
			}
			if counts["b"] != 1 || counts["d"] > 1 {
				t.Fatalf("the counts are %v", counts)
			}
			reports.Detach()
			returns.Detach()
		}
	})
}

// An interrupted mutex has another party act whenever it is let go.
type interrupted struct {
	*sync.Mutex
	act func()
}

func (m interrupted) Unlock() {
	m.Mutex.Unlock()
	m.act()
}
