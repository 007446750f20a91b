package monitor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
)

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
			texts[i] = "AAAA " + addr.String()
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
