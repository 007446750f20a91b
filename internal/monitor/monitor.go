// Package monitor is the gateway's part in watching edges. It probes them, hears
// their reports and tells them whom to probe; it hands the evidence to package
// verdict, and turns the verdicts into each route's rotation and into advice for
// agents. It changes nothing in DNS: others act on its [Snapshot].
//
// Evidence lives in memory. The database keeps only what a restart must not
// lose: which addresses are proven, and which edges were out of rotation.
package monitor

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/identity/pin"
	"github.com/holdfast/holdfast/internal/monitor/verdict"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire/probe"
)

// Store is the monitor's view of a [store.Gateway].
type Store interface {
	Edges(ctx context.Context) ([]store.Edge, error)
	ProveAddress(ctx context.Context, address netip.AddrPort) error
	SetVerdict(ctx context.Context, edge, verdict string) error
}

// A Resolver finds a host's addresses, as *net.Resolver does.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Config describes a monitor. Store and Pins are required.
type Config struct {
	Store Store
	// Pins returns those of the CAs in service.
	Pins func() pin.Set
	// SavePin, if set, is told the pin that an edge reports having.
	SavePin func(ctx context.Context, edge, pin string) error
	// Site is where the gateways are, if an edge is there too.
	Site string
	// Interval is the time between probes. Zero means [DefaultInterval].
	Interval time.Duration

	Dial     probe.DialFunc // nil means the system's
	Resolver Resolver       // nil means the system's
	Logger   *slog.Logger   // nil discards
}

// A Monitor is safe for concurrent use.
type Monitor struct {
	cfg   Config
	log   *slog.Logger
	fleet *fleet
	// syncing admits one reading of the registry at a time, so that an older one
	// never overwrites a newer.
	syncing chan struct{}
	// counting does the same for the counts of agents. It is taken outside mu.
	counting sync.Mutex
	recount  recount
	counted  map[string]use // at the last recount

	// These belong to Digest.
	told   digest
	retell recount

	mu      sync.Mutex
	edges   []*edge // by name
	pace    pace
	serving time.Time // zero until Run
	ready   bool
	// contact is when an edge was last heard from or reached. After a long gap
	// the gateway itself was away, and verdicts settle afresh until settled.
	contact, settled time.Time
	returned         time.Time                // when the last such gap ended
	headerless       map[netip.Addr]time.Time // when a source last sent traffic with no header
	inquiries        map[netip.Addr]inquiry   // the latest, by source
	lookups          map[string]Lookup        // by route
	publications     map[string]Publication   // by route
	sharing          sharing
	snapshot         *Snapshot
	changed          chan struct{} // closed when snapshot is replaced
}

// New returns a monitor that does nothing until [Monitor.Run].
func New(cfg Config) *Monitor {
	cfg.Interval = cmp.Or(cfg.Interval, DefaultInterval)
	if cfg.Dial == nil {
		cfg.Dial = new(net.Dialer).DialContext
	}
	if cfg.Resolver == nil {
		cfg.Resolver = net.DefaultResolver
	}
	m := &Monitor{
		cfg:          cfg,
		log:          logs.Limit(cfg.Logger),
		fleet:        newFleet(),
		syncing:      make(chan struct{}, 1),
		pace:         paceOf(cfg.Interval, 0),
		headerless:   make(map[netip.Addr]time.Time),
		inquiries:    make(map[netip.Addr]inquiry),
		publications: make(map[string]Publication),
		sharing:      sharing{headerless: map[netip.Addr]bool{}, heard: map[string]digest{}},
		changed:      make(chan struct{}),
	}
	m.judge()
	return m
}

// Run monitors until ctx ends. Call it once the gateway accepts connections:
// whatever was observed earlier is discarded. No failure stops it, and while the
// database is away it carries on with the edges that it knows.
func (m *Monitor) Run(ctx context.Context) {
	m.mu.Lock()
	m.serving = time.Now()
	m.mu.Unlock()

	var loops sync.WaitGroup
	tick := min(m.cfg.Interval, time.Second)
	for m.sync(ctx) != nil {
		if !sleep(ctx, tick) {
			return
		}
	}
	loops.Go(func() { every(ctx, m.cfg.Interval, m.probeAll) })
	loops.Go(func() { every(ctx, m.cfg.Interval, m.lookUpAll) })
	loops.Go(func() { every(ctx, time.Second, m.proveNew) })
	loops.Go(func() { m.keepSynced(ctx) })
	every(ctx, tick, func(context.Context) { m.judge() })
	loops.Wait()

	// The last verdicts may have been published, so the next start needs them.
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = m.sync(parting)
}

