package store

import (
	"sync"
	"time"
)

// Whoever comes while a transaction is open has to wait for its end. So when several
// tenants are writing, each may use a transaction for one slice of time: about as
// long as a commit takes anyway. A flood then keeps half its speed or more, and
// adds little to the wait of the others.
const (
	minSlice = time.Millisecond
	maxSlice = 20 * time.Millisecond
	// A server does the work later, so there a slice is a number of changes, each of
	// which adds about so many rows, or takes about so many round trips.
	sliceChanges = 8
	sliceRows    = 64
	sliceTrips   = 4
	// contendedFor is how long slices apply after a second tenant has written.
	contendedFor = 3 * time.Second

	// noTenant makes the changes that are no one peer's. It cannot be a tenant's name.
	noTenant = "*"
)

// contention is what a database has seen of its writers.
type contention struct {
	mu         sync.Mutex
	lastTenant string
	lastAt     time.Time
	until      time.Time     // the end of contention
	overhead   time.Duration // of a transaction beyond its changes, smoothed
}

func (c *contention) noteChange(tenant string) {
	if tenant == noTenant {
		return
	}
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if tenant != c.lastTenant {
		c.until = c.lastAt.Add(contendedFor)
	}
	c.lastTenant, c.lastAt = tenant, now
}

func (c *contention) noteOverhead(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overhead += (min(d, maxSlice) - c.overhead) / 8
}

// slice returns how long a tenant may use a transaction, or 0 for no limit.
func (c *contention) slice() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.until) {
		return 0
	}
	return max(c.overhead, minSlice)
}

// hasTime reports whether a tenant may begin another change in tx.
func (tx *MailTx) hasTime(tenant string) bool { return tx.slice == 0 || tx.used[tenant] < tx.slice }

// run applies a change, and counts the time against its tenant.
func (tx *MailTx) run(c Change) {
	began := time.Now()
	if tx.sliceEnds = (time.Time{}); tx.slice > 0 {
		tx.sliceEnds = began.Add(tx.slice - tx.used[c.Tenant])
	}
	c.Apply(tx)
	tx.submitRows()
	tx.used[c.Tenant] += time.Since(began)
}

// ShouldYield reports whether a change that can be divided should leave its rest to
// another, because other tenants need the database too.
func (tx *MailTx) ShouldYield() bool {
	if tx.turn != nil {
		return tx.slice > 0 && (tx.turn.rows >= sliceRows || tx.turn.trips > sliceTrips)
	}
	return !tx.sliceEnds.IsZero() && time.Now().After(tx.sliceEnds)
}

// Portion returns how many of n letters a change may work on at one go, before it asks
// whether it should yield.
func (tx *MailTx) Portion(n int) int {
	if tx.slice > 0 {
		return min(n, sliceRows)
	}
	return n
}
