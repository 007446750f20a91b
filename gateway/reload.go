package gateway

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/store"
)

// Names in a snapshot.
const (
	linkKind    = "gateway"
	idKey       = "gateway ID" // by which agents and other gateways find its links
	observerKey = "observer"
	feedKey     = "audit serial" // of an entry that has been applied to the links
)

// A savedLink is what the link table knows of a link. Later releases read it, and the
// types in it, by the names of the fields.
type savedLink struct {
	Agent       store.Agent
	ID          [16]byte
	Serial, Run uint64
	Began       time.Time

	// Of its latest carrier.
	Peer     holdfast.Peer
	Software string
	Move     Move // the earlier ones are with the observer, or stored
	socket   carrierSocket
}

// prepareReloads comes before the control socket opens, whose calls must be frozen first.
func (g *Gateway) prepareReloads() {
	g.process.BeforeReload(func(ctx context.Context) error {
		// Whatever is revoked from here on, the successor finds in the audit log.
		last, err := g.inst.Store().LastEvent(ctx)
		if err == nil {
			err = g.feed.catchUp(ctx)
		}
		if err != nil {
			return fmt.Errorf("a successor could not start without the database: %w", err)
		}
		handover.Put(g.process, feedKey, last)
		return nil
	})
	g.process.OnFreeze(func() {
		g.links.stop()
		for l, saved := range g.links.describe() {
			handover.SaveLink(g.process, linkKind, saved, l, nil)
		}
		handover.Put(g.process, idKey, g.cluster.ID())
		g.hurryUp()
	})
}

// describe returns the links that there are, as the successor will know them.
func (lt *linkTable) describe() map[*link.Link]savedLink {
	links := make(map[*link.Link]savedLink, lt.size())
	for _, p := range locked.All(&lt.mu, lt.agents) {
		if h := p.held; h != nil {
			links[h.link] = savedLink{
				Agent: p.current(h.agent), ID: h.id, Serial: h.serial, Run: h.run, Began: h.began,
				Peer: p.latest.peer, Software: p.latest.software, Move: p.latest.Move, socket: p.latest.socket,
			}
		}
	}
	return links
}

// restoreLinks comes before any agent can arrive.
func (cs *carriers) restoreLinks() {
	var busy []<-chan struct{}
	for _, saved := range handover.Links[savedLink](cs.process, linkKind) {
		cs.links.restore(saved.About, func(held *heldLink) (returned func()) {
			cs.begin(held, saved.Restore)
			// To look for a whole fleet's messages at once would hold up the start.
			return func() { cs.mailbox.Attach(held.agent.Account(), held.link) }
		})
		if name := saved.About.Agent.Name; slices.ContainsFunc(saved.Streams(), isUsers) {
			busy = append(busy, cs.links.nextArrival(name))
		}
	}
	cs.tasks.Go(cs.links.idle.adopt(cs.tasks.ctx, cs.process, busy))
}

func isUsers(s *link.Stream) bool { return !link.Reserved(s.Service()) }

func (lt *linkTable) restore(saved savedLink, begin func(*heldLink) (returned func())) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.presenceOf(saved.Agent.Name)
	p.identity, p.latest = saved.Agent.Identity, arrival{Move: saved.Move, peer: saved.Peer, software: saved.Software}
	p.held = &heldLink{offer: offer{agent: saved.Agent, id: saved.ID, serial: saved.Serial, run: saved.Run, began: saved.Began}}
	lt.linked++
	lt.offers, lt.restored = max(lt.offers, saved.Serial), time.Now()
	p.returned = begin(p.held)
}

func (lt *linkTable) noteReload(held *heldLink) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[held.agent.Name]; p != nil && p.held == held {
		p.reloads = time.Now()
	}
}

