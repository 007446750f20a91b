package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/gateway"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/identity/pki"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/selection/netwatch"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/test/inspector"
	"github.com/holdfast/holdfast/internal/test/simdb"
	"github.com/holdfast/holdfast/internal/test/simnet"
)

// A station is the host of an agent or a gateway: what outlasts its processes.
type station struct {
	name     string
	tenant   string // an agent's
	index    int    // among the gateways, or -1 for an agent
	ip       netip.Addr
	database *simdb.Server
	programs *simnet.Process // the clients and the server of its bridged streams
	skew     atomic.Int64    // of its wall clock, as a time.Duration

	process    atomic.Pointer[process]
	restarting atomic.Bool // guards dir and token
	dir, token string

	proxy *inspector.Inspector // before an agent
	first holdfast.Transport   // the best that it lets through at the start

	acceptedOn atomic.Pointer[link.Link] // the link of an agent's latest incoming stream

	down    history // it was restarting, or asleep beyond the grace period
	crashed history
	reloads history // it was being reloaded
	refused history // it found no stream for a local client, and had a right to
	adrift  history // it could not reach the database
	parted  history // it could not reach some other gateway
}

// now returns the latest process, which may be dead.
func (st *station) now() *process { return st.process.Load() }

// stopped reports whether a process of st has been ending or absent at t or later.
func (st *station) stopped(t time.Time) bool { return st.down.since(t) || st.reloads.since(t) }

func (st *station) origin() netip.AddrPort { return netip.AddrPortFrom(st.ip, 7443) }

// A process is one run of an agent or a gateway, up to its end or its reload. Once
// dead it goes on running, but reaches neither the network nor its database, and the
// ledger ignores it.
type process struct {
	*station
	*simnet.Process
	storm        *storm
	db           *simdb.Client
	dead, killed atomic.Bool
	closing      atomic.Bool

	handover   *handover.Process
	forwarding context.Context
	endForward context.CancelFunc
	forwards   sync.WaitGroup

	agent    *host
	gateway  *gateway.Gateway
	listener net.Listener // the gateway's
}

// link returns an agent's link, or a new one that nobody owns if it has none.
func (p *process) link() *link.Link {
	view, _ := p.agent.look()
	return cmp.Or(view.link, new(link.Link))
}

func (p *process) LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error) {
	return p.storm.net.LookupNetIP(ctx, network, host)
}

func (p *process) OpenStore(ctx context.Context) (*store.Gateway, error) {
	return p.storm.openStore(ctx, p.db)
}

func (p *process) AwaitNotices(ctx context.Context, heard func()) error {
	if p.storm.deaf {
		heard = func() {}
	}
	return p.db.AwaitNotices(ctx, heard)
}

func (s *storm) openStore(ctx context.Context, db *simdb.Client) (*store.Gateway, error) {
	if s.shared {
		return store.OpenShared(ctx, db.Pool())
	}
	return store.OpenGatewayOn(ctx, db.Pool())
}

