package agent

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast"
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
		time.Sleep(10*time.Second + 50*time.Millisecond) // between the gateway's own commits
		p.db.AtCommit(true, func() { s.after(time.Second, p.db.Cut()) })
		_, err := p.gateway.Send(s.t.Context(), holdfast.Message{Agent: agent.name, Topic: "unhandled"})
		wantReason(s.t, err, holdfast.Busy)
		time.Sleep(5 * time.Second)
		if got := agent.now().agent.Status().Inbox; got != 1 {
			s.t.Errorf("the agent has %d messages, want 1", got)
		}
	})
}
