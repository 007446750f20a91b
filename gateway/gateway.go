// Package gateway is the control plane's end of Holdfast. It ends mutual TLS
// behind the edges, and holds a link to each agent.
//
//	err := gateway.Init(ctx, "/var/lib/holdfast", "agents.example.com:443") // once
//	g, err := gateway.Open(gateway.Config{Dir: "/var/lib/holdfast"})
//	if err != nil { … }
//	go g.Serve(tcpListener)
//	ln, err := g.Listen("api")                  // streams from agents
//	conn, err := g.Dial(ctx, "acme-01", "ssh")  // a stream to an agent
//	id, err := g.Send(ctx, holdfast.Message{Agent: "acme-01", Topic: "job", Body: body})
//	err = g.Handle("inventory", save)
//
// An agent enrols with a secret from [Gateway.Token].
// Pass a stream's RemoteAddr to [holdfast.PeerOf] to learn whose it is.
package gateway

import (
	"context"
	"crypto/x509"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/link/record"
	"github.com/holdfast/holdfast/internal/monitor"
)

// A Gateway is safe for concurrent use.
type Gateway struct {
	env
	inst    *installation.Installation
	cluster cluster.Member
	monitor *monitor.Monitor

	// The parts. Each uses only those above it.
	links     *linkTable
	observer  *observer
	fleet     *fleet
	inbound   *inbound
	dialer    *dialer
	messages  *messages
	renewals  *renewals
	access    *accessLog
	record    *record.Recorder
	greeter   *greeter
	certs     *publicCerts
	listeners *listeners
	feed      *feed
	leader    *leader
	admin     *adminServer

	shutdownTimeout time.Duration
	hurry           context.Context // ends when Shutdown may wait no longer
	hurryUp         context.CancelFunc
	serving         sync.Once // starts what waits for the first Serve
	stopping        sync.Once
	closeErr        error
}

// Open prepares a gateway, which takes agents once [Gateway.Serve] is called.
func Open(cfg Config) (*Gateway, error) { return OpenOn(Platform{}, cfg) }

// A Platform is the database and the network on which gateways run. The zero value
// is the real ones. Holdfast's simulations make others, since a fake clock cannot
// run beside real sockets.
type Platform option.Of[cluster.Platform]

