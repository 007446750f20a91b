package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/base/locked"
	"github.com/holdfast/holdfast/internal/base/pace"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/store"
)

const (
	stoppingText = "the gateway is stopping"

	// One agent's part in the rate of admission, so that one that reconnects in
	// a loop cannot keep the others out. A race spends a HELLO on each edge.
	helloBurst = 64
	helloEvery = time.Second
)

// The linkTable knows each agent's link, and decides which links may begin.
type linkTable struct {
	mu        sync.Mutex
	agents    map[string]*presence       // only of those that are enrolled or invited
	ended     map[string]holdfast.Reason // enrolments, since the gateway started
	linked    int
	offers    uint64
	admission *pace.Admission
	stopping  bool
	reloading bool      // links are being frozen, the idle ones while streams may still be opened
	restored  time.Time // when links were taken over in a reload, if any were
	idle      idleSockets
}

// A presence is what is known of an agent since the gateway started.
type presence struct {
	identity string    // of the agent whose link was the latest
	held     *heldLink // nil without a link
	latest   arrival
	moves    []Move
	left     time.Time // when its last link ended, and why
	reason   holdfast.Reason
	arrives  chan struct{} // if somebody waits: closed at the next arrival
	returned func()        // if set, is called when a link that a reload has kept is first resumed
	reloads  time.Time     // when it last gave notice of a reload
	hellos   pace.Allowance
	copies   []uint64     // the runs that were refused as copies
	changed  *store.Agent // as it was read after its labels or its tenant last changed, if they have
}

// A heldLink is a link with the offer on which it began. It does not change.
type heldLink struct {
	offer
	link *link.Link
}

// An offer is the answer to a HELLO: the link that an ATTACH will join.
type offer struct {
	agent  store.Agent
	id     [16]byte
	resume bool
	serial uint64 // orders the offers for new links
	run    uint64 // of the agent's process
	// began orders them among gateways. The ATTACH would not: that of a link which
	// its agent has given up may arrive after the next one's.
	began time.Time
	// abandoned is the serial of another process's link that it may replace.
	abandoned uint64
}

// An arrival describes a carrier that has attached.
type arrival struct {
	Move
	peer            holdfast.Peer
	software        string
	transportDetail string
	generation      uint64
	socket          carrierSocket // nil if it is relayed, or inside HTTPS
}

func newLinkTable(admissionRate int) *linkTable {
	return &linkTable{agents: map[string]*presence{}, ended: map[string]holdfast.Reason{}, admission: pace.NewAdmission(admissionRate)}
}

func (lt *linkTable) presenceOf(name string) *presence {
	p := lt.agents[name]
	if p == nil {
		p = &presence{hellos: pace.Allowance{Burst: helloBurst, Every: helloEvery}}
		lt.agents[name] = p
	}
	return p
}

// holds reports whether h is a live link with that ID, of the same enrolment.
func (h *heldLink) holds(agent store.Agent, id []byte) bool {
	return h != nil && bytes.Equal(h.id[:], id) && h.agent.Enrolment == agent.Enrolment && h.link.Context().Err() == nil
}

// offer lets an agent resume the link that it names, or else begin one if the
// rate of admission allows.
func (lt *linkTable) offer(agent store.Agent, resume []byte) (offer, error) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p, now := lt.presenceOf(agent.Name), time.Now()
	allowed := p.hellos.Take(now)
	if p.held.holds(agent, resume) {
		if allowed {
			lt.admission.Resume(now, agent.Tenant)
		}
		return offer{agent: agent, id: p.held.id, resume: true}, nil
	}
	if lt.stopping || lt.reloading {
		return offer{}, lt.refusal()
	}
	if !allowed {
		return offer{}, &holdfast.Error{Reason: holdfast.Busy, Detail: "busy: this agent connects too often", RetryAfter: helloEvery}
	}
	if wait := lt.admission.Admit(now, agent.Tenant, mathrand.Float64()); wait > 0 {
		return offer{}, &holdfast.Error{Reason: holdfast.Busy, Detail: "busy: many agents are connecting", RetryAfter: wait}
	}
	lt.offers++
	o := offer{agent: agent, serial: lt.offers, began: now}
	rand.Read(o.id[:])
	return o, nil
}