// returning reports whether an agent has yet to come back after a reload, its own or this
// gateway's, and still counts as online. That begins when its link is frozen.
func (lt *linkTable) returning(name string) bool {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.agents[name]
	if p == nil || p.held == nil {
		return p != nil && lt.reloading
	}
	return lt.reloading && !p.held.link.State().Attached ||
		p.latest.generation == 0 && time.Since(lt.restored) < store.OfflineAfter ||
		time.Since(p.reloads) < store.OfflineAfter && !p.held.link.State().Attached
}

// returnLull is the pause in a fleet's return after which the rest are taken to stay away.
const returnLull = 3 * time.Second

// prolong is told of an agent that has come back after a reload. It returns the time from
// which the others have [store.OfflineAfter] to follow, and which was restored until now.
// A large fleet needs longer than that for its handshakes alone.
func prolong(restored time.Time) time.Time {
	if left := store.OfflineAfter - time.Since(restored); left > 0 && left < returnLull {
		return restored.Add(returnLull - left)
	}
	return restored
}

func (lt *linkTable) heldBy(name string) *heldLink {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[name]; p != nil {
		return p.held
	}
	return nil
}

// A savedObserver lets the successor go on as the same run of the gateway. So an agent
// is offline only if it stays away for as long as after any other loss of its carrier.
type savedObserver struct {
	ID        string
	Sightings int64
	Missing   map[string]store.Sighting // besides those whose loss is the last in Unstored
	Unstored  map[string][]store.Sighting
}

// save is for a reload, and comes after the last carrier has ended.
func (o *observer) save() {
	missing := maps.Clone(o.missing)
	for identity := range unstoredLosses(o.unstored) {
		delete(missing, identity)
	}
	handover.Put(o.process, observerKey, savedObserver{ID: o.id, Sightings: o.sightings, Missing: missing, Unstored: o.unstored})
}

func (o *observer) restore() {
	if saved, ok := handover.Get[savedObserver](o.process, observerKey); ok {
		o.id, o.sightings, o.restored = saved.ID, saved.Sightings, time.Now()
		maps.Copy(o.missing, saved.Missing)
		maps.Insert(o.missing, unstoredLosses(saved.Unstored))
		maps.Copy(o.unstored, saved.Unstored)
		o.flushed = len(o.unstored) // so that these gather while the busy agents come back
	}
}

func unstoredLosses(unstored map[string][]store.Sighting) iter.Seq2[string, store.Sighting] {
	return func(yield func(string, store.Sighting) bool) {
		for identity, waiting := range unstored {
			if last := waiting[len(waiting)-1]; last.Kind == store.Lost && !yield(identity, last) {
				return
			}
		}
	}
}

// excuse keeps the time that a reload took from being stored as an absence of an agent that
// has now arrived. The mutex is held.
func (o *observer) excuse(identity string) {
	end, missing := o.missing[identity]
	if !missing || end.Kind != store.Lost {
		return
	}
	if end.Reason == holdfast.GatewayStopped {
		o.restored = prolong(o.restored)
	}
	if time.Since(end.Time) >= store.OfflineAfter && time.Since(o.restored) < store.OfflineAfter {
		end.Time = o.restored
		o.note(end)
	}
}

// readmit judges a stream that the predecessor had let in. It counts against the caps
// again, but stays even if those are now lower.
func (in *inbound) readmit(s *link.Stream) error {
	peer, _ := holdfast.PeerOf(s.RemoteAddr())
	held := in.links.heldBy(peer.Agent)
	if held == nil {
		return &holdfast.Error{Reason: holdfast.LinkLost}
	}
	agent := in.links.current(held.agent)
	if in.authorizer.limitsServices() && !in.authorizer.serviceCheck(held.link.Context(), agent)(s.Service()) {
		return handover.ErrDropped
	}
	claim := &claim{caps: &in.caps}
	claim.force(append(in.caps.agentLimits(agent), in.caps.serviceLimits(agent, s.Service())...))
	s.OnClose(claim.release)
	return nil
}

func (c *claim) force(limits []limit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range limits {
		c.open[l.pool]++
	}
	c.taken = limits
}
