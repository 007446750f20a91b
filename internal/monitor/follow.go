package monitor

import (
	"context"
	"net"
	"sync"

	"github.com/holdfast/holdfast/internal/store"
)

// A Follower acts on a monitor's snapshots until ctx ends. It keeps whatever it
// must remember in the database, and so can be started again, on any gateway.
type Follower func(ctx context.Context, m *Monitor, db *store.Gateway)

// Followed is a listener that brings followers to the gateway that first serves
// it, which runs them while it has the lease. They come this way so that the
// public API has no word for them, and package gateway links no DNS provider or
// mail client.
type Followed struct {
	net.Listener
	Followers []Follower
}

// Lead runs followers side by side, until ctx ends.
func (m *Monitor) Lead(ctx context.Context, db *store.Gateway, followers []Follower) {
	var running sync.WaitGroup
	for _, follow := range followers {
		running.Go(func() { follow(ctx, m, db) })
	}
	running.Wait()
}
