package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

// inCluster runs a test on one agent and two gateways, of which owner has its link.
func inCluster(t *testing.T, test func(s *storm, agent, owner, other *station)) {
	synctest.Test(t, func(t *testing.T) {
		s := &storm{t: t, r: rand.New(rand.NewPCG(0, 0))}
		s.setUp(1, 1, 2)
		agent := s.agents[0]
		on, err := s.stream(agent.now(), agent, newScript(s.r, 1, 1))
		must(t, err)
		owner := s.ledger.owner(on)
		test(s, agent, owner, s.gateways[1-owner.index])
	})
}

func TestAStreamEndsAtItsAgentWhenTheGatewayThatDialledItVanishes(t *testing.T) {
	inCluster(t, func(s *storm, agent, _, other *station) {
		conn, err := other.now().gateway.Dial(s.t.Context(), agent.name, "echo")
		must(s.t, err)
		defer conn.Close()
		wantStreams := func(after time.Duration, want int) {
			time.Sleep(after)
			if got := agent.now().agent.Status().Streams; got != want {
				s.t.Errorf("after %v the agent has %d streams, want %d", after, got, want)
			}
		}
		wantStreams(time.Minute, 1)
		s.net.Cut(other.ip, netip.Addr{})
		other.now().kill(true)
		wantStreams(16*time.Second, 0)
	})
}

func TestAMessageIsDeliveredThoughTheAnswerToItsCommitWasLost(t *testing.T) {
	inCluster(t, func(s *storm, agent, owner, _ *station) {
		p := owner.now()
		time.Sleep(10 * time.Second)
		p.db.AfterCommitOf("outbox", func() { s.after(time.Second, p.db.Cut()) })
		_, err := p.gateway.Send(s.t.Context(), holdfast.Message{Agent: agent.name, Topic: "unhandled"})
		wantReason(s.t, err, holdfast.Busy)
		time.Sleep(5 * time.Second)
		if got := agent.now().agent.Status().Inbox; got != 1 {
			s.t.Errorf("the agent has %d messages, want 1", got)
		}
	})
}

func TestAGatewayThatLosesTheDatabaseAsItJoinsComesBack(t *testing.T) {
	inCluster(t, func(s *storm, _, _, other *station) {
		members := func() int {
			all, err := s.operator.Store().Members(s.t.Context())
			must(s.t, err)
			return len(all)
		}
		await := func(want int) {
			for deadline := time.Now().Add(15 * time.Second); members() != want; time.Sleep(10 * time.Millisecond) {
				if time.Now().After(deadline) {
					s.t.Fatalf("there were never %d members", want)
				}
			}
		}
		other.now().stop(false)
		time.Sleep(500 * time.Millisecond) // so that the two beat in turn
		s.start(other)
		mend := other.now().db.Cut()
		await(1)
		mend()
		await(2)
		for range 100 {
			if members() != 2 {
				s.t.Fatal("it was expelled again")
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
}

// successorOf reloads st as far as the exec, and returns the process that has yet to start.
func (s *storm) successorOf(st *station) *process {
	p := st.now()
	must(s.t, p.handover.Reload())
	p.close()
	return p.exec()
}

func TestAnAgentRevokedDuringAReloadIsNotRelayedToItsRestoredLink(t *testing.T) {
	inCluster(t, func(s *storm, agent, owner, other *station) {
		t := s.t
		s.lag = 20 * time.Millisecond // the successor's
		s.edges[0].SetPath(simnet.Options{})
		s.edges[0].SetOrigins(other.origin())
		time.Sleep(10 * time.Second)
		p := s.successorOf(owner)
		var dialling sync.WaitGroup
		defer dialling.Wait()
		dialling.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			conn, err := agent.now().agent.Dial(ctx, "echo")
			if wantReason(t, err, holdfast.Revoked); err == nil {
				conn.Close()
			}
		})
		time.Sleep(time.Second) // the other gateway has let it in by then, and waits for the owner
		_, err := s.operator.Revoke(t.Context(), agent.name)
		must(t, err)
		if p.open() {
			p.settle()
		}
	})
}

func TestAReloadOutlastsASlowDatabase(t *testing.T) {
	inCluster(t, func(s *storm, _, owner, _ *station) {
		s.lag = 6 * time.Second // the successor's
		if p := s.successorOf(owner); p.open() {
			p.settle()
			p.stop(false)
			time.Sleep(stuck) // for a transaction whose changes were withdrawn, which Close does not wait for
		}
	})
}

// startAndStall starts an agent, and black-holes its edge with the ATTACH on its way.
func (s *storm) startAndStall(agent *station, edge *simnet.Edge) {
	s.start(agent)
	for view, next := agent.now().agent.look(); !view.carried; view, next = agent.now().agent.look() {
		<-next
	}
	edge.BlackHole()
}

func (s *storm) awaitConnected(agent *station) {
	s.await(func() string {
		if status := agent.now().agent.Status(); !status.Connected {
			return fmt.Sprintf("%s has not connected: %+v", agent.name, status)
		}
		return ""
	})
}

func TestAnAgentThatIsReloadedAsItRestartsIsNoCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &storm{t: t, r: rand.New(rand.NewPCG(0, 0))}
		s.setUp(1, 2, 1)
		agent, slow, good, g := s.agents[0], s.edges[0], s.edges[1], s.gateways[0].now().gateway
		conn, err := g.Dial(t.Context(), agent.name, "echo")
		must(t, err)
		defer conn.Close()
		agent.now().kill(true)
		slow.SetPath(simnet.Options{Delay: 50 * time.Millisecond})
		good.Kill()
		s.startAndStall(agent, slow)
		if p := s.successorOf(agent); p.open() {
			p.settle()
		}
		good.Revive()
		s.awaitConnected(agent)
		if seen, err := g.Agent(t.Context(), agent.name); err != nil || seen.Copied {
			t.Errorf("the gateway sees %+v, %v", seen, err)
		}
	})
}