func (s *storm) setUp(agents, edges, gateways int) {
	s.net, s.database, s.shared, s.deaf = new(simnet.Network), simdb.New(s.t), gateways > 1, s.r.IntN(4) == 0
	s.lag = pick(s.r, []time.Duration{0, 2 * time.Millisecond, 40 * time.Millisecond})
	dir := s.install()
	s.prepareSuccession()
	for i := range gateways {
		st := &station{name: fmt.Sprint("gateway", i), index: i, ip: netip.AddrFrom4([4]byte{10, 9, 9, byte(1 + i)}), database: s.database}
		st.dir = s.snapshot(dir)
		s.gateways = append(s.gateways, st)
	}
	for i := range edges {
		e := s.net.Edge(fmt.Sprintf("192.0.2.%d:443", 1+i), origin, s.path())
		s.t.Cleanup(e.Kill)
		s.edges = append(s.edges, e)
		s.shuffleOrigins(e)
		_, err := request(s.t.Context(), s.operator, admin.AddEdge{Name: fmt.Sprint("edge", i), Addresses: []netip.AddrPort{e.Addr()}})
		must(s.t, err)
	}
	s.publish(len(s.edges))
	for i := range agents {
		st := &station{name: fmt.Sprint("agent", i), index: -1, ip: netip.AddrFrom4([4]byte{203, 0, 113, byte(1 + i)}), database: simdb.New(s.t)}
		st.tenant = stormTenants()[i%len(stormTenants())]
		st.first = stormTransports()[(i+edges)%len(stormTransports())]
		st.proxy = inspector.New(s.t, s.inspection(st.first))
		token, err := s.operator.NewToken(s.t.Context(), holdfast.Invitation{Agent: st.name, Tenant: st.tenant})
		must(s.t, err)
		st.dir, st.token = s.t.TempDir(), token.String()
		s.agents = append(s.agents, st)
	}

	s.t.Cleanup(s.zombies.Wait)
	for _, st := range append(s.gateways[:gateways:gateways], s.agents...) {
		s.startBackend(st)
		s.start(st)
		s.t.Cleanup(func() { s.zombies.Go(st.now().close) })
	}
	for _, agent := range s.agents {
		s.await(func() string {
			if status := agent.now().agent.Status(); status.Transport != agent.first {
				return fmt.Sprintf("%s has not connected by %s: %+v", agent.name, agent.first, status)
			}
			return ""
		})
	}
}

// install does what init does, and returns a directory that gateways can copy.
func (s *storm) install() (dir string) {
	dir = s.t.TempDir()
	key, err := pki.LoadOrCreateKey(filepath.Join(dir, "ca.key"))
	must(s.t, err)
	ca, err := pki.NewCA(key)
	must(s.t, err)
	must(s.t, ca.WriteCertificate(filepath.Join(dir, "ca.crt")))
	must(s.t, blockControlSocket(dir))
	db, err := s.openStore(s.t.Context(), s.database.Client(0))
	must(s.t, err)
	must(s.t, db.Establish(s.t.Context(), map[string]string{"name": publicHost + ":443"}))
	s.operator, err = installation.OpenOn(s.t.Context(), dir, db)
	must(s.t, err)
	s.t.Cleanup(func() { s.operator.Close() })
	return dir
}

// snapshot returns a copy of a state directory, which may be in use.
func (s *storm) snapshot(dir string) string {
	files := readFiles(dir)
	for again := readFiles(dir); !maps.Equal(files, again); again = readFiles(dir) {
		files = again
	}
	copied := s.t.TempDir()
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(copied, name), []byte(data), 0o600); err != nil {
			s.fail("%v", err)
		}
	}
	return copied
}

// readFiles leaves out those that are renamed meanwhile.
func readFiles(dir string) map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(dir) // nothing starts from an empty copy
	for _, entry := range entries {
		if data, err := os.ReadFile(filepath.Join(dir, entry.Name())); err == nil {
			files[entry.Name()] = string(data)
		}
	}
	return files
}

func (s *storm) start(st *station) {
	if p := s.newProcess(st, s.net.Start(st.ip)); p.open() {
		p.settle()
	}
}

func (s *storm) newProcess(st *station, sockets *simnet.Process) *process {
	p := &process{station: st, Process: sockets, storm: s, db: st.database.Client(s.lag)}
	p.db.SetSkew(time.Duration(st.skew.Load()))
	p.handover = handover.Simulate(context.Background(), p.dialBackend)
	p.forwarding, p.endForward = context.WithCancel(context.Background())
	return p
}

// open and settle do what a daemon's command does before it serves.
func (p *process) open() (ok bool) {
	start := p.startGateway
	if p.index < 0 {
		start = p.startAgent
	}
	if err := start(); err != nil {
		p.storm.fail("%s cannot start: %v", p.name, err)
		return false
	}
	return true
}

func (p *process) settle() {
	p.handover.Settle(cmp.Or(p.logger(), slog.New(slog.DiscardHandler)))
	if p.gateway != nil {
		p.storm.zombies.Go(func() {
			if err := p.gateway.Serve(p.listener); err != nil && !p.dead.Load() {
				p.storm.fail("%s has stopped serving: %v", p.name, err)
			}
		})
	}
	p.process.Store(p)
}

