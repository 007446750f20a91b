package gateway

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/link/service"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/wire/proxyproto"
)

// TLVs in the PROXY header that a back end gets, from the range for private use.
const (
	tlvAgent    = 0xE0
	tlvTenant   = 0xE1
	tlvMeasured = 0xE2
)

// inbound takes the streams that agents open to the gateway's services.
type inbound struct {
	env
	links      *linkTable
	authorizer *authorizer
	services   *service.Registry
	mailbox    *mailbox.Mailbox
	shares     *shares
	caps       caps
	backends   backendConns
}

func newInbound(e env, cfg Config, links *linkTable, box *mailbox.Mailbox, shares *shares) *inbound {
	services := service.NewRegistry("the gateway")
	services.Process = e.process
	return &inbound{
		env: e, links: links, authorizer: newAuthorizer(e, cfg), services: services, mailbox: box, shares: shares,
		caps: caps{perAgent: cfg.AgentStreams, perTenant: cfg.TenantStreams, services: cfg.ServiceCaps, open: map[pool]int{}},
	}
}

// route takes a stream that an agent opened. It runs on a read loop.
func (in *inbound) route(held *heldLink, s *link.Stream) {
	if s.Service() == mailbox.Service {
		in.mailbox.ServeStream(held.agent.Account(), s)
		return
	}
	if s.Service() == handover.NoticeService {
		in.links.noteReload(held)
		s.Close()
		return
	}
	agent, view := held.agent, service.View{}
	if in.authorizer.limitsServices() {
		agent = in.links.current(agent)
		view.Shows = in.authorizer.serviceCheck(held.link.Context(), agent)
	}
	if link.Reserved(s.Service()) {
		in.services.RouteIn(view, s)
		return
	}
	// The service's own caps come after the verdict, or they would give it away.
	claim := &claim{caps: &in.caps}
	s.OnGone(claim.release)
	if !in.take(claim, in.caps.agentLimits(agent), s) {
		return
	}
	admit := func() {
		if view.Denied = view.Shows != nil && !view.Shows(s.Service()); view.Denied {
			in.log.Warn("refused a stream, since its agent is not allowed the service", "agent", agent.Name, "tenant", agent.Tenant, "service", s.Service())
		} else if !in.take(claim, in.caps.serviceLimits(agent, s.Service()), s) {
			return
		}
		in.metrics.streamsIn.Inc()
		in.services.RouteIn(view, s)
	}
	wait := in.shares.streamTurn(agent.Tenant)
	if wait == 0 && in.authorizer.hook == nil {
		admit()
		return
	}
	in.tasks.Go(func() { // neither the wait nor a program's hook may hold up the link
		select {
		case <-time.After(wait):
		case <-s.Context().Done():
		}
		admit()
	})
}

// take refuses s if it is beyond one of limits.
func (in *inbound) take(c *claim, limits []limit, s *link.Stream) bool {
	err := c.take(limits)
	if err != nil {
		in.metrics.streamsBusy.Inc()
		s.Abort(err)
	}
	return err == nil
}

func (in *inbound) expose(name string, b Backend) error {
	register := func(s *link.Stream, conn net.Conn) holdfast.Peer {
		peer, _ := holdfast.PeerOf(s.RemoteAddr())
		s.OnClose(in.backends.add(sock.AddrPort(conn.LocalAddr()), &admin.Connection{
			Agent: peer.Agent, Tenant: peer.Tenant, Service: name, Claimed: peer.Claimed, Measured: peer.Measured, JA4: peer.JA4,
		}))
		return peer
	}
	return in.services.Expose(name, service.Backend{
		Addr: b.Addr, Log: in.log,
		Resume: func(s *link.Stream, conn net.Conn) error {
			register(s, conn)
			return in.readmit(s)
		},
		Prepare: func(s *link.Stream, conn net.Conn) error {
			peer := register(s, conn)
			if !b.ProxyHeader {
				return nil
			}
			_, err := conn.Write(backendHeader(peer, sock.AddrPort(conn.RemoteAddr())).AppendV2(nil))
			return err
		},
	})
}

func backendHeader(peer holdfast.Peer, backend netip.AddrPort) proxyproto.Header {
	h := proxyproto.Header{Source: peer.Claimed, Destination: backend}
	if !h.Source.IsValid() {
		h.Source = peer.Measured
	}
	if !backend.IsValid() { // a Unix socket
		h.Destination = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	h.TLVs = append(h.TLVs, proxyproto.TLV{Type: tlvAgent, Value: []byte(peer.Agent)})
	if peer.Tenant != "" {
		h.TLVs = append(h.TLVs, proxyproto.TLV{Type: tlvTenant, Value: []byte(peer.Tenant)})
	}
	h.TLVs = append(h.TLVs, proxyproto.TLV{Type: tlvMeasured, Value: []byte(peer.Measured.String())})
	return h
}

// backendConns finds the agent behind a connection to a back end, by the address
// that the back end sees it come from.
type backendConns struct {
	mu sync.Mutex
	// Connections to different back ends can have the same source.
	bySource map[netip.AddrPort][]*admin.Connection
}

func (t *backendConns) add(source netip.AddrPort, c *admin.Connection) (remove func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySource == nil {
		t.bySource = map[netip.AddrPort][]*admin.Connection{}
	}
	t.bySource[source] = append(t.bySource[source], c)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.bySource[source] = slices.DeleteFunc(t.bySource[source], func(other *admin.Connection) bool { return other == c })
		if len(t.bySource[source]) == 0 {
			delete(t.bySource, source)
		}
	}
}

// addWait covers the moment between a back end's accept and the return of the
// gateway's dial, which is when the connection is added.
const addWait = 500 * time.Millisecond

// await is like find, but gives a connection that is very new the time to be added.
func (t *backendConns) await(source netip.AddrPort) []admin.Connection {
	for giveUp := time.Now().Add(addWait); ; time.Sleep(addWait / 250) {
		if found := t.find(source); len(found) > 0 || time.Now().After(giveUp) {
			return found
		}
	}
}

// find returns the connections from source.
func (t *backendConns) find(source netip.AddrPort) (found []admin.Connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.bySource[source] {
		found = append(found, *c)
	}
	return found
}
