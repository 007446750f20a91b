package monitor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/verdict"
)

// routes works out every route's rotation, and marks the edges that are in one.
func (m *Monitor) routes(edges []Edge) []Route {
	members := make(map[string][]*Edge)
	for i, e := range edges {
		for _, name := range e.Routes {
			members[name] = append(members[name], &edges[i])
		}
	}
	maps.DeleteFunc(m.publications, func(name string, _ Publication) bool { return members[name] == nil })

	routes := make([]Route, 0, len(members))
	for _, name := range slices.Sorted(maps.Keys(members)) {
		r := rotate(name, members[name])
		if p, ok := m.publications[name]; ok {
			r.Publication = &p
		}
		if lookup, ok := m.lookups[name]; ok {
			if lookup.Failure == "" && len(r.Rotation) > 0 {
				lookup.Missing, lookup.Extra = Minus(r.Rotation, lookup.Addresses), Minus(lookup.Addresses, r.Rotation)
			}
			r.DNS = &lookup
			r.Advice = r.driftAdvice()
		}
		routes = append(routes, r)
	}
	return routes
}

func rotate(name string, edges []*Edge) Route {
	var proven []verdict.Member
	for _, e := range edges {
		if len(e.Proven) > 0 {
			proven = append(proven, verdict.Member{Name: e.Name, Verdict: e.Verdict})
		}
	}
	chosen, warning := verdict.Rotation(proven)
	r := Route{Name: name, Warning: warning, Rotation: []netip.Addr{}}
	for _, e := range edges {
		member := Member{Edge: e.Name, Addresses: hosts(e.Addresses), InRotation: slices.Contains(chosen, e.Name), Why: string(e.State)}
		switch unproven := Minus(member.Addresses, hosts(e.Proven)); {
		case len(e.Proven) == 0:
			member.Why = "no probe through it has succeeded yet"
		case member.InRotation && warning != "":
			member.Why += ", but no edge is better"
		case member.InRotation && len(unproven) > 0:
			member.Why += fmt.Sprintf("; no probe through %v has succeeded yet", unproven[0])
		}
		if member.InRotation {
			e.InRotation = true
			r.Rotation = append(r.Rotation, hosts(e.Proven)...)
		}
		r.Members = append(r.Members, member)
	}
	r.Rotation = sortedSet(r.Rotation)
	return r
}

// driftAdvice says how to make DNS agree with the rotation.
func (r Route) driftAdvice() string {
	missing, extra := r.DNS.Missing, r.DNS.Extra
	if p := r.Publication; p != nil && !p.DryRun && p.Failure == "" {
		// The provider sees to its own records, and caches follow.
		missing, extra = nil, Minus(extra, Minus(extra, p.Addresses))
		for _, member := range r.Members {
			extra = Minus(extra, member.Addresses)
		}
	}
	var steps []string
	if len(missing) > 0 {
		steps = append(steps, "add "+records(missing))
	}
	if len(extra) > 0 {
		steps = append(steps, "remove "+records(extra))
	}
	if steps == nil {
		return ""
	}
	return "in the DNS records of " + r.Name + ", " + strings.Join(steps, ", then ")
}

func records(addrs []netip.Addr) string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		if texts[i] = "A " + addr.String(); addr.Is6() {
			texts[i] = "AAA" + texts[i]
		}
	}
	return strings.Join(texts, " and ")
}

// lookUpAll asks the system resolver about every route, as an agent would.
func (m *Monitor) lookUpAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maxTimeout)
	defer cancel()
	var (
		routes  = m.judge().Routes
		lookups = make(map[string]Lookup)
		asking  sync.WaitGroup
		mu      sync.Mutex
	)
	for _, r := range routes {
		if !r.isInDNS() {
			continue
		}
		asking.Go(func() {
			lookup := m.lookUp(ctx, r.Name)
			mu.Lock()
			defer mu.Unlock()
			lookups[r.Name] = lookup
		})
	}
	asking.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lookups = lookups
}

// isInDNS is false for an IP address, and for a trial with every edge on loopback.
func (r Route) isInDNS() bool {
	_, err := netip.ParseAddr(r.Name)
	return err != nil && slices.ContainsFunc(r.Members, func(m Member) bool { return !m.Addresses[0].IsLoopback() })
}

func (m *Monitor) lookUp(ctx context.Context, name string) Lookup {
	found, err := m.cfg.Resolver.LookupNetIP(ctx, "ip", name)
	lookup := Lookup{At: time.Now(), Addresses: make([]netip.Addr, len(found))}
	for i, addr := range found {
		lookup.Addresses[i] = addr.Unmap()
	}
	lookup.Addresses = sortedSet(lookup.Addresses)
	if dnsErr, ok := errors.AsType[*net.DNSError](err); err != nil && (!ok || !dnsErr.IsNotFound) {
		lookup.Failure = err.Error()
	}
	return lookup
}

// Minus returns the addresses of a that are not in b.
func Minus(a, b []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(a), func(addr netip.Addr) bool { return slices.Contains(b, addr) })
}

func hosts(addresses []netip.AddrPort) []netip.Addr {
	addrs := make([]netip.Addr, len(addresses))
	for i, address := range addresses {
		addrs[i] = address.Addr()
	}
	return sortedSet(addrs)
}

func sortedSet(addrs []netip.Addr) []netip.Addr {
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}
