package edge

import (
	"net/netip"
	"time"
)

// A ticket is what the policy knows about one flow. Engines embed it, and take
// it through admit, nextOrigin (again after each connectFailed), connected and
// release. While the flow is connected, the ticket is the sweeper's.
type ticket struct {
	client netip.AddrPort
	origin *origin
	search *search // nil unless a connect has failed

	// lastResort is set while the flow's origin has been down ever since it
	// was chosen, which happens when no better one is left.
	lastResort bool
	// empty is set once a sweep has found that the quiet flow holds no bytes.
	empty bool
	// The last sweeps that saw the flow move, and saw it not stalled, on the
	// sweeper's clock. Zero before the first.
	movedAt, flowingAt time.Duration
}

// A search holds the failed attempts to connect one flow.
type search struct {
	tried []*origin
	why   refusal // of the last attempt
}

// admit counts a new connection, and reports whether it may become a flow.
func (e *Edge) admit(client netip.AddrPort) bool {
	e.count.accepted.Add(1)
	why := e.limits.acquire(client.Addr())
	if why != 0 {
		e.refuse(client, why)
	}
	return why == 0
}

// shed counts a new connection that there is no descriptor for.
func (e *Edge) shed(client netip.AddrPort) {
	e.count.accepted.Add(1)
	e.refuse(client, refusedDescriptors)
}

func (e *Edge) refuse(client netip.AddrPort, why refusal) {
	e.count.refused[why].Add(1)
	e.log.Warn("connection refused", "reason", refusalNames[why], "client", client)
}

// nextOrigin sets t.origin to the best origin that t has not tried. If there
// is none it counts a refusal and returns false.
func (e *Edge) nextOrigin(t *ticket) bool {
	s := search{why: refusedNoOrigin}
	if t.search != nil {
		s = *t.search
	}
	// Another origin has source ports of its own, but not descriptors.
	if s.why != refusedDescriptors && len(s.tried) < maxOrigins {
		t.origin = e.origins.table().choose(t.client.Addr(), s.tried)
	}
	if t.origin == nil {
		e.refuse(t.client, s.why)
		return false
	}
	t.origin.flows.Add(1)
	return true
}

// connectFailed records that t.origin could not be reached. Only health checks
// decide whether an origin is down.
func (e *Edge) connectFailed(t *ticket, err error) {
	o := t.origin
	o.flows.Add(-1)
	why := shortage(err)
	if why == 0 {
		why = refusedNoOrigin
		o.connectFailures.Add(1)
		e.log.Warn("cannot connect to origin", "origin", o.addr, "error", err)
	}
	if t.search == nil {
		t.search = new(search)
	}
	t.origin, t.search.tried, t.search.why = nil, append(t.search.tried, o), why
}

// connected records that t.origin took the connection.
func (t *ticket) connected() {
	t.search, t.lastResort = nil, t.origin.down.Load()
}

// release gives back what an admitted flow was counted against.
func (e *Edge) release(t *ticket) {
	if t.origin != nil {
		t.origin.flows.Add(-1)
	}
	e.limits.release(t.client.Addr())
}

// fromEachBind calls connect with the local addresses for o in turn, until one
// of them has a port to spare. The zero address leaves the choice to the system.
func fromEachBind[Conn any](o *origin, connect func(local netip.Addr) (Conn, error)) (c Conn, err error) {
	if len(o.binds) == 0 {
		return connect(netip.Addr{})
	}
	first := int(o.turn.Add(1) % uint32(len(o.binds)))
	for i := range o.binds {
		if c, err = connect(o.binds[(first+i)%len(o.binds)]); shortage(err) != refusedPorts {
			break
		}
	}
	return c, err
}
