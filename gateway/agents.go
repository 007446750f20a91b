package gateway

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
)

// AgentStatus is a snapshot of an enrolled agent. "holdfast agents list --json"
// prints these.
type AgentStatus struct {
	Name     string    `json:"name"`
	Tenant   string    `json:"tenant"`
	Enrolled time.Time `json:"enrolled"`
	Revoked  time.Time `json:"revoked,omitzero"`
	// Renewed is when its key was last replaced.
	Renewed time.Time `json:"renewed,omitzero"`
	// Copied says that two hosts were seen with its identity in the last hour.
	Copied bool `json:"copied"`

	// Online says that the agent has a carrier. Since is when its latest
	// attached. If it has no link either, Since is when that ended, and Reason
	// says why.
	Online bool            `json:"online"`
	Since  time.Time       `json:"since,omitzero"`
	Reason holdfast.Reason `json:"reason,omitempty"`

	// Gateway is the peer address of the one that has its link, or had it last. It
	// is empty unless there are several.
	Gateway string `json:"gateway,omitempty"`

	// These describe its latest carrier since the gateway started, as in
	// [holdfast.Peer]. Edge and Version are the agent's own word.
	Edge      netip.AddrPort `json:"edge"`
	Version   string         `json:"version"`
	Claimed   netip.AddrPort `json:"claimed"`
	Measured  netip.AddrPort `json:"measured"`
	SNI       string         `json:"sni"`
	ALPN      string         `json:"alpn"`
	JA3       string         `json:"ja3"`
	JA4       string         `json:"ja4"`
	Handshake time.Duration  `json:"handshake_ns"`

	RTT     time.Duration `json:"rtt_ns"`
	Streams int           `json:"streams"`
	// Moves lists its last few carriers, oldest first.
	Moves []Move `json:"moves,omitempty"`
}

// A Move is an agent's arrival through an edge.
type Move struct {
	Time time.Time      `json:"time"`
	Edge netip.AddrPort `json:"edge"`
	// Reason is the agent's for leaving the carrier before. It is empty for the
	// first of a process.
	Reason holdfast.Reason `json:"reason"`
}

// Agents returns all enrolled agents, by name.
func (g *Gateway) Agents(ctx context.Context) ([]AgentStatus, error) {
	enrolled, err := g.inst.Agents(ctx)
	if err != nil {
		return nil, err
	}
	list := make([]AgentStatus, len(enrolled))
	for i, agent := range enrolled {
		list[i] = g.roster.status(agent)
	}
	return g.withOthers(ctx, "", list), nil
}

// Agent returns one agent, or an error with the Reason UnknownAgent.
func (g *Gateway) Agent(ctx context.Context, name string) (AgentStatus, error) {
	agent, err := g.lookUp(ctx, name)
	if err != nil {
		return AgentStatus{}, cmp.Or(ctx.Err(), g.refusalOf(err))
	}
	return g.withOthers(ctx, name, []AgentStatus{g.roster.status(agent)})[0], nil
}

func (r *roster) status(agent store.Agent) AgentStatus {
	s := AgentStatus{Name: agent.Name, Tenant: agent.Tenant, Enrolled: agent.Enrolled, Revoked: agent.Revoked}
	s.Renewed, s.Copied = agent.Renewed, agent.Flagged(time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.agents[agent.Name]
	if p == nil {
		return s
	}
	peer := p.latest.peer
	s.Edge, s.Version, s.Moves = p.latest.Edge, p.latest.software, slices.Clone(p.moves)
	s.Claimed, s.Measured, s.Handshake = peer.Claimed, peer.Measured, peer.Handshake
	s.SNI, s.ALPN, s.JA3, s.JA4 = peer.SNI, peer.ALPN, peer.JA3, peer.JA4
	if p.held == nil {
		s.Since, s.Reason = p.left, p.reason
		return s
	}
	state := p.held.link.State()
	s.Online, s.Since, s.RTT, s.Streams = state.Attached, p.latest.Time, state.RTT, state.Streams
	return s
}
