package agent

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/test/inspector"
)

func stormTransports() []holdfast.Transport {
	return []holdfast.Transport{holdfast.TransportTLS, holdfast.TransportWebSocket, holdfast.TransportPoll}
}

// inspection returns a policy under which best is the best transport that gets through.
func (s *storm) inspection(best holdfast.Transport) (policy inspector.Policy) {
	if best == holdfast.TransportTLS {
		return policy
	}
	policy.TLS = pick(s.r, []inspector.Refusal{inspector.Answer, inspector.Alert, inspector.EOF, inspector.Silence})
	policy.Repeat, policy.Lifetime = s.r.IntN(4) == 0, pick(s.r, []time.Duration{0, time.Minute})
	if best == holdfast.TransportPoll {
		policy.WebSocket = pick(s.r, []inspector.Refusal{inspector.Answer, inspector.EOF, inspector.Silence})
	}
	return policy
}

// changeInspection restarts an agent's proxy with other habits. For a while it may
// spread requests over the edges, and so over the gateways.
func (s *storm) changeInspection() {
	agent, policy := pick(s.r, s.agents), s.inspection(pick(s.r, stormTransports()))
	spreads := s.r.IntN(4) == 0
	// Status would read the database. An agent that closes waits for that on a mutex, which stops the fake clock.
	view, _ := agent.now().agent.look()
	s.ledger.tell("%s, last on %q, gets the proxy %+v (spreading: %v)", agent.name, view.way.Transport, policy, spreads)
	if !spreads {
		agent.proxy.Restart(policy)
		return
	}
	var turn atomic.Int64
	spreading, edges := policy, slices.Clone(s.edges)
	spreading.Spread = func() string { return edges[turn.Add(1)%int64(len(edges))].Addr().String() }
	agent.proxy.Restart(spreading)
	s.after(s.span(), func() { agent.proxy.Restart(policy) })
}