func (p *process) logger() *slog.Logger {
	if !*stormLogs {
		return nil
	}
	return slog.New(slog.NewTextHandler(whileAlive{p, p.storm.t.Output()}, &slog.HandlerOptions{Level: slog.LevelDebug})).With("at", p.name)
}

type whileAlive struct {
	*process
	out io.Writer
}

func (w whileAlive) Write(line []byte) (int, error) {
	if w.dead.Load() {
		return len(line), nil
	}
	return w.out.Write(line)
}

func (p *process) startAgent() error {
	mail, err := store.OpenAgentMailOn(context.Background(), p.db.Pool())
	if err != nil {
		return err
	}
	p.agent = &host{events: make(chan netwatch.Event, 1)}
	cfg := Config{Dir: p.dir, Token: p.token, Resolver: p, Dial: p.proxy.Before(p.DialContext), Logger: p.logger()}
	if p.agent.Agent, err = open(cfg, surroundings{watch: p.agent.watch, mail: mail, process: p.handover}); err != nil {
		return err
	}
	return errors.Join(p.equip(p.agent), p.bridgeAtAgent())
}

func (p *process) startGateway() (err error) {
	cfg := gateway.Config{Dir: p.dir, Resolver: p, Dial: p.DialContext, Logger: p.logger(), Grace: stormGrace, ProbeInterval: time.Minute}
	if p.storm.shared {
		cfg.PeerListen = netip.AddrPortFrom(p.ip, 7444).String()
	}
	simulated := option.New(func(on *cluster.Platform) {
		*on = cluster.Platform{Machine: p, OpenStore: p.OpenStore, Lead: p.lead, Process: p.handover}
	})
	if p.gateway, err = gateway.OpenOn(gateway.Platform(simulated), cfg); err != nil {
		return err
	}
	p.listener, err = p.Listen(context.Background(), p.origin().String())
	return errors.Join(err, p.equip(p.gateway), p.serveOccupants(), p.bridgeAtGateway())
}

// An endpoint is an agent or a gateway.
type endpoint interface {
	Listen(service string) (net.Listener, error)
	Handle(topic string, h holdfast.Handler, opts ...holdfast.HandlerOption) error
	Send(context.Context, holdfast.Message) (string, error)
	Fate(ctx context.Context, id string) (holdfast.Fate, error)
	Close() error
}

func (p *process) endpoint() endpoint {
	if p.agent != nil {
		return p.agent
	}
	return p.gateway
}

func (p *process) equip(e endpoint) error {
	ln, err := e.Listen("echo")
	if err != nil {
		return err
	}
	go p.serveEchoes(ln)
	return errors.Join(e.Handle(repeatable, p.handle), e.Handle(notRepeatable, p.handle, holdfast.NotRepeatable()))
}

// close does not wait for an earlier call: that would be on a mutex, which stops the fake clock.
func (p *process) close() {
	if !p.closing.Swap(true) {
		p.endForward()
		p.endpoint().Close()
		p.forwards.Wait()
	}
}

// stop ends the process in good order.
func (p *process) stop(drain bool) {
	if drain && p.gateway != nil {
		_ = p.gateway.Shutdown(context.Background()) // it fails only if that ends
	}
	p.close()
	p.dead.Store(true)
	p.Kill(false)
}

// kill ends the process at once. The next one starts from a copy of its directory,
// so nothing that it writes later counts.
func (p *process) kill(reset bool) {
	p.killed.Store(true)
	p.dead.Store(true)
	p.crashed.begin()()
	p.db.Cut()
	p.Kill(reset)
	p.dir = p.storm.snapshot(p.dir)
	p.storm.zombies.Go(p.close)
}

// A history is the periods in which something was true.
type history struct {
	mu     sync.Mutex
	open   int
	latest time.Time // when one last ended
}

func (h *history) begin() (end func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.open++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.open, h.latest = h.open-1, time.Now()
	}
}

// since reports whether it has been true at t or later.
func (h *history) since(t time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.open > 0 || !h.latest.Before(t)
}
