// Package agent keeps a program on a customer's host connected to its gateway.
//
//	a, err := agent.Open(agent.Config{Dir: "/var/lib/acme", Token: token})
//	if err != nil { … }
//	defer a.Close()
//	ln, err := a.Listen("debug")     // streams from the gateway
//	conn, err := a.Dial(ctx, "api")  // a stream to the gateway
//	id, err := a.Send(ctx, holdfast.Message{Topic: "inventory", Body: body})
//	err = a.Handle("job", runJob)
//
// An agent only dials out. It picks the best edge, leaves a failing one within
// a second, and carries its streams along byte for byte. A stream gives io.EOF
// only if the program at the other end closed it; any other ending is an error
// with a [holdfast.Reason]. Messages wait on disk through outages and restarts.
package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/logs"
	"github.com/holdfast/holdfast/internal/base/wake"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/link/record"
	"github.com/holdfast/holdfast/internal/link/service"
	"github.com/holdfast/holdfast/internal/selection"
	"github.com/holdfast/holdfast/internal/selection/netwatch"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

// Config describes an agent. Dir is required, and so is Token until the agent
// has enrolled.
type Config struct {
	// Dir holds the agent's key and state. It is created if it is missing, and
	// belongs to one Agent at a time.
	Dir string
	// Token comes from "holdfast token". One that the agent has used is ignored,
	// and a new one enrols it again.
	Token string
	// Name is the name to propose if Token is a fleet's. The default is the one
	// that the agent has, or else the host's.
	Name string

	// OutboxQuota and InboxQuota are the bytes of messages that may wait to be
	// sent, and to be handled. Zero means 1 GiB.
	OutboxQuota, InboxQuota int64

	// FailbackInterval is the longest wait between two looks for a better edge.
	// Zero means 5 minutes.
	FailbackInterval time.Duration
	// Proxy is the URL of an HTTP CONNECT or SOCKS5 proxy, or "off". If it is
	// empty and Dial is nil, HTTPS_PROXY, ALL_PROXY and NO_PROXY decide.
	Proxy string
	// Transport, if set, is the only one to use. By default the agent uses the best
	// that gets through.
	Transport holdfast.Transport
	// Resolver looks up the public name. Nil means the system's.
	Resolver holdfast.Resolver
	// Dial connects to one edge, given as "ip:port", or else to the proxy. Nil
	// means a [net.Dialer].
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Logger may be nil. At the level Info it gets the record of every stream.
	Logger *slog.Logger
}

// An Agent is safe for concurrent use.
type Agent struct {
	log      *slog.Logger
	process  *handover.Process
	lock     io.Closer
	identity *identity
	dialer   *selection.Dialer
	services *service.Registry
	record   *record.Recorder
	flights  service.Flights
	control  *control.Server
	mail     messages
	pauses   pauses
	self     run // only the keeper changes it

	// The keeper is told things through these, and nobody waits for it.
	changed chan struct{} // look at the link again
	network chan struct{} // the host's network is not what it was
	dials   atomic.Int32  // that are waiting

	ctx     context.Context // ends with the error for Wait
	cancel  context.CancelCauseFunc
	tasks   sync.WaitGroup
	closing sync.Once

	mu       sync.Mutex
	view     view
	viewNext chan struct{} // closed when view changes
	hostDown time.Time     // when the host was last seen without a network, or zero
}

// Open starts an agent. It does not wait for the network: being offline is not
// an error, and a token that the gateway refuses is reported by [Agent.Wait].
func Open(cfg Config) (*Agent, error) { return OpenOn(Platform{}, cfg) }

// surroundings are the parts of an agent that touch the host itself.
type surroundings struct {
	watch   func(context.Context, *slog.Logger, func(netwatch.Event))
	control bool
	process *handover.Process
	mail    *store.AgentMail // nil is the one in the state directory
}

func open(cfg Config, host surroundings) (_ *Agent, err error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	a := &Agent{
		log:      logs.Limit(cfg.Logger),
		process:  host.process,
		services: service.NewRegistry("the agent"),
		control:  control.NewServer("the agent"),
		pauses:   pauses{dir: cfg.Dir},
		changed:  make(chan struct{}, 1),
		network:  make(chan struct{}, 1),
		viewNext: make(chan struct{}),
	}
	a.services.AsHosts, a.services.Process = true, a.process
	a.control.Reloadable(a.process)
	a.record = record.New(a.log)
	if a.lock, err = a.process.Lock(cfg.Dir); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			a.lock.Close()
		}
	}()
	if a.identity, err = loadIdentity(cfg); err != nil {
		return nil, err
	}
	if damage := a.identity.damage; damage != nil {
		a.log.Warn("the agent's identity is damaged, so it enrols with its token", "error", errors.Unwrap(damage))
	}
	if a.dialer, err = a.newDialer(cfg); err != nil {
		return nil, err
	}

	a.ctx, a.cancel = context.WithCancelCause(context.Background())
	_ = a.services.Handle(wire.RenewService, a.serveRenewal) // the registry is new
	_ = a.services.Handle(service.Listing, a.serveListing)
	control.Handle(a.control, control.Status, func(context.Context, control.None) (Status, error) { return a.Status(), nil })
	control.Handle(a.control, opPause, func(_ context.Context, c pauseChange) (holdfast.Pause, error) { return a.changePause(c) })
	if err := a.startMessages(cfg, host.mail); err != nil {
		a.cancel(err)
		return nil, errors.Join(err, a.dialer.Close())
	}
	k := newKeeper(a)
	a.prepareReloads(k.done)
	if host.control {
		if err := a.control.Listen(cfg.Dir); err != nil {
			a.log.Warn("commands cannot reach this agent", "error", err)
		}
	}
	a.loadPause()
	a.self = newRun()
	k.restoreLink()
	a.tasks.Go(func() { host.watch(a.ctx, a.log, a.onNetwork) })
	a.tasks.Go(k.run)
	return a, nil
}

func (a *Agent) onNetwork(e netwatch.Event) {
	a.mu.Lock()
	if a.hostDown = time.Now(); e.Up {
		a.hostDown = time.Time{}
	}
	a.mu.Unlock()
	wake.Up(a.network)
}

// Wait blocks while the agent works or tries to, and returns why it no longer
// does: an error with the Reason Revoked or Closed, one that says why its token
// was refused, or else the error of ctx. No network failure ends it.
func (a *Agent) Wait(ctx context.Context) error {
	select {
	case <-a.ctx.Done():
	case <-ctx.Done():
	}
	if a.process.Leaving() {
		<-a.process.Frozen() // to stop any sooner would refuse the streams that still arrive
	}
	return cmp.Or(context.Cause(a.ctx), ctx.Err())
}

// Close gives what has been written a moment to arrive, then fails the streams
// that are still open, closes the listeners and releases the directory.
func (a *Agent) Close() (err error) {
	a.closing.Do(func() {
		a.mail.box.Close()
		a.services.Close(errStopping())
		a.cancel(&holdfast.Error{Reason: holdfast.Closed, Detail: "the agent is closed"})
		a.tasks.Wait()
		a.control.Close()
		a.services.Wait()
		a.record.Close()
		err = errors.Join(a.mail.store.Close(), a.dialer.Close(), a.lock.Close())
	})
	return err
}

func errStopping() error {
	return &holdfast.Error{Reason: holdfast.Shutdown, Detail: "the agent has stopped"}
}
