package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/base/option"
	"github.com/holdfast/holdfast/internal/cluster"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/link/service"
)

// arrivalWait is how long Dial waits for an agent that has no carrier. It
// covers a move between edges, and an agent that has just been started.
const arrivalWait = 3 * time.Second

// searchInterval is how often Dial asks the other gateways for an agent that it
// is waiting for.
const searchInterval = 100 * time.Millisecond

// The dialer opens streams to agents, at whichever gateway their links are.
type dialer struct {
	env
	directory *directory
	links     *linkTable
	cluster   cluster.Member

	flights service.Flights
	remote  remoteStreams
	join    func(*handover.Bridge) // see serve
}

// A dialRequest asks for a stream to an agent, without waiting for the agent.
// The reply is its Peer, and the rest of the call is the stream.
type dialRequest struct {
	control.Target
	Key string `json:"key,omitempty"`
	// Identity, once it is known, keeps the stream from the name's next agent.
	Identity string `json:"identity,omitempty"`
	// By names the API key or the local user that asked.
	By string `json:"by,omitempty"`
}

func (r dialRequest) openOn(ctx context.Context, l *link.Link) (*link.Stream, error) {
	return l.Open(link.WithOpener(ctx, r.By), r.Service)
}

func (d *dialer) dial(ctx context.Context, agent, service string, opts ...holdfast.DialOption) (*link.Stream, error) {
	return d.dialFor(ctx, dialRequest{Target: control.Target{Agent: agent, Service: service}, Key: option.Sum(opts).Key, By: link.OpenerOf(ctx)})
}

func (d *dialer) dialFor(ctx context.Context, request dialRequest) (*link.Stream, error) {
	agent, service := request.Agent, request.Service
	if err := names.Agent(agent); err != nil {
		return nil, err
	}
	if err := names.Service(service); err != nil {
		return nil, err
	}
	s, err := d.flights.Open(names.Fold(agent), request.Key, func() (*link.Stream, error) {
		for {
			s, linkEnded, err := d.open(ctx, &request)
			if !linkEnded {
				return s, err
			}
		}
	})
	if err != nil {
		return nil, fmt.Errorf("open stream to %q on %s: %w", service, agent, err)
	}
	d.metrics.streamsOut.Inc()
	return s, nil
}

// open waits for the agent's link, and opens a stream on it. If that link is here
// and ends before it has answered, the next one is worth waiting for. Once it has
// had to look the agent up, request has the agent's own spelling and its identity.
func (d *dialer) open(ctx context.Context, request *dialRequest) (_ *link.Stream, linkEnded bool, err error) {
	giveUp := time.Now().Add(arrivalWait)
	expected := false
	invited := func() bool { return expected && request.Identity == "" } // and yet to enrol
	for first := true; ; first = false {
		if d.links.isStopping() {
			return nil, false, errShutdown()
		}
		if first || invited() {
			found, err := d.identify(ctx, request, invited())
			if err != nil {
				return nil, false, err
			}
			expected = expected || found
		}
		if !invited() { // or any link of that name is a removed agent's
			if l := d.links.onlineAs(request.Agent, request.Identity); l != nil {
				s, err := request.openOn(ctx, l)
				return s, err != nil && ctx.Err() == nil && l.Context().Err() != nil, err
			}
			for _, id := range d.candidates(ctx, request.Agent, first) {
				if s, err := d.openAt(ctx, id, *request); err == nil || ctx.Err() == nil && !isAbsent(err) {
					return s, false, err
				}
			}
		}
		if !time.Now().Before(giveUp) && !d.links.returning(request.Agent) {
			return nil, false, cmp.Or(d.directory.checkEnrolled(ctx, request.Agent), offline(nil))
		}
		if err := d.pause(ctx, request, expected); err != nil {
			return nil, false, err
		}
	}
}

// identify gives request the agent's own spelling and its identity, and reports whether
// the database has answered. One that is away is no reason to give up on the agent.
func (d *dialer) identify(ctx context.Context, request *dialRequest, invited bool) (found bool, err error) {
	online := !invited && d.links.onlineAs(request.Agent, request.Identity) != nil
	if online {
		// Only another gateway can have given the name away without this one's knowledge.
		if request.Identity != "" || !d.directory.inst.Store().Shared() {
			return false, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lookUpWait)
		defer cancel()
	}
	agent, err := d.directory.expect(ctx, request.Agent)
	if err == nil {
		request.Agent, request.Identity = agent.Name, cmp.Or(request.Identity, agent.Identity)
		return true, nil
	}
	if holdfast.ReasonOf(err) == holdfast.Busy || online && ctx.Err() != nil {
		return false, nil
	}
	return false, err
}

