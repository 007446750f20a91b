package admin

import (
	"context"
	"strings"
	"sync"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/admin/control"
	"github.com/holdfast/holdfast/internal/base/fault"
	"github.com/holdfast/holdfast/internal/base/names"
	"github.com/holdfast/holdfast/internal/link"
	"github.com/holdfast/holdfast/internal/link/bridge"
	"github.com/holdfast/holdfast/internal/link/handover"
	"github.com/holdfast/holdfast/internal/store"
)

// streamAccess says which keys may open streams.
const streamAccess = backends | tenants

// A StreamOrder is a stream that the service has allowed, for the gateway to open.
type StreamOrder struct {
	control.Target
	// Identity, if set, keeps the stream from any other agent that gets the name.
	Identity string
	// By names the API key or the local user, as the agent is told.
	By string
}

// open is where every stream is allowed or refused, whichever way it was asked for.
// The stream is reset when the caller's key ends, and ctx has no effect on it.
func (s *Service) open(ctx context.Context, by Caller, to control.Target) (*link.Stream, error) {
	if err := by.may(streamAccess); err != nil {
		return nil, err
	}
	// Many clients turn a host into lower case. A capital shows that this one has not.
	folded := names.Fold(to.Service)
	if to.Host && to.Service == folded {
		if twin := s.gateway.Twin(ctx, to.Agent, by.Key.Tenant); twin != "" {
			return nil, fault.New(Ambiguous, "a host in lower case could mean agent %q or agent %q; "+
				`write a capital in it, as in %s.%[1]s, with a client that keeps it, or use "holdfast connect --listen"`,
				to.Agent, twin, strings.ToUpper(to.Service))
		}
	}
	order := StreamOrder{Target: to, By: link.OpenerOf(ctx)}
	if by.Key.Name != "" {
		order.By = by.Name
	}
	if tenant := by.Key.Tenant; tenant != "" {
		ctx = store.Within(ctx, tenant)
		agent, err := s.in.Agent(ctx, to.Agent)
		if err != nil {
			return nil, typed(err)
		}
		order.Agent, order.Identity = agent.Name, agent.Identity
	}
	stream, err := s.gateway.Dial(ctx, order)
	if to.Host && to.Service != folded && holdfast.ReasonOf(err) == holdfast.NotExposed {
		order.Service = folded // an agent of the first release knows only the exact spelling
		stream, err = s.gateway.Dial(ctx, order)
	}
	if err != nil {
		return nil, typed(err)
	}
	by.answerFor(stream)
	s.log.Debug("stream allowed", "agent", order.Agent, "service", order.Service, "by", order.By, "client", by.Addr)
	return stream, nil
}

// answerFor has a stream reset when the caller's key ends.
func (by Caller) answerFor(stream *link.Stream) {
	if key := by.session; key != nil {
		stop := context.AfterFunc(key.ctx, func() {
			stream.Abort(fault.New(holdfast.Reset, "the API key that opened the stream has ended"))
		})
		stream.OnClose(func() { stop() })
	}
}

// connect answers a call on the control socket or in a tunnel.
func (s *Service) connect(ctx context.Context, by Caller, to control.Target, call *link.Stream, join func(*handover.Bridge)) error {
	stream, err := s.open(ctx, by, to)
	if err != nil {
		return err
	}
	opened := control.Opened{Twin: s.gateway.Twin(ctx, to.Agent, by.Key.Tenant)}
	if err := control.Send(call, opened); err != nil {
		stream.Abort(err)
		return err
	}
	join(&handover.Bridge{Ends: [2]bridge.End{call, stream}, Notes: by.notes()})
	return nil
}

var errStopping = fault.New(holdfast.Shutdown, "the gateway is stopping")

// hijacked has the connections that streams have taken from HTTP servers, which
// neither end them nor wait for them.
type hijacked struct {
	ctx     context.Context // ends at Close
	memory  *link.Budget    // for the windows of all tunnels
	tunnels control.Channels
	process *handover.Process // see KeepStreams

	mu       sync.Mutex
	stop     context.CancelFunc
	handlers sync.WaitGroup
}

func newHijacked() *hijacked {
	h := &hijacked{memory: link.NewBudget(tunnelMemory)}
	h.ctx, h.stop = context.WithCancel(context.Background())
	return h
}

// enter makes [Service.Close] wait for a call of leave.
func (h *hijacked) enter() (leave func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return nil, errStopping
	}
	h.handlers.Add(1)
	return h.handlers.Done, nil
}

// Close ends the streams that came by HTTP, once their last bytes have had a moment
// to leave.
func (s *Service) Close() {
	s.hijacked.mu.Lock()
	s.hijacked.stop()
	s.hijacked.mu.Unlock()
	s.hijacked.handlers.Wait()
}
