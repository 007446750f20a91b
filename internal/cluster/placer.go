package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/base/wake"
)

const (
	// A rest between these two lets a crowd of new links share a transaction.
	placeRest, maxPlaceRest = 20 * time.Millisecond, 250 * time.Millisecond
	placeBatch              = 5000
)

// A placer records in the background which links began here, so that no link
// waits for the database. It holds at most one entry for each.
type placer struct {
	wake chan struct{}

	mu      sync.Mutex
	links   map[string]time.Time // when each agent's live link began
	pending map[string]struct{}  // those that the database has yet to confirm
}

func (p *placer) init() {
	p.wake, p.links, p.pending = make(chan struct{}, 1), map[string]time.Time{}, map[string]struct{}{}
}

// Place says that an agent has a link here, which takes the place of any that
// began earlier, here or elsewhere. It lasts as long as link, and does not block.
func (n *Node) Place(link context.Context, agent string, began time.Time) {
	p := &n.placer
	p.mu.Lock()
	p.links[agent] = began
	p.mu.Unlock()
	p.recheck(agent)
	context.AfterFunc(link, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.links[agent].Equal(began) {
			delete(p.links, agent)
			delete(p.pending, agent)
		}
	})
}

// Locate returns the member at which an agent's latest link began, if the database can say.
func (n *Node) Locate(ctx context.Context, agent string) (id string) {
	ctx, cancel := n.whileDatabase(ctx)
	defer cancel()
	id, _ = n.cfg.Store.Placement(ctx, agent)
	return id
}

// recheck has the database decide again whether an agent's link here is its latest.
func (p *placer) recheck(agent string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, linked := p.links[agent]; linked {
		p.pending[agent] = struct{}{}
		wake.Up(p.wake)
	}
}

func (p *placer) recheckAll() {
	for agent := range locked.All(&p.mu, p.links) {
		p.pending[agent] = struct{}{}
	}
	wake.Up(p.wake)
}

func (p *placer) take() map[string]time.Time {
	batch := map[string]time.Time{}
	for agent := range locked.All(&p.mu, p.pending) {
		if len(batch) == placeBatch {
			wake.Up(p.wake)
			break
		}
		batch[agent] = p.links[agent]
		delete(p.pending, agent)
	}
	return batch
}

func (n *Node) place() {
	for rest := placeRest; n.pause(rest); {
		select {
		case <-n.ctx.Done():
			return
		case <-n.placer.wake:
		}
		batch := n.placer.take()
		rest = pace.Gather(len(batch), placeRest, maxPlaceRest)
		if len(batch) == 0 {
			continue
		}
		ctx, cancel := n.whileDatabase(n.ctx)
		lost, err := n.cfg.Store.Place(ctx, batch)
		if err != nil && ctx.Err() == nil {
			n.log.Warn("other gateways do not know yet which agents are here", "error", err)
		}
		cancel()
		if err != nil {
			for agent := range batch {
				n.placer.recheck(agent)
			}
			rest = pollInterval
			continue
		}
		for _, agent := range lost {
			n.events.Superseded(agent, batch[agent])
		}
	}
}
