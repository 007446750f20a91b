package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

// copyWait is the least that a copy waits. Its own backoff soon makes it more.
const copyWait = 5 * time.Second

// checkCopy refuses a process that has had a link and finds another process in
// its place. A restart leaves no such survivor, so two hosts have the same key.
// A process that is new always gets in, and the one that it displaces then waits
// here for as long as the place is in use.
func (g *Gateway) checkCopy(ctx context.Context, agent store.Agent, hello *wire.Hello) error {
	if !hello.Returning || !g.roster.heldByAnother(agent, hello) {
		return nil
	}
	if err := g.inst.FlagCopy(ctx, agent, "another host holds its link"); err != nil {
		g.log.Warn("cannot flag a copied identity", "agent", agent.Name, "error", err)
	}
	return &holdfast.Error{
		Reason: holdfast.Copied, RetryAfter: copyWait,
		Detail: fmt.Sprintf("another host is connected as %q with a copy of this key; enrol each host with a token of its own", agent.Name),
	}
}

func (r *roster) heldByAnother(agent store.Agent, hello *wire.Hello) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.agents[agent.Name]
	if p == nil || p.held == nil || p.held.agent.Enrolment != agent.Enrolment || p.held.run == hello.Run || p.held.holds(agent, hello.Link) {
		return false
	}
	state := p.held.link.State()
	return state.Attached || state.Streams > 0
}