// join returns the link that o promised, having begin make it if it is new. A
// new link replaces the agent's last, unless its ATTACH was held up on the way
// and the other is the later one.
func (lt *linkTable) join(o offer, begin func(*heldLink)) (*heldLink, error) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if lt.ended[o.agent.Enrolment] != "" {
		return nil, lt.errEnded(o.agent)
	}
	p := lt.presenceOf(o.agent.Name)
	switch {
	case p.held.holds(o.agent, o.id[:]):
		if p.returned != nil {
			p.returned()
			p.returned, lt.restored = nil, prolong(lt.restored)
		}
		return p.held, nil
	case o.resume:
		return nil, &holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: it ended before this carrier attached"}
	case lt.stopping, lt.reloading:
		return nil, lt.refusal()
	case p.current(o.agent).Tenant != o.agent.Tenant:
		return nil, errGivenTenant()
	case p.held == nil:
		lt.linked++
	case p.held.serial > o.serial:
		return nil, errReplaced()
	case p.held.heldAgainst(o.agent, o.run) && p.held.serial != o.abandoned:
		return nil, errContested() // it began after the offer, and has not been asked
	default:
		p.held.link.Close(errReplaced())
	}
	if p.identity != o.agent.Identity {
		p.identity, p.latest, p.moves = o.agent.Identity, arrival{}, nil
	}
	p.held, p.latest.generation, p.returned = &heldLink{offer: o}, 0, nil
	begin(p.held)
	return p.held, nil
}

func errReplaced() error {
	return &holdfast.Error{Reason: holdfast.Replaced, Detail: "link lost: the agent has restarted, or another host has its key"}
}

func (lt *linkTable) arrived(held *heldLink, a arrival) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.agents[held.agent.Name]
	if p == nil || p.held != held || a.generation < p.latest.generation {
		return
	}
	if len(p.moves) == store.KeptMoves {
		p.moves = p.moves[:copy(p.moves, p.moves[1:])]
	}
	p.latest, p.moves = a, append(p.moves, a.Move)
	if p.arrives != nil {
		close(p.arrives)
		p.arrives = nil
	}
}

func (lt *linkTable) left(held *heldLink, why error) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[held.agent.Name]; p != nil && p.held == held {
		p.held, p.left, p.reason = nil, time.Now(), holdfast.ReasonOf(why)
		lt.linked--
	}
}

// endEnrolment ends the link of one enrolment, and keeps out its carriers that
// were authenticated just before. Why is Revoked, or WrongKey if the name has
// enrolled anew.
func (lt *linkTable) endEnrolment(name, enrolment string, why holdfast.Reason) {
	if enrolment == "" {
		return
	}
	lt.mu.Lock()
	defer lt.mu.Unlock()
	lt.ended[enrolment] = why
	if p := lt.agents[name]; p != nil && p.held != nil && p.held.agent.Enrolment == enrolment {
		p.held.link.Close(lt.errEnded(p.held.agent))
	}
}

// forget ends the link of an agent that was removed, and drops all that is known of
// it. The name's next agent may have a link already, which stays.
func (lt *linkTable) forget(name, enrolment string) {
	lt.endEnrolment(name, enrolment, holdfast.Revoked)
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[name]; p != nil && p.held != nil {
		if lt.ended[p.held.agent.Enrolment] == "" {
			return
		}
		lt.linked--
	}
	delete(lt.agents, name)
}

// change takes an agent's new labels or tenant. It ends a link that began without
// that tenant, since its streams would go on being counted and announced as nobody's.
func (lt *linkTable) change(agent store.Agent) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.presenceOf(agent.Name)
	p.changed = &agent
	if p.held != nil && p.current(p.held.agent).Tenant != p.held.agent.Tenant {
		p.held.link.Close(errGivenTenant())
	}
}

func errGivenTenant() error {
	return &holdfast.Error{Reason: holdfast.LinkLost, Detail: "link lost: the agent has been given a tenant"}
}

// current returns agent with the changes that were made since it was read.
func (p *presence) current(agent store.Agent) store.Agent {
	if p != nil && p.changed != nil && p.changed.Enrolment == agent.Enrolment {
		agent.Tenant, agent.Labels = p.changed.Tenant, p.changed.Labels
	}
	return agent
}

func (lt *linkTable) current(agent store.Agent) store.Agent {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	return lt.agents[agent.Name].current(agent)
}

// changedAgents names those that change was called for.
func (lt *linkTable) changedAgents() (names []string) {
	for name, p := range locked.All(&lt.mu, lt.agents) {
		if p.changed != nil {
			names = append(names, name)
		}
	}
	return names
}