// keepSynced follows each snapshot at once. Its verdicts are on their way into DNS, and
// one that a crash kept from the database would be undone by the next start.
func (m *Monitor) keepSynced(ctx context.Context) {
	for ctx.Err() == nil {
		_, changed := m.Snapshot()
		_ = m.sync(ctx) // it logs its failures
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Snapshot returns the latest snapshot, which is renewed at least once a second,
// and a channel that is closed when there is a later one.
func (m *Monitor) Snapshot() (*Snapshot, <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.snapshot, m.changed
}

// Refresh takes up changes to the registered edges at once, and returns a
// snapshot that has them.
func (m *Monitor) Refresh(ctx context.Context) (*Snapshot, error) {
	if err := m.sync(ctx); err != nil {
		return nil, err
	}
	return m.judge(), nil
}

// NotePublication puts a DNS provider's progress into later snapshots.
func (m *Monitor) NotePublication(route string, p Publication) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.publications[route] = p
}

// sync reads the registered edges, and writes what must outlast this process.
func (m *Monitor) sync(ctx context.Context) (err error) {
	select {
	case m.syncing <- struct{}{}:
		defer func() { <-m.syncing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			m.log.Warn("the monitor cannot use the database", "error", err)
		}
	}()
	registered, err := m.cfg.Store.Edges(ctx)
	if err != nil {
		return err
	}
	proven, verdicts := m.register(registered)
	for _, address := range proven {
		if err := m.cfg.Store.ProveAddress(ctx, address); err != nil {
			return err
		}
	}
	for name, text := range verdicts {
		if err := m.cfg.Store.SetVerdict(ctx, name, text); err != nil {
			return err
		}
	}
	return nil
}

// register replaces the list of edges, and returns what the store lacks.
func (m *Monitor) register(registered []store.Edge) (proven []netip.AddrPort, verdicts map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	verdicts = make(map[string]string)
	edges := make([]*edge, len(registered))
	for i, stored := range registered {
		e := m.edge(stored.Name)
		switch {
		case e == nil:
			e = newEdge(stored)
		case !slices.ContainsFunc(stored.Addresses, e.has):
			// What was seen of its old addresses says nothing of these.
			e = newEdge(stored)
			e.Verdict, e.since = verdict.Verdict{}, time.Time{}
		}
		for _, address := range e.Proven {
			if slices.Contains(stored.Addresses, address) && !slices.Contains(stored.Proven, address) {
				stored.Proven, proven = append(stored.Proven, address), append(proven, address)
			}
		}
		// Gateways notice a failure at different moments, and agree on the first.
		if kept := keptIn(stored); kept.State == e.State && !kept.Since.IsZero() && kept.Since.Before(e.since) {
			e.since = kept.Since
		}
		if text := e.toKeep(); text != stored.LastVerdict {
			verdicts[stored.Name] = text
		}
		e.Edge, edges[i] = stored, e
	}
	m.edges, m.pace = edges, paceOf(m.cfg.Interval, len(edges))
	return proven, verdicts
}

// A keptVerdict is [store.Edge.LastVerdict].
type keptVerdict struct {
	verdict.Verdict
	Since time.Time `json:"since,omitzero"`
}

func keptIn(stored store.Edge) (kept keptVerdict) {
	if json.Unmarshal([]byte(stored.LastVerdict), &kept) != nil {
		return keptVerdict{}
	}
	return kept
}

// toKeep returns e's verdict as it is stored: not at all, unless it is bad.
func (e *edge) toKeep() string {
	if !e.State.Bad() {
		return ""
	}
	text, _ := json.Marshal(keptVerdict{e.Verdict, e.since.UTC()}) // it has only strings, numbers and a recent time
	return string(text)
}

// edge returns the edge of that name, or nil.
func (m *Monitor) edge(name string) *edge {
	if i := slices.IndexFunc(m.edges, func(e *edge) bool { return e.Name == name }); i >= 0 {
		return m.edges[i]
	}
	return nil
}

// every calls do at once and then at each interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, do func(context.Context)) {
	for {
		began := time.Now()
		do(ctx)
		if !sleep(ctx, interval-time.Since(began)) {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
