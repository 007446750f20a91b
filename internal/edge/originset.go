package edge

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The system resolver does not tell a record's TTL.
	lookupInterval = 5 * time.Second
	// An edge that starts before its origin's name exists should not lag far behind.
	lookupRetry = 500 * time.Millisecond
	// Resolvers commonly wait five seconds before they ask a second server.
	lookupTimeout = 8 * time.Second
)

type (
	lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)
	checkFunc  func(ctx context.Context, o *origin) error
)

// An originSet turns the configured targets into a table of origins, and keeps
// it current as names resolve differently and the configuration changes.
type originSet struct {
	cfg    *Config
	log    *slog.Logger
	lookup lookupFunc
	check  checkFunc

	targets atomic.Pointer[[]target]
	changed chan struct{} // signals new targets
	current atomic.Pointer[originTable]
	known   chan struct{} // closed once there is an origin, or every name has failed

	// The rest belongs to run.
	names   map[string]*name
	checks  map[*origin]context.CancelFunc
	answers chan answer
	workers sync.WaitGroup
}

// A name is a host name that is being looked up again and again.
type name struct {
	stop     context.CancelFunc
	answered bool
	addrs    []netip.Addr // the last good answer, which outlives a failing resolver
}

type answer struct {
	name  *name
	addrs []netip.Addr // none after a failure
}

func newOriginSet(cfg *Config, log *slog.Logger, lookup lookupFunc, check checkFunc) *originSet {
	s := &originSet{
		cfg: cfg, log: log, lookup: lookup, check: check,
		changed: make(chan struct{}, 1),
		known:   make(chan struct{}),
		names:   map[string]*name{},
		checks:  map[*origin]context.CancelFunc{},
		answers: make(chan answer),
	}
	s.current.Store(new(originTable))
	return s
}

func (s *originSet) table() *originTable { return s.current.Load() }

func (s *originSet) set(targets []target) {
	s.targets.Store(&targets)
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *originSet) run(ctx context.Context) {
	defer s.workers.Wait()
	markKnown := sync.OnceFunc(func() { close(s.known) })
	tidy := time.NewTicker(time.Second) // drops removed origins that have drained
	defer tidy.Stop()
	for {
		targets := *s.targets.Load()
		s.watchNames(ctx, targets)
		addrs, complete := s.addresses(targets)
		// While a new name is being looked up, the old origins beat having none.
		if len(addrs) > 0 || complete {
			s.publish(ctx, addrs)
			markKnown()
		}
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-tidy.C:
		case a := <-s.answers:
			a.name.answered = true
			if len(a.addrs) > 0 {
				a.name.addrs = a.addrs
			}
		}
	}
}

// watchNames makes s.names match the names among targets.
func (s *originSet) watchNames(ctx context.Context, targets []target) {
	for host, n := range s.names {
		if !slices.ContainsFunc(targets, func(t target) bool { return t.name == host }) {
			n.stop()
			delete(s.names, host)
		}
	}
	for _, t := range targets {
		if t.name != "" && s.names[t.name] == nil {
			ctx, stop := context.WithCancel(ctx)
			n := &name{stop: stop}
			s.names[t.name] = n
			s.workers.Go(func() { s.resolve(ctx, t.name, n) })
		}
	}
}

func (s *originSet) resolve(ctx context.Context, host string, n *name) {
	for {
		attempt, cancel := context.WithTimeout(ctx, lookupTimeout)
		addrs, err := s.lookup(attempt, "ip", host)
		cancel()
		pause := lookupInterval
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot resolve origin", "name", host, "error", err)
			pause = lookupRetry
		}
		select {
		case s.answers <- answer{n, addrs}:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// addresses returns what targets stand for at present, sorted, and whether
// every name has had its first lookup.
func (s *originSet) addresses(targets []target) (addrs []netip.AddrPort, complete bool) {
	complete = true
	for _, t := range targets {
		if t.name == "" {
			addrs = append(addrs, netip.AddrPortFrom(t.addr, t.port))
			continue
		}
		n, before := s.names[t.name], len(addrs)
		complete = complete && n.answered
		var err error
		for _, ip := range n.addrs {
			addr := netip.AddrPortFrom(ip.Unmap(), t.port)
			if err = s.cfg.usable(addr); err == nil {
				addrs = append(addrs, addr)
			}
		}
		if err != nil && len(addrs) == before {
			s.log.Warn("origin has no usable address", "name", t.name, "addresses", n.addrs, "error", err)
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	addrs = slices.Compact(addrs)
	if len(addrs) > maxOrigins {
		s.log.Warn("too many origin addresses", "found", len(addrs), "used", maxOrigins)
		addrs = addrs[:maxOrigins]
	}
	return addrs, complete
}

// publish makes addrs the active origins. One that stays, or comes back while
// it still has flows, keeps its health and its counters.
func (s *originSet) publish(ctx context.Context, addrs []netip.AddrPort) {
	old := s.table().all
	var next originTable
	for _, addr := range addrs {
		var o *origin
		if i := slices.IndexFunc(old, func(o *origin) bool { return o.addr == addr }); i >= 0 {
			o = old[i]
			if o.removed.Swap(nil) != nil {
				s.log.Info("origin restored", "origin", addr)
			}
		} else {
			o = newOrigin(addr, s.cfg.bindsFor(addr.Addr()))
			s.startChecks(ctx, o)
			s.log.Info("origin added", "origin", addr)
		}
		next.active = append(next.active, o)
	}
	next.all = slices.Clone(next.active)
	for _, o := range old {
		switch {
		case slices.Contains(next.active, o):
		case o.removed.CompareAndSwap(nil, new(time.Now())):
			s.log.Info("origin removed", "origin", o.addr, "connections", o.flows.Load())
			next.all = append(next.all, o)
		case o.flows.Load() > 0:
			next.all = append(next.all, o)
		default:
			s.checks[o]()
			delete(s.checks, o)
		}
	}
	s.current.Store(&next)
}

func (s *originSet) startChecks(ctx context.Context, o *origin) {
	ctx, stop := context.WithCancel(ctx)
	s.checks[o] = stop
	if s.cfg.Check != CheckNone {
		s.workers.Go(func() { watchHealth(ctx, o, s.check, s.cfg.CheckInterval, s.log) })
	}
}
