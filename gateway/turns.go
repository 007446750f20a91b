package gateway

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// While the gateway is short of CPU and another tenant is using it, a tenant's new streams
// and arriving messages are spaced out, so that the other's work never queues behind a
// crowd of them.
const (
	// These are about the CPU time that each takes, a message with its part of a commit.
	streamCost  = 200 * time.Microsecond
	messageCost = 100 * time.Microsecond
	// In a full shortage, a tenant has one part in scarceShare of the cores, and its
	// batches have up to scarceBatch messages.
	scarceShare = 20
	scarceBatch = 64
	// turnCredit is how far a tenant may run ahead of that pace.
	turnCredit = 10 * time.Millisecond
	// maxTurnWait keeps a large fleet going, and its waits well within any timeout.
	maxTurnWait = 3 * time.Second
	// A tenant counts as using the gateway for this long after its last frame, so that
	// one with only an occasional request finds the way clear too.
	activeFor = time.Minute
)

// streamTurn returns how long a new stream of the tenant must wait to be served.
func (ss *shares) streamTurn(tenant string) time.Duration {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.paced(tenant)
	if s == nil {
		return 0
	}
	return s.book(streamCost, ss.cpu.level())
}

// batchTurn returns how many of the messages that a tenant's agent offers may come, and
// how long they must wait.
func (ss *shares) batchTurn(tenant string, offered int) (n int, wait time.Duration) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.paced(tenant)
	if s == nil {
		return offered, 0
	}
	level := ss.cpu.level()
	n = int(min(float64(offered), scarceBatch/level)) // the quotient may be too large for an int
	return n, s.book(time.Duration(n)*messageCost, level)
}

// paced returns a tenant's share, or nil if nobody else is at work.
func (ss *shares) paced(tenant string) *share {
	if s := ss.contending(tenant); s != nil && ss.recent.besides(tenant) {
		return s
	}
	return nil
}

// book gives work of that cost the next turn, and returns how long it is until then.
func (s *share) book(cost time.Duration, shortage float64) time.Duration {
	if shortage == 0 {
		return 0
	}
	now := time.Now()
	ahead := min(max(s.booked.Sub(now), 0), turnCredit+maxTurnWait)
	turn := time.Duration(float64(cost) * shortage * scarceShare / float64(runtime.GOMAXPROCS(0)))
	s.booked = now.Add(ahead + turn)
	return max(ahead-turnCredit, 0)
}

// activity remembers the last two tenants whose streams were in use, which is enough to
// tell any tenant whether it is the only one.
type activity struct {
	mu             sync.Mutex
	latest, before use
}

type use struct {
	tenant string
	at     time.Time
}

// of returns a function that notes a tenant's activity. Most calls take no lock.
func (a *activity) of(tenant string) func() {
	var noted atomic.Int64
	return func() {
		now := time.Now()
		if noted.Load() == now.Unix() {
			return
		}
		noted.Store(now.Unix())
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.latest.tenant != tenant {
			a.before = a.latest
		}
		a.latest = use{tenant, now}
	}
}

// besides reports whether somebody other than the tenant has been active lately.
func (a *activity) besides(tenant string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	other := a.latest
	if other.tenant == tenant {
		other = a.before
	}
	return time.Since(other.at) < activeFor
}
