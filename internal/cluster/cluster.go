// Package cluster makes a gateway a member of a cluster: one of several on a
// shared database, or else the only one.
//
// The database says who the members are, who holds the lease, where each agent's
// link began, and what has changed. Carriers and streams never touch it: they go
// from member to member over channels of mutual TLS, which outlast its outages.
package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/store"
)

// Config describes a member. Only Machine, Process, Kept, Listen, Address and Logger may be empty.
type Config struct {
	Store *store.Gateway
	// Dir names the state directory in errors.
	Dir string
	// Machine is nil for the real one.
	Machine Machine
	// Process, if set, keeps the real one's port and its channels through its reloads. Kept
	// is then given each call to another member that was open.
	Process *handover.Process
	Kept    func(*link.Stream)
	// Listen is where to take channels from other members, and Address where they
	// should dial, if that differs.
	Listen, Address string
	// Patience is how long a member that does not answer is still expected back.
	Patience time.Duration

	// Certificate is shown to other members, and Verify judges what they show.
	Certificate func() tls.Certificate
	Verify      func(chain []*x509.Certificate) error

	Logger *slog.Logger
}

// Events are how a member calls on its gateway. All are required.
type Events struct {
	// Hear is told what other processes have changed, and what this one has done to
	// messages, in order. Missed takes its place when some of that is no longer known.
	Hear   func(context.Context, store.Notice)
	Missed func(context.Context)
	// Freed says that a member has gone, and with it what it held.
	Freed func(id string)
	// Superseded says that an agent has begun a later link elsewhere.
	Superseded func(agent string, began time.Time)
	// Digest returns the news for the other members' monitors, or "".
	Digest func(leads bool) string
}

// A Member is a gateway's part in its cluster. It is safe for concurrent use, and
// [Node] documents the methods.
type Member interface {
	Server() *control.Server
	Join(context.Context, Events) error
	Close()

	ID() string
	Address() string
	Others() []string
	Eldest() bool
	Collectors() []prometheus.Collector

	Lead(ctx context.Context, work func(context.Context))
	Terms() func() context.Context
	HandoverTime() time.Duration

	Query(ctx context.Context, query func(context.Context) error) error
	Place(link context.Context, agent string, began time.Time)
	Locate(ctx context.Context, agent string) (id string)

	call(ctx context.Context, id string, start func(*control.Client) error) error
}

// New returns a member that does nothing until it joins. It is the only one unless
// the database is of a kind that gateways can share.
func New(cfg Config) Member {
	if cfg.Store.Shared() {
		return newNode(cfg)
	}
	return lone{cfg, control.NewServer("")}
}

// Start is [control.Start] for a call to the member with that ID. If that gives
// no answer, the error matches [ErrGone] or [ErrUnreachable], or is ctx's.
func Start[Reply, Req any](ctx context.Context, m Member, id string, op control.Op, req Req) (reply Reply, call *link.Stream, err error) {
	err = m.call(ctx, id, func(channel *control.Client) (err error) {
		reply, call, err = control.Start[Reply](ctx, channel, op, req)
		return err
	})
	return reply, call, err
}

// Check refuses a Listen and an Address that do not go together.
func (c Config) Check() error {
	if c.Address == "" {
		return nil
	}
	if c.Listen == "" {
		return fault.Invalid("a peer address is of no use without an address to listen on for other gateways")
	}
	if _, err := names.HostPort(c.Address); err != nil {
		return fault.Invalid("the peer address: %v", err)
	}
	if host, _, _ := net.SplitHostPort(c.Address); net.ParseIP(host).IsUnspecified() {
		return fault.Invalid("the peer address must be one that other gateways can dial, and %s is not", host)
	}
	return nil
}

// CheckAlone refuses the settings that a gateway on SQLite cannot have.
func (c Config) CheckAlone() error {
	if c.Listen != "" {
		return fault.Invalid("gateways can only work together on PostgreSQL, and %s uses SQLite; \"holdfast db move\" changes that", c.Dir)
	}
	return nil
}

// A lone member has its database to itself. So it always leads, its term never
// ends, and every other member that an agent may name has gone.
type lone struct {
	cfg    Config
	server *control.Server // which nobody calls
}

func (l lone) Server() *control.Server            { return l.server }
func (l lone) Join(context.Context, Events) error { return l.cfg.CheckAlone() }
func (l lone) Close()                             { l.server.Close() }

func (lone) ID() string                         { return "" }
func (lone) Address() string                    { return "" }
func (lone) Others() []string                   { return nil }
func (lone) Eldest() bool                       { return true }
func (lone) Collectors() []prometheus.Collector { return nil }

func (lone) Lead(ctx context.Context, work func(context.Context)) { work(ctx) }
func (lone) Terms() func() context.Context                        { return nil }
func (lone) HandoverTime() time.Duration                          { return 0 }

func (lone) Query(ctx context.Context, query func(context.Context) error) error { return query(ctx) }
func (lone) Place(context.Context, string, time.Time)                           {}
func (lone) Locate(context.Context, string) string                              { return "" }

func (lone) call(context.Context, string, func(*control.Client) error) error { return ErrGone }
