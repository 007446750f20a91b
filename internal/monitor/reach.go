package monitor

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/wire"
)

// An agent says which edges failed when it last tried them, but not when that was, or
// why. So a failure that may have had another cause is doubted until the agent would
// have withdrawn it.
const (
	// inheritedDoubt is for failures from before a carrier, when the gateway or the
	// agent's own network may have been down. An agent remembers one for two minutes,
	// and reports a change within 30 s.
	inheritedDoubt = 2*time.Minute + 35*time.Second
	// recoveryDoubt is for failures of an edge that was dead. By default an agent
	// probes such an edge again within five minutes.
	recoveryDoubt = 5*time.Minute + 35*time.Second
)

// A claim is an agent's word on one edge.
type claim struct {
	reached bool
	// These are for a failure. It does not count while doubted is set.
	reported, doubted time.Time
}

// Probed replaces what the agent has found out about the edges. Addresses that
// are not registered are ignored.
func (c *Carrier) Probed(sightings *wire.Sightings) {
	answered, failed := wire.ParseList(sightings.Reached), wire.ParseList(sightings.Failed)
	f := c.fleet
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, attached := f.carriers[c]; !attached {
		return
	}
	claims := make(map[netip.AddrPort]claim)
	for _, e := range f.snapshot.Edges {
		// An agent that lacks IPv6 still reaches a dual-stack edge.
		if key := e.Addresses[0]; slices.ContainsFunc(e.Addresses, listedIn(answered)) {
			claims[key] = claim{reached: true}
		} else if slices.ContainsFunc(e.Addresses, listedIn(failed)) {
			claims[key] = c.failure(key, time.Now())
		}
	}
	c.inherits = false
	c.believe(claims)
}

func listedIn(list []netip.AddrPort) func(netip.AddrPort) bool {
	return func(address netip.AddrPort) bool { return slices.Contains(list, address) }
}

func (c *Carrier) failure(edge netip.AddrPort, now time.Time) claim {
	if old, ok := c.claims[edge]; ok && !old.reached {
		return old
	}
	doubted := c.fleet.recovered[edge].Add(recoveryDoubt)
	if c.inherits {
		doubted = later(doubted, now.Add(inheritedDoubt))
	}
	return claim{reported: now, doubted: doubted}
}

// believe replaces the carrier's claims in the fleet's counts, and arranges to count
// each doubted one when its time comes. The caller holds the fleet's mutex.
func (c *Carrier) believe(claims map[netip.AddrPort]claim) {
	if c.review != nil {
		c.review.Stop()
	}
	var next time.Time
	for edge, said := range claims {
		if !said.doubted.After(time.Now()) {
			said.doubted = time.Time{}
			claims[edge] = said
		} else if next.IsZero() || said.doubted.Before(next) {
			next = said.doubted
		}
	}
	// In this order the tenant keeps its entry, which a walk of the counts could else miss.
	c.tally(claims, +1)
	c.tally(c.claims, -1)
	c.claims, c.review = claims, nil
	if !next.IsZero() {
		c.review = time.AfterFunc(time.Until(next), func() {
			c.fleet.mu.Lock()
			defer c.fleet.mu.Unlock()
			c.believe(maps.Clone(c.claims))
		})
	}
}

func (c *Carrier) tally(claims map[netip.AddrPort]claim, n int) {
	for edge, said := range claims {
		if !said.doubted.IsZero() {
			continue
		}
		tenants := c.fleet.reach[edge]
		if tenants == nil {
			tenants = make(map[string]Reach)
			c.fleet.reach[edge] = tenants
		}
		change := Reach{Agents: n}
		if !said.reached {
			change.Failing, change.Reported = n, said.reported
		}
		if tenants[c.peer.Tenant] = tenants[c.peer.Tenant].plus(change); tenants[c.peer.Tenant].Agents == 0 {
			delete(tenants, c.peer.Tenant)
		}
	}
}

// noteRecoveries returns the edges that s finds alive again. The caller holds the mutex.
func (f *fleet) noteRecoveries(s *Snapshot) (edges []netip.AddrPort) {
	if f.snapshot == nil {
		return nil
	}
	maps.DeleteFunc(f.recovered, func(_ netip.AddrPort, at time.Time) bool { return s.At.Sub(at) > recoveryDoubt })
	for _, was := range f.snapshot.Edges {
		if !was.dead || len(was.Proven) == 0 {
			continue
		}
		if e, _ := s.Edge(was.Name); e.Works() {
			f.recovered[was.Addresses[0]], edges = s.At, append(edges, was.Addresses[0])
		}
	}
	return edges
}

// doubtFailures sets aside, for a time, what agents hold against an edge.
func (f *fleet) doubtFailures(edge netip.AddrPort, until time.Time) {
	for c := range locked.All(&f.mu, f.carriers) {
		if said, ok := c.claims[edge]; ok && !said.reached {
			claims := maps.Clone(c.claims)
			claims[edge] = claim{reported: said.reported, doubted: until}
			c.believe(claims)
		}
	}
}

// Reached says whether each edge, by name, answered a connected agent's latest
// attempt on it. A failure that may not be the edge's is left out.
func (m *Monitor) Reached(agent string) map[string]bool {
	f, reached := m.fleet, make(map[string]bool)
	for c := range locked.All(&f.mu, f.carriers) {
		if c.peer.Agent != agent {
			continue
		}
		for _, e := range f.snapshot.Edges {
			if said, tried := c.claims[e.Addresses[0]]; tried && (said.doubted.IsZero() || e.dead) {
				reached[e.Name] = said.reached
			}
		}
	}
	return reached
}

func (r Reach) plus(other Reach) Reach {
	sum := Reach{Agents: r.Agents + other.Agents, Failing: r.Failing + other.Failing}
	if sum.Failing > 0 {
		sum.Reported = later(r.Reported, other.Reported)
	}
	return sum
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func listReach(tenants iter.Seq2[string, Reach]) (reach []Reach) {
	for tenant, r := range tenants {
		if r.Tenant = tenant; r.Failing > 0 {
			r.Advice = fmt.Sprintf("%d%% of agents cannot reach it", max(1, 100*r.Failing/r.Agents))
		}
		reach = append(reach, r)
	}
	slices.SortFunc(reach, func(a, b Reach) int { return cmp.Compare(a.Tenant, b.Tenant) })
	// A tenant that left and came back during the walk may have been seen twice.
	return slices.CompactFunc(reach, func(a, b Reach) bool { return a.Tenant == b.Tenant })
}
