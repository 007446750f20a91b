package monitor

import (
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/store"
)

// A Follower acts on a monitor's snapshots until ctx ends. It keeps whatever it
// must remember in the database, and so can be started again, on any gateway.
type Follower func(ctx context.Context, m *Monitor, db *store.Gateway)

type leaderKey struct{}

type leader struct {
	monitor *Monitor
	db      *store.Gateway
}

// Leading returns the context for a gateway's Config.Lead. It brings followers
// what they need, so that the public API names neither of these types, and the
// gateway links no DNS provider or mail client.
func Leading(ctx context.Context, m *Monitor, db *store.Gateway) context.Context {
	return context.WithValue(ctx, leaderKey{}, leader{m, db})
}

// Lead returns a gateway's Config.Lead that runs followers, or nil for none.
func Lead(followers []Follower) func(context.Context) {
	if len(followers) == 0 {
		return nil
	}
	return func(ctx context.Context) {
		l := ctx.Value(leaderKey{}).(leader)
		var running sync.WaitGroup
		for _, follow := range followers {
			running.Go(func() { follow(ctx, l.monitor, l.db) })
		}
		running.Wait()
	}
}
