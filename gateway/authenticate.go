package gateway

import (
	"context"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

// authenticate asks the database whose key a visitor has. A fault there is no
// refusal yet: it is left in v.doubt, for recall.
func (g *Gateway) authenticate(ctx context.Context, v *visitor) error {
	ctx, cancel := g.whileDatabase(ctx)
	defer cancel()
	agent, err := g.inst.Authenticate(ctx, v.tls.PeerCertificates)
	v.authenticated, v.doubt = time.Now(), nil
	if err = g.refusalOf(g.unlessAway(err)); holdfast.ReasonOf(err) == holdfast.Busy {
		v.doubt = err
		return nil
	}
	if err == nil {
		v.know(agent)
	}
	return err
}

func (v *visitor) know(agent store.Agent) {
	v.agent, v.peer.Agent, v.peer.Tenant = agent, agent.Name, agent.Tenant
}

// recall settles a doubt without the database, for an agent that comes back to a
// live link. It must know the link's secret ID, and have the key with which that
// began or a later one.
func (g *Gateway) recall(v *visitor, hello *wire.Hello) error {
	if v.doubt == nil {
		return nil
	}
	id, err := g.inst.Identify(v.tls.PeerCertificates)
	held := g.roster.linkOf(store.Agent{Name: id.Agent, Enrolment: id.Enrolment}, hello.Link)
	if err != nil || held == nil || id.Generation < held.agent.Generation {
		return v.doubt
	}
	v.know(held.agent)
	return nil
}

// linkOf returns the agent's live link if it has that ID, or nil.
func (r *roster) linkOf(agent store.Agent, id []byte) *heldLink {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.agents[agent.Name]; p != nil && p.held.holds(agent, id) {
		return p.held
	}
	return nil
}
