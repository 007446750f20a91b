package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/store/postgres"
)

// A Node is a [Member] on a shared database.
type Node struct {
	cfg           Config
	events        Events
	log           *slog.Logger
	server        *control.Server
	stopAccepting func() // nil without a listener

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	leases leases
	placer placer
	// candidate says that the member has work to do under the lease.
	candidate, eldest atomic.Bool

	finding chan struct{} // admits one search at a time, and guards unknown
	unknown []string      // the latest IDs that were searched for in vain

	mu     sync.Mutex
	peers  map[string]*peer // by address
	frozen bool             // for a successor
}

func newNode(cfg Config) *Node {
	if cfg.Machine == nil {
		cfg.Machine = &realMachine{db: cfg.Store, process: cfg.Process}
	}
	n := &Node{cfg: cfg, log: logs.Limit(cfg.Logger), server: control.NewServer("the other gateway"), peers: map[string]*peer{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	n.finding = make(chan struct{}, 1)
	n.leases.init()
	n.placer.init()
	n.server.Movable(cfg.Process)
	control.Handle(n.server, ping, func(_ context.Context, none control.None) (control.None, error) { return none, nil })
	return n
}

// Server takes the operations that other members may call. Register them before Join.
func (n *Node) Server() *control.Server { return n.server }

// ID names this member, for one run of its process and through its reloads.
func (n *Node) ID() string { return n.cfg.Store.Process() }

// Address is where other members reach this one, after Join.
func (n *Node) Address() string { return n.cfg.Address }

// Eldest reports whether this member was the oldest at the last beat. That picks
// one for chores which do no harm if two overlap.
func (n *Node) Eldest() bool { return n.eldest.Load() }

// Collectors returns the node's metrics.
func (n *Node) Collectors() []prometheus.Collector {
	gauge := func(name, help string, value func() float64) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "holdfast_gateway_" + name, Help: help}, value)
	}
	oneIf := map[bool]float64{true: 1}
	return []prometheus.Collector{
		gauge("peers", "Other gateways that this one can reach.", func() float64 { return float64(len(n.Others())) }),
		gauge("database_up", "1 while the shared database answers.", func() float64 { return oneIf[n.Database().Err() == nil] }),
		gauge("lease", "1 while this gateway publishes DNS and sends alerts.", func() float64 { return oneIf[n.Leads()] }),
	}
}

// Join makes the node a member. Whatever it returns, the node must be closed.
func (n *Node) Join(ctx context.Context, events Events) error {
	n.events = events
	n.keepChannels()
	guessed, err := n.listen(ctx)
	if err != nil {
		return fmt.Errorf("listen for other gateways: %w", err)
	}
	cursor, err := n.cfg.Store.LastNotice(ctx)
	if err != nil {
		return err
	}
	if n.cfg.Process.Reloaded() { // which has kept the ID, but nothing that was held under it
		if err := n.cfg.Store.Leave(ctx); err != nil {
			return err
		}
	}
	if err := n.expelPredecessor(ctx, guessed); err != nil {
		return err
	}
	p := newHeartbeat(n)
	if err := p.beat(ctx); err != nil {
		return fmt.Errorf("join the other gateways: %w", err)
	}
	notified := make(chan struct{}, 1)
	n.tasks.Go(p.run)
	n.tasks.Go(func() { n.awaitNotifications(notified) })
	n.tasks.Go(func() { n.follow(cursor, notified) })
	n.tasks.Go(n.place)
	n.tasks.Go(n.shareDigests)
	return nil
}

// listen reports whether it had to guess the host of this member's address.
func (n *Node) listen(ctx context.Context) (guessed bool, err error) {
	if n.cfg.Listen == "" {
		return false, nil
	}
	ln, err := n.cfg.Machine.Listen(ctx, n.cfg.Listen)
	if err != nil {
		return false, err
	}
	n.stopAccepting = n.acceptChannels(ln)
	if n.cfg.Address == "" {
		bound := sock.AddrPort(ln.Addr())
		host := bound.Addr()
		if guessed = host.IsUnspecified(); guessed {
			if host, err = postgres.OwnAddress(ctx, n.cfg.Store.DB.DB); err != nil {
				return false, err
			}
		}
		n.cfg.Address = netip.AddrPortFrom(host, bound.Port()).String()
	}
	n.log.Info("listening for other gateways", "addr", ln.Addr(), "known_as", n.cfg.Address)
	return guessed, nil
}

// expelPredecessor expels whoever had this address, which cannot be running any more. So
// a gateway that is restarted after a crash does not wait for its own lease. Two
// hosts can guess the same address, so then the other has time to show that it lives.
func (n *Node) expelPredecessor(ctx context.Context, guessed bool) error {
	former, err := n.membersAtOwnAddress(ctx)
	if err == nil && len(former) > 0 && guessed {
		n.pause(beatInterval + beatTimeout)
		var now []store.Member
		now, err = n.membersAtOwnAddress(ctx)
		for _, m := range now {
			if !slices.ContainsFunc(former, func(f store.Member) bool { return f.ID == m.ID && f.Beats == m.Beats }) {
				return fmt.Errorf("another running gateway is also known as %s; name this host in --peer-listen or --peer-address", m.Address)
			}
		}
	}
	for _, m := range former {
		if err == nil {
			err = n.cfg.Store.Expel(ctx, m)
		}
	}
	return err
}

// membersAtOwnAddress returns the members that have this one's address.
func (n *Node) membersAtOwnAddress(ctx context.Context) ([]store.Member, error) {
	members, err := n.cfg.Store.Members(ctx)
	return slices.DeleteFunc(members, func(m store.Member) bool { return m.Address == "" || m.Address != n.cfg.Address }), err
}

// Close ends the calls from other members and to them, and leaves. Whatever runs
// under [Node.Lead] must have returned.
func (n *Node) Close() {
	joined := n.Database().Err() == nil
	if n.stopAccepting != nil {
		n.stopAccepting()
	}
	n.server.Close()
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.tasks.Wait()
	n.leases.lapse()
	if joined && !n.cfg.Process.Leaving() { // or the others would give this one's agents new links
		ctx, cancel := context.WithTimeout(context.Background(), beatTimeout)
		defer cancel()
		if err := n.cfg.Store.Leave(ctx); err != nil {
			n.log.Warn("the other gateways will notice by themselves that this one has gone", "error", err)
		}
	}
}

// pause reports false if the node was closed within d.
func (n *Node) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-n.ctx.Done():
	}
	return n.ctx.Err() == nil
}
