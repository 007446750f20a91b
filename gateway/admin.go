package gateway

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/dashboard"
	"github.com/holdfast/holdfast/internal/admin/installation"
	"github.com/holdfast/holdfast/internal/admin/server"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/monitor"
)

// The adminServer serves the admin service on the control socket, and at Config.Admin.
type adminServer struct {
	env
	inst      *installation.Installation
	links     *linkTable
	listeners *listeners

	service *admin.Service
	socket  *control.Server
	addr    net.Addr // nil without Config.Admin
}

func (a *adminServer) start(cfg Config) error {
	if cfg.Admin != "" {
		// On a full disk the token is stored later, when it is first shown.
		if _, err := a.inst.AdminToken(a.tasks.ctx); err != nil && holdfast.ReasonOf(err) != holdfast.Quota {
			return err
		}
	}
	if err := a.service.Keys().Reload(a.tasks.ctx); err != nil {
		return err
	}
	if cfg.Admin != "" {
		a.service.KeepStreams(a.process)
		if err := a.serveHTTP(cfg); err != nil {
			return err
		}
	}
	a.tasks.every(time.Hour, func() { a.renewKeys(cfg) })
	a.service.ServeSocket(a.socket)
	if err := a.socket.Listen(cfg.Dir); err != nil {
		a.log.Warn("commands cannot reach this gateway", "error", err)
	}
	return nil
}

func (a *adminServer) serveHTTP(cfg Config) error {
	certificate, err := cfg.adminCertificate()
	if err != nil {
		return err
	}
	srv, err := server.Listen(a.tasks.ctx, cfg.Admin, server.Config{Process: a.process, Collectors: a.metrics.collectors, Ready: a.ready, TLS: certificate, Logger: cfg.Logger})
	if err != nil {
		return err
	}
	hosts := cfg.AdminHosts
	if own, _, _ := net.SplitHostPort(cfg.Admin); own != "" {
		hosts = append([]string{own}, hosts...)
	}
	api := a.service.Handler()
	srv.Handle(admin.Prefix+"/", api)
	srv.HandleProxy(api)
	srv.HandleForms("/", dashboard.New(dashboard.Config{Service: a.service, Hosts: hosts, Logger: cfg.Logger}))
	a.addr = srv.Addr()
	a.log.Info("admin server listening", "addr", srv.Addr())
	a.tasks.run(srv.Serve)
	return nil
}

// renewKeys extends the lease of this gateway's admin token, and learns of the others'.
func (a *adminServer) renewKeys(cfg Config) {
	var err error
	if cfg.Admin != "" {
		_, err = a.inst.AdminToken(a.tasks.ctx)
	}
	if err = errors.Join(err, a.service.Keys().Reload(a.tasks.ctx)); err != nil && a.tasks.ctx.Err() == nil {
		a.log.Warn("cannot renew the API keys", "error", err)
	}
}

func (a *adminServer) ready() error {
	if a.links.isStopping() {
		return errors.New(stoppingText)
	}
	if a.listeners.listening.Load() == 0 {
		return errors.New("the gateway is not listening")
	}
	return nil
}

// administered is the gateway as the admin service sees it: an [admin.Gateway].
type administered struct {
	*fleet
	*messages
	*health
	feed        *feed
	dialer      *dialer
	monitor     *monitor.Monitor
	backends    *backendConns
	allowDirect bool
	limits      admin.TenantLimits
}

func (a administered) CatchUp(ctx context.Context) { _ = a.feed.catchUp(ctx) } // polling tries again, and logs

func (a administered) Dial(ctx context.Context, o admin.StreamOrder) (*link.Stream, error) {
	return a.dialer.dialFor(ctx, dialRequest{Target: o.Target, Identity: o.Identity, By: o.By})
}

func (a administered) Twin(ctx context.Context, agent, tenant string) string {
	return a.dialer.directory.twinOf(ctx, agent, tenant)
}

func (administered) Running() bool { return true }

func (a administered) AllowsDirect() (bool, error) { return a.allowDirect, nil }

func (a administered) TenantLimits() *admin.TenantLimits { return &a.limits }

func (a administered) Connections(source netip.AddrPort) ([]admin.Connection, error) {
	return a.backends.await(source), nil
}

func (a administered) Snapshot(context.Context) (*monitor.Snapshot, error) {
	s, _ := a.monitor.Snapshot()
	return s, nil
}

func (a administered) Probe(ctx context.Context, edge string) ([]monitor.Trace, error) {
	traces, err := a.monitor.Check(ctx, edge)
	_, _ = a.monitor.Refresh(ctx) // so that the next request sees what it proved
	return traces, err
}

func (a administered) Reached(agent string) map[string]bool { return a.monitor.Reached(agent) }
