package mailbox

import (
	"sync/atomic"

	"github.com/holdfast/holdfast"
)

// Counts are totals since the mailbox started.
type Counts struct {
	// Sent were queued here, and Delivered were acknowledged by the peer.
	Sent, Delivered uint64
	// Received were stored here, and Duplicates had been before.
	Received, Duplicates uint64
	// These are the ends that messages met here.
	Handled, Failed, Expired, Interrupted uint64
	// Busy and Quota are exchanges that were refused here.
	Busy, Quota uint64
}

type counts struct {
	sent, delivered, received, duplicates atomic.Uint64
	handled, failed, expired, interrupted atomic.Uint64
	busy, quota                           atomic.Uint64
}

func (c *counts) ended(fate holdfast.Fate, n int) {
	switch fate {
	case holdfast.Handled:
		c.handled.Add(uint64(n))
	case holdfast.Failed:
		c.failed.Add(uint64(n))
	case holdfast.Expired:
		c.expired.Add(uint64(n))
	case holdfast.Interrupted:
		c.interrupted.Add(uint64(n))
	}
}

// Counts returns the totals so far.
func (b *Mailbox) Counts() Counts {
	c := &b.counts
	return Counts{
		Sent: c.sent.Load(), Delivered: c.delivered.Load(),
		Received: c.received.Load(), Duplicates: c.duplicates.Load(),
		Handled: c.handled.Load(), Failed: c.failed.Load(), Expired: c.expired.Load(), Interrupted: c.interrupted.Load(),
		Busy: c.busy.Load(), Quota: c.quota.Load(),
	}
}
