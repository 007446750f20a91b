package gateway

import (
	"runtime"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/link"
)

// A tenant's links may each move twice at once, and then once in moveEvery. One that has
// few is counted as if it had minMovers. Past that, each handshake is held up for
// up to moveDelay, which slows a loop and still keeps the streams.
const (
	moveEvery = 10 * time.Second
	minMovers = 100
	moveDelay = time.Second
)

// shares keeps the links of one tenant together from taking what no single link may.
// Each agent without a tenant has only its link's own limits.
type shares struct {
	memory *link.Budget
	cpu    shortage
	recent activity

	mu      sync.Mutex
	tenants map[string]*share // those that have links; "" stands for the agents with none
}

type share struct {
	links  int
	memory *link.Budget
	active func() // notes that the tenant's streams are in use
	opens  pace.Allowance
	moves  pace.Allowance
	booked time.Time // when the turns that it has been given are over
}

func newShares() *shares {
	return &shares{memory: link.NewBudget(linkMemory), tenants: map[string]*share{}}
}

// join counts a link of the tenant until leave is called.
func (ss *shares) join(tenant string) (_ *share, leave func()) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.tenants[tenant]
	if s == nil {
		s = &share{memory: ss.memory, active: ss.recent.of(tenant)}
		if tenant != "" {
			// For each core, a tenant may open streams as fast as one agent may.
			every := openGap / time.Duration(runtime.GOMAXPROCS(0))
			s.memory, s.opens = ss.memory.Share(), pace.Allowance{Burst: int(tenantOpenBurst / every), Every: every}
		}
		ss.tenants[tenant] = s
	}
	s.links++
	return s, func() {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		if s.links--; s.links == 0 {
			delete(ss.tenants, tenant)
		}
	}
}

// opened counts a stream, and returns how long its link must wait before the next.
func (ss *shares) opened(tenant string) time.Duration {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.contending(tenant)
	if s == nil {
		return 0
	}
	now := time.Now()
	s.opens.Spend(now)
	return s.opens.Next().Sub(now)
}

// moved counts a carrier that has resumed one of the tenant's links.
func (ss *shares) moved(tenant string) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := ss.contending(tenant); s != nil {
		movers := max(s.links, minMovers)
		s.moves.Burst, s.moves.Every = 2*movers, moveEvery/time.Duration(movers)
		s.moves.Spend(time.Now())
	}
}

// moveWait returns how long one of the tenant's agents must wait to resume its link.
// A move takes no turn, so a fleet that only moves is not slowed by a shortage, but it
// does wait for the turns that the tenant has taken.
func (ss *shares) moveWait(tenant string) time.Duration {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := ss.contending(tenant); s != nil {
		return min(max(time.Until(s.moves.Next()), time.Until(s.booked.Add(-turnCredit)), 0), moveDelay)
	}
	return 0
}

// contending returns a tenant's share, or nil if it has the gateway to itself and so
// delays nobody.
func (ss *shares) contending(tenant string) *share {
	if tenant == "" || len(ss.tenants) == 1 {
		return nil
	}
	return ss.tenants[tenant]
}
