package monitor

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

// A Carrier is the monitor's record of one live carrier.
type Carrier struct {
	fleet   *fleet
	peer    holdfast.Peer
	dialled netip.AddrPort
	tell    func(*wire.Advice)

	// advising keeps its advice in order. It is taken outside fleet.mu.
	advising sync.Mutex
	advised  bool // its last advice was not empty

	// The rest is guarded by fleet.mu.
	// inherits says that its agent has tried edges before, and has yet to say how that went.
	inherits bool
	claims   map[netip.AddrPort]claim // by each edge's first address
	review   *time.Timer              // ends the next doubt
}

// A way is how a carrier came: by the agent's word, and by the socket's.
type way struct {
	dialled netip.AddrPort
	source  netip.Addr
}

// fleet keeps running counts, so that a snapshot costs the same with any number
// of agents. Every arriving carrier needs its mutex, and the monitor's.
type fleet struct {
	mu        sync.Mutex
	carriers  map[*Carrier]struct{}
	ways      map[way]map[*Carrier]struct{}
	reach     map[netip.AddrPort]map[string]Reach // by address and tenant
	recovered map[netip.AddrPort]time.Time        // when an edge last stopped being dead
	snapshot  *Snapshot                           // that advice comes from
	warnings  []warning
	repeatAt  time.Time
}

func newFleet() *fleet {
	return &fleet{
		carriers: map[*Carrier]struct{}{}, ways: map[way]map[*Carrier]struct{}{},
		reach: map[netip.AddrPort]map[string]Reach{}, recovered: map[netip.AddrPort]time.Time{},
	}
}

// Attach records a carrier that has attached, until [Carrier.Detach]. Why is the agent's
// reason for dialling, which is empty on the first attempt of a process. Tell is called
// with advice for it, now and whenever that changes, and must not block.
func (m *Monitor) Attach(peer holdfast.Peer, dialled netip.AddrPort, why holdfast.Reason, tell func(*wire.Advice)) *Carrier {
	f := m.fleet
	// Even empty advice is sent, to cancel what an earlier carrier brought.
	c := &Carrier{fleet: f, peer: peer, dialled: dialled, tell: tell, advised: true, inherits: why != ""}
	f.mu.Lock()
	f.carriers[c] = struct{}{}
	if f.ways[c.way()] == nil {
		f.ways[c.way()] = make(map[*Carrier]struct{})
	}
	f.ways[c.way()][c] = struct{}{}
	f.mu.Unlock()
	c.advise()
	return c
}

func (c *Carrier) way() way { return way{c.dialled, c.peer.Measured.Addr()} }

// Detach forgets the carrier, and what its agent said.
func (c *Carrier) Detach() {
	f := c.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, attached := f.carriers[c]; !attached {
		return
	}
	delete(f.carriers, c)
	if delete(f.ways[c.way()], c); len(f.ways[c.way()]) == 0 {
		delete(f.ways, c.way())
	}
	c.believe(nil)
}

// uses returns, by name, what this gateway's agents make of each edge that they use
// or have tried. It holds no mutex for long, since tenants may be as many as agents.
func (m *Monitor) uses(byTenant bool) map[string]use {
	var edges []store.Edge
	m.mu.Lock()
	for _, e := range m.edges {
		edges = append(edges, e.Edge)
	}
	m.mu.Unlock()
	uses := map[string]use{}
	for _, e := range edges {
		if u := m.fleet.use(e, byTenant, time.Now()); u.Agents > 0 || len(u.Reach) > 0 {
			uses[e.Name] = u
		}
	}
	return uses
}

// use returns how many carriers run through e, and what agents say of it.
func (f *fleet) use(e store.Edge, byTenant bool, now time.Time) (u use) {
	var groups []map[*Carrier]struct{}
	f.mu.Lock()
	tenants := f.reach[e.Addresses[0]]
	// An agent that has a proxy resolve the name cannot say what it dialled.
	for _, address := range append(slices.Clip(e.Addresses), netip.AddrPort{}) {
		for _, source := range e.Sources {
			group := f.ways[way{address, source}]
			u.Agents, groups = u.Agents+len(group), append(groups, group)
		}
	}
	f.mu.Unlock()
	if byTenant {
		u.Reach = listReach(locked.All(&f.mu, tenants))
	}
	if !e.Drain.IsZero() && now.After(e.Drain.Until) {
		u.Remaining = f.stragglers(e, groups)
	}
	return u
}
