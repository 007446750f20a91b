package mailbox

import (
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	// memory is how long a fate or a key is remembered.
	memory = 7 * 24 * time.Hour
	// The sweeper runs when a TTL ends, but within these bounds.
	minSweepGap = 250 * time.Millisecond
	maxSweepGap = time.Minute
	// sweepBatch keeps a sweep's transactions short, and small enough for a full disk.
	sweepBatch = 256
)

// watchExpiry follows the commit that stored l.
func (b *Mailbox) watchExpiry(l store.Letter) {
	if !l.Expires.IsZero() {
		wake.Up(b.expiring)
	}
}

// sweep expires messages and forgets old records, until Close. Its cost does
// not depend on the number of peers.
func (b *Mailbox) sweep() {
	var asked time.Time
	for miscounted := true; b.ctx.Err() == nil; {
		if time.Since(asked) >= maxSweepGap {
			asked = time.Now()
			b.announceWithheld()
			miscounted = b.shared() && b.mendCounts(miscounted)
		}
		b.pacer.tidy(time.Now())
		gap := maxSweepGap
		if expiry, err := b.sweepOnce(); err != nil {
			b.trouble("cleaning up", err)
		} else if !expiry.IsZero() {
			gap = min(gap, time.Until(expiry))
		}
		_ = sleep(b.ctx, minSweepGap) // the loop sees the end of ctx
		select {
		case <-time.After(gap - minSweepGap):
		case <-b.expiring:
		case <-b.ctx.Done():
		}
	}
}

// mendCounts counts the dead letters again if a gateway of an earlier release may have
// changed them, and reports whether that can still be so.
func (b *Mailbox) mendCounts(miscounted bool) bool {
	var older bool
	err := b.store.Update(b.ctx, func(tx *store.MailTx) {
		if older = tx.CheckUpgraded() != nil; older || miscounted {
			tx.RecountDead()
		}
	})
	return older || err != nil // the sweep that follows logs a failing database
}

// sweepOnce returns when the next TTL ends, or the zero time.
func (b *Mailbox) sweepOnce() (expiry time.Time, err error) {
	for more := true; more; {
		var unsent, forgotten int
		var unhandled []store.Letter
		err := b.store.Update(b.ctx, func(tx *store.MailTx) {
			unsent = tx.ExpireOutgoing(sweepBatch)
			unhandled = tx.ExpiredIncoming(sweepBatch)
			for _, l := range unhandled {
				tx.Finish(l, holdfast.Expired)
			}
			forgotten = tx.Forget(time.Now().Add(-memory), sweepBatch)
			expiry = tx.NextExpiry()
			tx.Probe()
		})
		if err != nil {
			return time.Time{}, err
		}
		b.counts.ended(holdfast.Expired, unsent+len(unhandled))
		for _, l := range unhandled {
			b.dispatchReports(l.Agent)
		}
		more = max(unsent, len(unhandled), forgotten) >= sweepBatch
	}
	return expiry, b.store.Tidy(b.ctx)
}
