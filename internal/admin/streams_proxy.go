package admin

import (
	"context"
	"net"
	"net/http"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/admin/port"
	"github.com/holdfast/holdfast/internal/admin/proxy"
	"github.com/holdfast/holdfast/internal/base/fault"
)

// withProxy gives next the requests that are not meant for a proxy.
func (s *Service) withProxy(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if port.ForProxy(r) {
			s.serveProxy(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (s *Service) serveProxy(w http.ResponseWriter, r *http.Request) {
	key := proxy.Password(r)
	if r.Method == http.MethodConnect {
		// The server takes an early half-close for a client that has gone.
		r = r.WithContext(context.WithoutCancel(r.Context()))
	}
	if key == "" {
		proxy.Challenge(w, fault.New(Unauthorized, `this needs an API key, as the proxy's password or as "Proxy-Authorization: Bearer KEY"`))
		return
	}
	by, r, done, err := s.admit(w, r, key)
	if holdfast.ReasonOf(err) == Unauthorized {
		proxy.Challenge(w, err)
		return
	}
	p := s.proxyFor(by)
	if err != nil {
		p.Refuse(w, err)
		return
	}
	defer done()
	if err := by.detach(); err != nil {
		p.Refuse(w, err)
		return
	}
	if r.Method == http.MethodConnect {
		leave, err := s.hijacked.enter()
		if err != nil {
			p.Refuse(w, err)
			return
		}
		defer leave()
	}
	p.ServeHTTP(w, r)
}

func (s *Service) proxyFor(by Caller) proxy.Proxy {
	return proxy.Proxy{
		Status: StatusOf, Stopping: s.hijacked.ctx, Log: s.log, Process: s.hijacked.process, Notes: by.notes(),
		Dial: func(ctx context.Context, agent, service string) (net.Conn, error) {
			return s.open(ctx, by, control.Target{Agent: agent, Service: service, Host: true})
		},
	}
}