// pause waits for searchInterval, or until an agent that is expected arrives here.
func (d *dialer) pause(ctx context.Context, request *dialRequest, expected bool) error {
	d.links.idle.release(request.Agent)
	var arrival <-chan struct{}
	if expected {
		if arrival = d.links.nextArrival(request.Agent); request.Identity != "" && d.links.onlineAs(request.Agent, request.Identity) != nil {
			return nil
		}
	}
	select {
	case <-arrival:
	case <-time.After(searchInterval):
	case <-ctx.Done():
		return offline(ctx.Err())
	case <-d.tasks.ctx.Done():
		return context.Cause(d.tasks.ctx)
	}
	return nil
}

func offline(cause error) error {
	return &holdfast.Error{Reason: holdfast.Offline, Detail: "the agent is offline", Err: cause}
}

// candidates returns the other gateways, which may have an agent's link. The
// database only says whom to ask first, so Dial works without it.
func (d *dialer) candidates(ctx context.Context, agent string, lookUp bool) []string {
	others := d.cluster.Others()
	if !lookUp {
		return others
	}
	placed := d.cluster.Locate(ctx, agent)
	if placed == "" || placed == d.cluster.ID() {
		return others
	}
	return append([]string{placed}, slices.DeleteFunc(others, func(id string) bool { return id == placed })...)
}

// isAbsent reports whether err is no answer from the agent.
func isAbsent(err error) bool {
	return errors.Is(err, cluster.ErrGone) || errors.Is(err, cluster.ErrUnreachable) || holdfast.ReasonOf(err) == holdfast.Offline
}

func (d *dialer) openAt(ctx context.Context, gateway string, request dialRequest) (*link.Stream, error) {
	peer, s, err := cluster.Start[holdfast.Peer](ctx, d.cluster, gateway, opDial, request)
	if err != nil {
		return nil, err
	}
	s.StandFor(request.Service, peer.Addr())
	d.remote.add(s)
	return s, nil
}

// Notes on a stream that another gateway has asked for.
const agentNote, keyNote = "agent", "key"

// serve takes the other gateways' requests for streams.
func (d *dialer) serve(server *control.Server) {
	d.join = server.Joiner(opDial, func(b handover.Bridge) {
		// Its key is in flight again.
		_, _ = d.flights.Open(b.Notes[agentNote], b.Notes[keyNote], func() (*link.Stream, error) { return b.Ends[1].(*link.Stream), nil })
	})
	control.HandleMovable(server, opDial, d.serveDial, d.serveDial)
}

func (d *dialer) serveDial(ctx context.Context, request dialRequest, call *link.Stream) error {
	for d.links.returning(request.Agent) && !d.links.isStopping() {
		if err := d.pause(ctx, &request, true); err != nil {
			return err
		}
	}
	l := d.links.onlineAs(request.Agent, request.Identity)
	if l == nil || d.links.isStopping() {
		return offline(nil)
	}
	scope := names.Fold(request.Agent)
	s, err := d.flights.Open(scope, request.Key, func() (*link.Stream, error) { return request.openOn(ctx, l) })
	if err != nil && l.Context().Err() != nil {
		return offline(nil) // the caller waits for the next link
	} else if err != nil {
		return err
	}
	peer, _ := holdfast.PeerOf(s.RemoteAddr())
	if err := control.Send(call, peer); err != nil {
		s.Abort(err)
		return err
	}
	d.join(&handover.Bridge{Ends: [2]bridge.End{call, s}, Notes: map[string]string{agentNote: scope, keyNote: request.Key}})
	return nil
}

// remoteStreams are the streams from here to agents at other gateways.
type remoteStreams struct {
	mu   sync.Mutex
	open map[*link.Stream]struct{}
}

func (c *remoteStreams) add(s *link.Stream) {
	c.mu.Lock()
	if c.open == nil {
		c.open = map[*link.Stream]struct{}{}
	}
	c.open[s] = struct{}{}
	c.mu.Unlock()
	s.OnClose(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, s)
	})
}

// drain gives them the same time to end as the streams of this gateway's links.
func (c *remoteStreams) drain(ctx context.Context) {
	c.mu.Lock()
	open := slices.Collect(maps.Keys(c.open))
	c.mu.Unlock()
	for _, s := range open {
		select {
		case <-s.Context().Done():
		case <-ctx.Done():
		}
	}
}
