package gateway

import (
	"context"
	"fmt"

	"github.com/holdfast/holdfast"
)

// Revoke shuts an agent out, as "holdfast agents revoke" does: its link and
// streams end, its key is refused for good, and its name's unused tokens are
// cancelled. A new token can enrol the name again.
func (g *Gateway) Revoke(ctx context.Context, agent string) error {
	if _, err := g.inst.Revoke(ctx, agent); err != nil {
		return err
	}
	return g.catchUp(ctx)
}

// revoke ends the link of one enrolment, and keeps out its carriers that were
// authenticated just before.
func (r *roster) revoke(name, enrolment string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revoked[enrolment] = true
	if p := r.agents[name]; p != nil && p.held != nil && p.held.agent.Enrolment == enrolment {
		p.held.link.Close(errRevoked(name))
	}
}

func errRevoked(name string) error {
	return &holdfast.Error{Reason: holdfast.Revoked, Detail: fmt.Sprintf("agent %q was revoked", name)}
}