func (lt *linkTable) errEnded(agent store.Agent) error {
	if why := lt.ended[agent.Enrolment]; why != holdfast.Revoked {
		return &holdfast.Error{Reason: why, Detail: fmt.Sprintf("another key has enrolled as agent %q", agent.Name)}
	}
	return &holdfast.Error{Reason: holdfast.Revoked, Detail: fmt.Sprintf("agent %q was revoked", agent.Name)}
}

// endSuperseded ends a link whose agent has begun a later one at another gateway.
func (lt *linkTable) endSuperseded(name string, began time.Time) {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[name]; p != nil && p.held != nil && p.held.began.Equal(began) {
		p.held.link.Close(errReplaced())
	}
}

// online returns the agent's link if it has a carrier.
func (lt *linkTable) online(name string) *link.Link { return lt.onlineAs(name, "") }

// onlineAs is like online, but passes over another identity than a given one.
func (lt *linkTable) onlineAs(name, identity string) *link.Link {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[name]; p != nil && p.held != nil && (identity == "" || identity == p.identity) && p.held.link.State().Attached {
		return p.held.link
	}
	return nil
}

// linkOf returns the agent's live link if it has that ID, or nil.
func (lt *linkTable) linkOf(agent store.Agent, id []byte) *heldLink {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	if p := lt.agents[agent.Name]; p != nil && p.held.holds(agent, id) {
		return p.held
	}
	return nil
}

func (lt *linkTable) status(agent store.Agent) AgentStatus {
	s := agent.Status()
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.agents[agent.Name]
	if p == nil || p.identity != agent.Identity {
		return s
	}
	peer := p.latest.peer
	s.Edge, s.Version, s.Moves = p.latest.Edge, p.latest.software, slices.Clone(p.moves)
	s.Claimed, s.Measured, s.Handshake = peer.Claimed, peer.Measured, peer.Handshake
	s.Transport, s.TransportDetail = cmp.Or(peer.Transport, holdfast.TransportTLS), p.latest.transportDetail
	s.SNI, s.ALPN, s.JA3, s.JA4 = peer.SNI, peer.ALPN, peer.JA3, peer.JA4
	if p.held == nil {
		s.Since, s.Reason = p.left, p.reason
		return s
	}
	state := p.held.link.State()
	s.Online, s.Since, s.RTT, s.Streams = state.Attached, p.latest.Time, state.RTT, state.UserStreams
	s.Paused = p.held.link.PeerPause()
	return s
}

// nextArrival returns a channel that is closed when a carrier next attaches for
// an agent, which must be enrolled or invited.
func (lt *linkTable) nextArrival(name string) <-chan struct{} {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	p := lt.presenceOf(name)
	if p.arrives == nil {
		p.arrives = make(chan struct{})
	}
	return p.arrives
}

func (lt *linkTable) all() []*link.Link {
	links := make([]*link.Link, 0, lt.size())
	for _, p := range locked.All(&lt.mu, lt.agents) {
		if p.held != nil {
			links = append(links, p.held.link)
		}
	}
	return links
}

func (lt *linkTable) isStopping() bool {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	return lt.stopping
}

// refusal says why no link may begin. The mutex is held.
func (lt *linkTable) refusal() error {
	if lt.reloading {
		return link.ErrHandedOver // with no wait, since its streams may be with the successor
	}
	return lt.errStopping(lt.linked)
}

// errStopping is for one of that many agents that must all come back.
func (lt *linkTable) errStopping(agents int) error {
	return &holdfast.Error{Reason: holdfast.Shutdown, Detail: stoppingText, RetryAfter: lt.admission.Spread(agents, mathrand.Float64())}
}

// stop lets no more links or streams begin.
func (lt *linkTable) stop() {
	lt.mu.Lock()
	defer lt.mu.Unlock()
	lt.stopping = true
}

// drain stops the table, and ends each link as soon as it is idle, or when ctx does.
func (lt *linkTable) drain(ctx context.Context) {
	lt.stop()
	links := lt.all()
	var leaving sync.WaitGroup
	for _, l := range links {
		leaving.Go(func() {
			l.AwaitIdle(ctx)
			l.Close(lt.errStopping(len(links)))
		})
	}
	leaving.Wait()
}

func errShutdown() error { return &holdfast.Error{Reason: holdfast.Shutdown, Detail: stoppingText} }
