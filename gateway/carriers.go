package gateway

import (
	"context"
	"net/netip"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/sock"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/record"
	"github.com/holdfast/holdfast/internal/mailbox"
	"github.com/holdfast/holdfast/internal/monitor"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/wire"
)

// carriers attaches admitted connections to links, and runs them. It begins a link
// for an agent that has none, and tells the other parts.
type carriers struct {
	env
	links    *linkTable
	cluster  cluster.Member
	monitor  *monitor.Monitor
	inbound  *inbound
	mailbox  *mailbox.Mailbox
	renewals *renewals
	observer *observer
	record   *record.Recorder

	grace   time.Duration
	shares  *shares
	streams *link.Budget // shared by all links
	idle    sock.Poller
}

func (cs *carriers) attach(c *pendingConn, o offer, hello *wire.Hello, attach *wire.Attach) error {
	held, err := cs.links.join(o, cs.newLink)
	if err != nil {
		return err
	}
	carrier, err := held.link.Answer(link.Path{Conn: c.conn, Remote: c.peer.Addr(), Polled: c.peer.Transport == holdfast.TransportPoll}, attach)
	if err != nil {
		return err
	}
	edge, _ := netip.ParseAddrPort(hello.Dialled) // it is only a claim
	a := arrival{
		peer: c.peer, generation: attach.Generation, software: wire.Text(hello.Software, 64), transportDetail: wire.Text(hello.TransportDetail, 512),
		Move: Move{Time: time.Now(), Edge: netip.AddrPortFrom(edge.Addr().WithZone(""), edge.Port()), Reason: wire.ReasonFrom(hello.Reason)},
	}
	if c.peer.Transport == "" {
		a.socket, _ = sock.Find[carrierSocket](c.conn)
	}
	cs.links.idle.release(held.agent.Name)
	stay := &visit{
		arrival: store.Sighting{Identity: held.agent.Identity, Move: a.Move, Run: hello.Run, Version: a.software, Resumed: o.resume},
		held:    held, generation: attach.Generation, heard: carrier.Heard,
	}
	cs.observer.arrived(stay)
	cs.links.arrived(held, a)
	cs.renewals.addIfDue(o.agent)
	if o.resume {
		cs.shares.moved(held.agent.Tenant)
		cs.metrics.resumes.Inc()
		cs.log.Debug("agent moved", "agent", c.peer.Agent, "measured", c.peer.Measured, "claimed", c.peer.Claimed)
	} else {
		cs.log.Info("agent connected", "agent", c.peer.Agent, "measured", c.peer.Measured, "claimed", c.peer.Claimed)
	}

	watched := cs.monitor.Attach(c.peer, edge, a.Reason, carrier.Advise)
	carrier.OnSightings(watched.Probed)
	clear(c.tls.PeerCertificates) // or the connection would keep them parsed, in 3 KiB each
	cs.tasks.Add(1)
	carrier.Start(&cs.idle, func(why error) {
		defer cs.tasks.Done()
		cs.observer.ended(stay, why)
		watched.Detach()
		cs.metrics.carriersEnded.WithLabelValues(knownReason(why)).Inc()
	})
	return nil
}

// newLink begins the link that an offer promised.
func (cs *carriers) newLink(held *heldLink) {
	cs.begin(held, link.New)
	cs.mailbox.Attach(held.agent.Account(), held.link)
}

func (cs *carriers) begin(held *heldLink, create func(link.Config) *link.Link) {
	share, leave := cs.shares.join(held.agent.Tenant)
	held.link = create(link.Config{
		Side: link.GatewaySide, Grace: cs.grace, Memory: share.memory, Streams: cs.streams, OpenGap: openGap,
		Opened:   func() time.Duration { return cs.shares.opened(held.agent.Tenant) },
		Active:   share.active,
		Incoming: func(s *link.Stream) { cs.inbound.route(held, s) },
		Report:   cs.record.Link(held.agent.Name, held.agent.Tenant),
	})
	cs.cluster.Place(held.link.Context(), held.agent.Name, held.began)
	cs.metrics.links.Inc()
	cs.tasks.Add(1)
	context.AfterFunc(held.link.Context(), func() {
		defer cs.tasks.Done()
		leave()
		why := context.Cause(held.link.Context())
		cs.links.left(held, why)
		if cs.tasks.ctx.Err() == nil && !cs.process.Leaving() {
			cs.log.Info("agent gone", "agent", held.agent.Name, "reason", holdfast.ReasonOf(why))
		}
	})
}