// OpenOn is like [Open], on a given platform.
func OpenOn(on Platform, cfg Config) (*Gateway, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	platform := option.Sum([]Platform{on})
	inst, err := installation.OwnOn(context.Background(), cfg.Dir, platform.Process.Lock, platform.OpenStore)
	if err != nil {
		return nil, err
	}
	id, _ := handover.Get[string](platform.Process, idKey)
	inst.Store().Succeed(id)
	g := assemble(cfg, inst, platform)
	if err := g.start(cfg); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// assemble makes the parts, and gives each what it uses.
func assemble(cfg Config, inst *installation.Installation, platform cluster.Platform) *Gateway {
	e := env{log: logs.Limit(cfg.Logger), metrics: newMetrics(), tasks: newTasks(), process: platform.Process}
	g := &Gateway{env: e, inst: inst, shutdownTimeout: cfg.ShutdownTimeout}
	g.hurry, g.hurryUp = context.WithCancel(context.Background())
	g.cluster = cluster.New(cluster.Config{
		Store: inst.Store(), Dir: cfg.Dir, Machine: platform.Machine, Process: platform.Process, Listen: cfg.PeerListen, Address: cfg.PeerAddress,
		Patience: cfg.Grace, Logger: cfg.Logger, Certificate: inst.Certificate,
		Verify: func(chain []*x509.Certificate) error { return inst.Pins().Verify(chain) },
		Kept:   func(s *link.Stream) { g.dialer.remote.add(s) },
	})
	g.monitor = monitor.New(monitor.Config{
		Store: eldestVerdicts{inst.Store(), g.cluster}, Pins: inst.Pins, SavePin: inst.Store().SetEdgePin,
		Site: cfg.Site, Interval: cfg.ProbeInterval, Resolver: cfg.Resolver, Dial: cfg.Dial, Logger: cfg.Logger,
	})

	directory := &directory{env: e, inst: inst, cluster: g.cluster}
	g.links = newLinkTable(cfg.AdmissionRate)
	g.observer = newObserver(e, inst.Store(), g.cluster)
	g.fleet = &fleet{directory: directory, links: g.links, observer: g.observer, cluster: g.cluster}
	g.dialer = &dialer{env: e, directory: directory, links: g.links, cluster: g.cluster}
	shares := newShares()
	g.messages = newMessages(e, cfg, inst.Store(), directory, g.cluster, shares)
	g.inbound = newInbound(e, cfg, g.links, g.messages.box, shares)
	g.renewals = newRenewals(e, inst, g.links)
	g.access = newAccessLog(e, cfg.AccessLog)
	g.record = record.New(e.log)
	carriers := &carriers{
		env: e, links: g.links, cluster: g.cluster, monitor: g.monitor, inbound: g.inbound, mailbox: g.messages.box, renewals: g.renewals,
		observer: g.observer, record: g.record, grace: cfg.Grace, shares: shares, streams: link.NewBudget(maxStreams),
	}
	g.greeter = &greeter{
		env: e, directory: directory, links: g.links, monitor: g.monitor, access: g.access, carriers: carriers,
		relay: &relay{env: e, links: g.links, cluster: g.cluster}, owner: []byte(g.cluster.ID()), grace: cfg.Grace,
	}
	sources := &sources{db: inst.Store(), monitor: g.monitor, allowDirect: cfg.AllowDirect}
	g.certs = newPublicCerts(e, inst, g.cluster, g.monitor)
	g.listeners = &listeners{env: e, inst: inst, dir: cfg.Dir, sources: sources, monitor: g.monitor, access: g.access, greet: g.greeter.greet, idle: &carriers.idle}
	g.listeners.https = newHTTPS(g.cluster, inst.Certificate)
	g.feed = &feed{env: e, inst: inst, links: g.links, renewals: g.renewals, sources: sources, mailbox: g.messages.box, turn: make(chan struct{}, 1)}
	g.leader = &leader{env: e, inst: inst, cluster: g.cluster, monitor: g.monitor}
	if platform.Lead != nil {
		g.leader.jobs = append(g.leader.jobs, platform.Lead)
	}
	g.admin = &adminServer{env: e, inst: inst, links: g.links, listeners: g.listeners, socket: control.NewServer("the gateway")}
	health := &health{db: inst.Store(), cluster: g.cluster, links: g.links, leader: g.leader, started: time.Now()}
	g.admin.socket.Reloadable(e.process)
	g.admin.service = admin.New(inst, administered{
		health: health,
		fleet:  g.fleet, messages: g.messages, feed: g.feed, monitor: g.monitor, backends: &g.inbound.backends, allowDirect: cfg.AllowDirect,
		dialer: g.dialer, limits: admin.TenantLimits{Streams: cfg.TenantStreams, MessageRate: cfg.Messages.TenantRate},
	}, cfg.Logger)
	g.feed.keys = g.admin.service.Keys()

	e.metrics.watch(g.links, g.listeners)
	e.metrics.add(g.cluster.Collectors()...)
	control.HandleMessages(g.admin.socket, g.messages.box)
	control.HandleStream(g.cluster.Server(), opRelay, g.greeter.serveRelay)
	control.HandleStream(g.cluster.Server(), opPoll, g.listeners.https.servePoll)
	g.dialer.serve(g.cluster.Server())
	control.Handle(g.cluster.Server(), opAgents, g.fleet.serveAgents)
	control.Handle(g.cluster.Server(), opCertificates, g.certs.serveReload)
	control.Handle(g.cluster.Server(), opAgentsNamed, g.fleet.serveAgentsNamed)
	control.Handle(g.cluster.Server(), opCarriers, g.fleet.serveCarriers)
	control.Handle(g.cluster.Server(), opServices, g.fleet.serveServices)
	control.Handle(g.cluster.Server(), opHealth, health.serve)
	return g
}

// What gateways ask of each other. Their JSON only ever gains fields, so that
// releases can run side by side.
const (
	opRelay        control.Op = "relay"
	opPoll         control.Op = "poll"
	opDial         control.Op = "dial"
	opAgents       control.Op = "agents"
	opCertificates control.Op = "certificates"
	opAgentsNamed  control.Op = "agents-named"
	opCarriers     control.Op = "carriers"
	opServices     control.Op = "services"
	opHealth       control.Op = "health"
)

// start does what can fail. The admin server is last, since it lets callers in.
func (g *Gateway) start(cfg Config) error {
	if err := g.listeners.https.start(cfg); err != nil {
		return err
	}
	if err := g.messages.start(cfg.Messages.Webhook); err != nil {
		return err
	}
	if err := g.leader.prepare(cfg); err != nil {
		return err
	}
	if err := g.certs.start(cfg, g.listeners.https, g.leader); err != nil {
		return err
	}
	if err := g.dialer.directory.start(); err != nil {
		return err
	}
	g.prepareReloads()
	g.observer.restore()
	g.greeter.carriers.restoreLinks()
	if err := g.feed.start(); err != nil {
		return err
	}
	g.tasks.Go(g.renewals.run)
	if err := g.cluster.Join(g.tasks.ctx, clusterEvents(g.links, g.feed, g.messages.box, g.monitor)); err != nil {
		return err
	}
	if err := g.admin.start(cfg); err != nil {
		return err
	}
	g.process.OnFreeze(func() { g.links.freezeIdle(g.process) }) // registered last, to be called first
	return nil
}

var errClosed = &holdfast.Error{Reason: holdfast.Closed, Detail: "the gateway is closed"}

// Shutdown stops the gateway in good order. It refuses new links and streams,
// and sends each agent away as soon as its streams have ended, with a time to
// come back that spreads the fleet out. Streams that outlast Config.ShutdownTimeout or
// ctx fail with the Reason Shutdown. If ctx cut it short, it returns that error.
func (g *Gateway) Shutdown(ctx context.Context) error {
	stop := context.AfterFunc(ctx, g.hurryUp)
	g.stopping.Do(g.stop)
	if !stop() && g.closeErr == nil {
		return ctx.Err()
	}
	return g.closeErr
}

// Close is like Shutdown, but does not wait for streams.
func (g *Gateway) Close() error {
	g.hurryUp()
	g.stopping.Do(g.stop)
	return g.closeErr
}

func (g *Gateway) stop() {
	drain, cancel := context.WithTimeout(g.hurry, g.shutdownTimeout)
	defer cancel()
	g.inbound.services.Close(errShutdown())
	g.messages.box.StopExchanges()
	if len(g.cluster.Others()) > 0 {
		g.listeners.withdraw()
	}
	g.links.drain(drain)
	g.dialer.remote.drain(drain)
	// Handlers have time of their own, since streams may have used up drain.
	handover, cancel := context.WithTimeout(g.hurry, g.cluster.HandoverTime())
	defer cancel()
	g.messages.stop(handover)

	g.tasks.stop(errClosed)
	g.admin.service.EndFeeds()
	g.admin.socket.Close()
	g.tasks.Wait()
	g.admin.service.Close() // after the admin port, whose last requests may be for streams
	g.listeners.close()
	if g.process.Leaving() {
		g.observer.save()
	} else {
		g.observer.close()
	}
	g.leader.close()
	g.cluster.Close()
	g.inbound.services.Wait()
	g.access.close()
	g.record.Close()
	g.closeErr = g.inst.Close()
}