func TestAnAbandonedLinkThatAttachesLateLeavesTheNextOneAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &storm{t: t, r: rand.New(rand.NewPCG(0, 0))}
		s.setUp(1, 2, 2)
		agent, slow, good := s.agents[0], s.edges[0], s.edges[1]
		agent.now().stop(false)
		time.Sleep(10 * time.Second)
		for i, e := range s.edges {
			e.SetPath(simnet.Options{Delay: 50 * time.Millisecond})
			e.SetOrigins(s.gateways[i].origin())
		}
		good.Kill()
		s.startAndStall(agent, slow)
		good.Revive()
		s.awaitConnected(agent)
		live := agent.now().link()
		time.Sleep(200 * time.Millisecond)
		slow.Revive()
		time.Sleep(5 * time.Second)
		if err := context.Cause(live.Context()); err != nil {
			t.Errorf("the live link has ended: %v", err)
		}
	})
}

func TestATokenOutlastsAGatewayThatHasYetToLoadItsCA(t *testing.T) {
	inCluster(t, func(s *storm, _, _, _ *station) {
		t, ctx := s.t, s.t.Context()
		rotate := func(at *installation.Installation) string {
			_, err := at.RotateCA(ctx)
			must(t, err)
			token, err := at.NewToken(ctx, holdfast.Invitation{Agent: "late"})
			must(t, err)
			return token.String()
		}
		start := func(token string) *Agent {
			a, err := open(Config{Dir: t.TempDir(), Token: token, Resolver: s.net, Dial: s.net.DialContext}, surroundings{watch: new(host).watch})
			must(t, err)
			t.Cleanup(func() { a.Close() })
			return a
		}
		retired := rotate(s.operator)
		second := s.operator.Pin()
		rotate(s.operator)
		_, err := request(ctx, s.operator, admin.RetireCA{Pin: second, Force: true})
		must(t, err)
		time.Sleep(time.Minute)

		for _, g := range s.gateways {
			s.after(30*time.Second, g.adrift.begin(), g.now().db.Cut())
		}
		late := start(rotate(s.operator))
		other, err := installation.Init(ctx, t.TempDir(), installation.Settings{Name: publicHost + ":443"})
		must(t, err)
		defer other.Close()
		for _, wrong := range []string{rotate(other), retired} {
			soon, cancel := context.WithTimeout(ctx, 5*time.Second)
			wantReason(t, start(wrong).Wait(soon), holdfast.BadToken)
			cancel()
		}
		time.Sleep(15 * time.Second)
		if status := late.Status(); !strings.Contains(status.Detail, "yet to load") {
			t.Errorf("while the gateways lag, the agent says %+v", status)
		}
		s.faults.Wait()
		conn, err := late.Dial(ctx, "echo")
		must(t, err)
		bridge.Of(conn).Abort(errors.New("the test is over"))
	})
}
